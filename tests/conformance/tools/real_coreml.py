"""On a Mac: load wgc's packages and bundles for whisper-tiny in Core ML itself, and compare with transformers."""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import coremltools as ct
import numpy as np

from reference import SAMPLE_RATE, Reference, centred, download, error

# Looser than the simulation's, since hardware may also accumulate in float16.
F16, F32 = 3e-2, 1e-4


class Case(NamedTuple):
    options: str
    files: list[str]
    feed: dict[str, np.ndarray]
    output: str
    want: np.ndarray
    bound: float


def cases(ref: Reference) -> Iterator[Case]:
    token = np.array(ref.tokens[:1], np.int32)
    for options, bound in {
        "": F16,
        "--optimize-ane False": F16,
        "--precision f32": F32,
        "--quantize int8": 7e-2,
        "--quantize palette6": 0.1,
    }.items():
        encoders = ["coreml-encoder-tiny.mlpackage", "ggml-tiny-encoder.mlmodelc"]
        yield Case(options, encoders, {"logmel_data": ref.mel}, "output", ref.hidden, bound)
        feed = {"token_data": token[None], "audio_data": ref.hidden}
        yield Case(options, ["coreml-decoder-tiny.mlpackage"], feed, "logits", ref.logits[None, :1], bound)

    def whisperkit(name: str, feed: dict[str, np.ndarray], output: str, want: np.ndarray) -> Case:
        return Case("--for whisperkit", [f"{name}.mlpackage", f"{name}.mlmodelc"], feed, output, want, F16)

    mel, hidden = ref.mel[:, :, None], ref.hidden_channels_first
    audio = np.pad(ref.audio, (0, 30 * SAMPLE_RATE - len(ref.audio)))
    yield whisperkit("MelSpectrogram", {"audio": audio}, "melspectrogram_features", mel)
    yield whisperkit("AudioEncoder", {"melspectrogram_features": mel}, "encoder_output_embeds", hidden)
    slots = np.arange(224)[None]  # WhisperKit's cache has this many.
    cache = np.zeros((1, ref.config.decoder_layers * ref.config.d_model, 1, slots.size), np.float32)
    step = {
        "input_ids": token,
        "cache_length": np.zeros(1, np.int32),
        "key_cache": cache,
        "value_cache": cache,
        "kv_cache_update_mask": (slots == 0).astype(np.float32),
        "decoder_key_padding_mask": (slots > 0) * np.float32(-1e4),
        "encoder_output_embeds": hidden,
    }
    yield whisperkit("TextDecoder", step, "logits", ref.logits[None, :1])


def holds(path: Path, case: Case, units: str) -> bool:
    load = ct.models.CompiledMLModel if path.suffix == ".mlmodelc" else ct.models.MLModel
    print(f"{path.name} {case.options} on {units}: ", end="", flush=True)
    try:
        got = load(str(path), compute_units=ct.ComputeUnit[units]).predict(case.feed)[case.output]
    except Exception as refusal:  # coremltools raises plain exceptions; the other cases should still be tried.
        print(f"refused: {refusal}")
        return False
    if case.output == "logits":
        return error(centred(got), centred(case.want)) <= case.bound
    return error(got, case.want) <= case.bound


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wgc", type=Path)
    parser.add_argument("--units", nargs="+", default=["CPU_ONLY", "ALL"], choices=ct.ComputeUnit.__members__)
    options, model = parser.parse_args(), download()
    results: list[bool] = []
    for case in cases(Reference(model)):
        with tempfile.TemporaryDirectory() as out:
            command = [options.wgc, "compile", model, "-o", "coreml", "--name", "tiny", "--quiet", "--out-dir", out]
            subprocess.run([*command, *case.options.split()], check=True)
            results += [holds(Path(out) / name, case, units) for name in case.files for units in options.units]
    print(f"{results.count(True)} passed, {results.count(False)} failed")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
