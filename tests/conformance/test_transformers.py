"""The way back: transformers' folder and OpenAI's checkpoint."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers as hf
import whisper
from safetensors.torch import load_file

from reference import openai_name, words

SETTINGS = ["alignment_heads", "begin_suppress_tokens", "suppress_tokens", "lang_to_id", "task_to_id", "max_length"]
SETTINGS += ["no_timestamps_token_id", "decoder_start_token_id", "eos_token_id", "prev_sot_token_id"]


@pytest.mark.parametrize("there", ["ggml", "ctranslate2", "mlx", "onnx", "gguf", "pytorch"])
def test_there_and_back(compiled, tiny, ref, there):
    back = compiled("--for transformers", compiled(f"-o {there} --precision f16"))
    ours, theirs = load_file(back / "model.safetensors"), load_file(tiny / "model.safetensors")
    assert ours.keys() == theirs.keys()
    for name, weight in theirs.items():
        # MLX stores no table of sinusoids.
        is_computed = there == "mlx" and name == "model.encoder.embed_positions.weight"
        assert (ours[name] - weight).abs().max() <= (1e-3 if is_computed else 0), name
    ours, theirs = (hf.GenerationConfig.from_pretrained(folder).to_dict() for folder in (back, tiny))
    assert [ours[key] for key in SETTINGS] == [theirs[key] for key in SETTINGS]
    tokenizer, text = hf.WhisperTokenizerFast.from_pretrained(back), f"{ref.text} ¿Qué? 日本語 🙂"
    assert tokenizer.get_vocab() == ref.tokenizer.get_vocab()
    assert tokenizer(text).input_ids[-20:] == ref.tokenizer(text).input_ids[-20:]


@pytest.mark.parametrize(("version", "options"), [(4, "--precision bf16 --max-shard-size 50MB"), (5, "")])
def test_a_faster_whisper_model_times_its_words_and_trains(compiled, installed, ref, version, options):
    folder = compiled(f"--for transformers {options}", compiled("-o ctranslate2 --precision f16"))
    variables = os.environ | ({"PYTHONPATH": str(installed / "transformers-5")} if version == 5 else {})
    script = Path(__file__).with_name("runtimes") / "train_step.py"
    found = json.loads(subprocess.check_output([sys.executable, "-P", script, folder, ref.clip], env=variables))
    assert found["version"].startswith(f"{version}.") and words(found["text"]) == words(ref.text)
    assert found["times"] == sorted(found["times"]) and 0.7 < found["times"][-1] / found["seconds"] <= 1
    assert found["losses"][1] < 0.9 * found["losses"][0]


@pytest.mark.parametrize("precision", ["f16", "f32"])
def test_openais_package_loads_the_same_weights(compiled, ref, precision):
    path = compiled(f"--for openai-whisper --precision {precision}") / "tiny.pt"
    assert torch.load(path, weights_only=True)["dims"]["n_text_head"] == 6
    loaded = whisper.load_model(str(path)).state_dict()
    for name, weight in ref.model.model.state_dict().items():
        assert torch.equal(loaded[openai_name(name)], weight), name
