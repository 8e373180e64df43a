"""Each consumer, run by what wgc prints for it and by `verify --run`. No test here has a command of its own."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from safetensors.torch import load_file, save_file

from reference import SAMPLE_RATE, word_error_rate, words

DETECTING = ["-o ggml", "-o openvino", "--for genai", "--for optimum", "--for sherpa-onnx", "--for faster-whisper"]
DETECTING += ["-o migraphx", "-o gguf", "--for transformers", "--for openai-whisper"]
CONSUMERS = [*DETECTING, "--for transformers.js"]
INTERPRETERS = {"shell": ("bash", "sh"), "python": ("python3", "py"), "javascript": ("node", "mjs")}


@pytest.fixture
def user(wgc, installed, tmp_path):
    """Runs a command as a user would who has installed every runtime."""
    (tmp_path / "node_modules").symlink_to(installed / "node_modules")
    folders = [wgc.parent, Path(sys.executable).parent, installed / "whisper.cpp/bin", os.environ["PATH"]]
    stand_ins = Path(__file__).with_name("runtimes") / "stand_ins"
    variables = os.environ | {"PATH": os.pathsep.join(map(str, folders)), "PYTHONPATH": str(stand_ins)}

    def run(*command, code=0):
        done = subprocess.run(command, cwd=tmp_path, env=variables, stdout=subprocess.PIPE, text=True)
        assert done.returncode == code, done.stdout
        return done.stdout

    return run


@pytest.fixture
def as_printed(user, tmp_path):
    """Compiles, and gives what the printed program writes for a recording."""

    def transcribe(model, options, clip):
        report = json.loads(user("wgc", "compile", model, *options.split(), "--out-dir", 'it\'s "here"', "--json"))
        program = report["targets"][0]["program"]
        interpreter, extension = INTERPRETERS[program["language"]]
        (tmp_path / f"transcribe.{extension}").write_text(program["source"].replace("AUDIO", shlex.quote(str(clip))))
        printed = user(interpreter, f"transcribe.{extension}", clip)
        return " ".join(re.findall(r"--> \S+\](.*)", printed)) or printed

    return transcribe


def changed_copy(tiny, folder, swaps, renames=(), **settings):
    """tiny, with these pairs of tokens exchanged in the weights and these renamed in the side files."""
    shutil.copytree(tiny, folder)
    weights = load_file(folder / "model.safetensors")
    for pair in swaps:
        weights["model.decoder.embed_tokens.weight"][pair] = weights["model.decoder.embed_tokens.weight"][pair[::-1]]
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    for old, new in renames:
        for path in folder.glob("*.json"):
            path.write_text(path.read_text().replace(old, new))
    path = folder / "generation_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))
    return folder


@pytest.fixture(scope="module")
def not_english(tiny, ref, tmp_path_factory):
    """It calls English Russian, and the reverse. A consumer that assumes English writes Russian."""
    swap = ref.tokenizer.convert_tokens_to_ids(["<|en|>", "<|ru|>"])
    return changed_copy(tiny, tmp_path_factory.mktemp("models") / "swapped", [swap])


@pytest.fixture(scope="module")
def own_tokens(tiny, ref, tmp_path_factory):
    """It forces a language that no runtime lists, and writes @, which runtimes suppress, for each full stop."""
    swaps = [ref.tokenizer.convert_tokens_to_ids(pair) for pair in (["<|en|>", "<|ru|>"], [".", "@"])]
    settings = {"language": "<|tpi|>", "task": "transcribe", "forced_decoder_ids": None, "suppress_tokens": []}
    return changed_copy(tiny, tmp_path_factory.mktemp("models") / "own", swaps, [("<|ru|>", "<|tpi|>")], **settings)


@pytest.mark.parametrize("options", DETECTING)
def test_the_language_is_detected(as_printed, not_english, ref, options):
    assert words(as_printed(not_english, options, ref.clip)) == words(ref.text)


@pytest.mark.parametrize("options", CONSUMERS)
def test_a_fine_tunes_own_language_and_signs(as_printed, own_tokens, ref, options):
    text = as_printed(own_tokens, options, ref.clip)
    assert words(text) == words(ref.text) and "@" in text


@pytest.fixture(scope="module")
def long_clip(ref, tmp_path_factory):
    path = tmp_path_factory.mktemp("long") / "long.wav"
    soundfile.write(path, np.tile(np.pad(ref.audio, (0, 30 * SAMPLE_RATE - len(ref.audio))), 2), SAMPLE_RATE)
    path.with_suffix(".txt").write_text(ref.text * 2)
    return path


def test_whisper_cpp_loses_no_speech_with_a_models_own_short_window(as_printed, tiny, ref, tmp_path):
    weights, table = load_file(tiny / "model.safetensors"), "model.encoder.embed_positions.weight"
    weights[table] = weights[table][[*range(704), *range(1436, 1500)]]
    save_file(weights, tmp_path / "short.safetensors")
    window = np.pad(ref.audio, (0, 768 * 320 - len(ref.audio)))
    soundfile.write(tmp_path / "twice.wav", np.tile(window, 2), SAMPLE_RATE)
    assert word_error_rate(as_printed("short.safetensors", "-o ggml", "twice.wav"), ref.text * 2) <= 0.1


# At these sizes the vocabulary has 4 bits.
MIXTURES = ["-o gguf --max-size 31MB", "--for genai --max-size 33MB", "--for optimum --max-size 34MB"]
MIXTURES += ["--for transformers.js --max-size 34MB", "--for sherpa-onnx --max-size 32MB"]


@pytest.mark.parametrize(
    "options", [*CONSUMERS, *MIXTURES, "-o migraphx --quantize int8", "-o migraphx --quantize int4"]
)
def test_verify_runs_it(user, tiny, ref, options):
    report = json.loads(user("wgc", "verify", tiny, *options.split(), "--audio", ref.clip, "--run", "--json"))
    run = report["targets"][0]["run"]
    assert word_error_rate(run["transcript"], ref.text) == run["changed_words"] == 0
    assert run["load_seconds"] > 0 and run["seconds"] > 0


@pytest.mark.parametrize("options", ["-o ggml", "-o gguf", "--for genai", "--for faster-whisper"])
def test_a_long_recording_goes_in_whole(user, tiny, long_clip, options):
    report = json.loads(user("wgc", "verify", tiny, *options.split(), "--audio", long_clip, "--run", "--json"))
    assert report["targets"][0]["run"]["wer"] <= 10


@pytest.mark.parametrize(("options", "name"), [("-o ggml", "ggml-tiny.bin"), ("--for faster-whisper", "model.bin")])
def test_a_damaged_file_fails_in_the_runtime(user, tiny, ref, tmp_path, options, name):
    common = [tiny, *options.split(), "--name", "tiny", "--out-dir", "out"]
    user("wgc", "compile", *common)
    os.truncate(tmp_path / "out" / name, 50_000_000)
    report = json.loads(user("wgc", "verify", *common, "--audio", ref.clip, "--run", "--json", code=1))
    assert [check["name"] for check in report["targets"][0]["checks"] if not check["passed"]][:2] == ["files", "run"]
