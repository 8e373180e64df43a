"""Convert a Hugging Face folder with the Python tool that wgc replaces, for the benchmark to time."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

TASK = "automatic-speech-recognition"

# Each converter imports its own libraries, since that is part of what it costs.


def load(folder: Path) -> tuple[Any, Any]:
    """The model, and an input for its encoder."""
    import torch
    from transformers import WhisperForConditionalGeneration

    model = WhisperForConditionalGeneration.from_pretrained(folder, torchscript=True, attn_implementation="eager")
    return model.eval(), torch.zeros(1, model.config.num_mel_bins, 2 * model.config.max_source_positions)


def coreml(folder: Path, out: Path) -> None:
    """The encoder and a decoder for one token, in float16, as whisper.cpp's script has them."""
    import coremltools
    import numpy as np
    import torch

    model, mel = load(folder)

    class FirstToken(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.decoder, self.project = model.model.decoder, model.proj_out

        def forward(self, token: Any, audio: Any) -> Any:
            hidden = self.decoder.embed_tokens(token) + self.decoder.embed_positions.weight[:1]
            for layer in self.decoder.layers:
                hidden = layer(hidden, encoder_hidden_states=audio)[0]
            return self.project(self.decoder.layer_norm(hidden))

    token, audio = torch.zeros(1, 1, dtype=torch.int32), torch.zeros(1, mel.shape[2] // 2, model.config.d_model)
    for name, module, inputs in (("encoder", model.model.encoder, [mel]), ("decoder", FirstToken(), [token, audio])):
        with torch.no_grad():
            traced = torch.jit.trace(module.eval(), inputs)
        types = [coremltools.TensorType(shape=x.shape, dtype=np.int32 if x is token else np.float32) for x in inputs]
        package = coremltools.convert(traced, inputs=types, convert_to="mlprogram", skip_model_load=True)
        package.save(str(out / f"{name}.mlpackage"))


def openvino(folder: Path, out: Path) -> None:
    """The encoder alone, for whisper.cpp."""
    import openvino as ov

    model, mel = load(folder)
    ov.save_model(ov.convert_model(model.model.encoder, example_input=mel, input=[mel.shape]), out / "encoder.xml")


def genai(folder: Path, out: Path) -> None:
    from optimum.commands.optimum_cli import main

    with_arguments(main, "export", "openvino", "--model", folder, "--task", f"{TASK}-with-past", out)


def migraphx(folder: Path, out: Path, task: str = TASK) -> None:
    from optimum.exporters.onnx import main_export

    main_export(str(folder), out, task=task, do_validation=False)


def onnx(folder: Path, out: Path) -> None:
    migraphx(folder, out, f"{TASK}-with-past")


def with_arguments(main: Callable[[], None], *arguments: object) -> None:
    """Only optimum-intel's command line also writes the tokenizer models."""
    from unittest.mock import patch

    with patch("sys.argv", ["optimum-cli", *map(str, arguments)]):
        main()


CONVERTERS: dict[str, Callable[[Path, Path], None]] = {
    "coreml": coreml,
    "openvino": openvino,
    "genai": genai,
    "migraphx": migraphx,
    "onnx": onnx,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("converter", choices=CONVERTERS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("out", type=Path)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    CONVERTERS[options.converter](options.folder, options.out)
