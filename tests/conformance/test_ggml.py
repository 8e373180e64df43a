"""ggml files, run by whisper.cpp."""

import filecmp
import subprocess

import pytest
import soundfile

from reference import SAMPLE_RATE, word_error_rate


@pytest.fixture(scope="module")
def transcribe(installed, ref, tmp_path_factory):
    program, clip = installed / "whisper.cpp/bin/whisper-cli", tmp_path_factory.mktemp("audio") / "speech.wav"
    if not program.exists():
        pytest.skip("whisper.cpp is installed only where micromamba is")
    soundfile.write(clip, ref.audio, SAMPLE_RATE)
    # Its threads spin while they wait for each other, which is ruinous on a busy machine.
    greedy = [program, "--file", clip, "--no-timestamps", "--beam-size", "1", "--best-of", "1", "--threads", "1"]
    return lambda model: subprocess.run(
        [*greedy, "--model", model], stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def test_bare_weights_give_the_same_file_as_their_folder(compiled, bare_pt):
    assert filecmp.cmp(
        compiled("-o ggml", bare_pt) / "ggml-tiny.bin", compiled("-o ggml") / "ggml-tiny.bin", shallow=False
    )


def test_f16(transcribe, compiled, ref):
    assert word_error_rate(transcribe(compiled("-o ggml") / "ggml-tiny.bin"), ref.text) <= 0.05


@pytest.mark.parametrize(
    ("kind", "bound"), [("q8_0", 0.1), ("q5_0", 0.15), ("q5_1", 0.15), ("q4_0", 0.2), ("q4_1", 0.2)]
)
def test_quantized(transcribe, compiled, ref, kind, bound):
    model = compiled(f"-o ggml --quantize {kind}") / f"ggml-tiny-{kind}.bin"
    assert word_error_rate(transcribe(model), ref.text) <= bound
