"""ggml files, run by whisper.cpp."""

import filecmp
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import soundfile

from reference import SAMPLE_RATE, word_error_rate

KINDS = {"f16": "-o ggml"} | {kind: f"-o ggml --quantize {kind}" for kind in "q8_0 q5_0 q5_1 q4_0 q4_1".split()}


@pytest.fixture(scope="module")
def transcripts(installed, compiled, ref, tmp_path_factory):
    program, clip = installed / "whisper.cpp/bin/whisper-cli", tmp_path_factory.mktemp("audio") / "speech.wav"
    if not program.exists():
        pytest.skip("whisper.cpp is installed only where micromamba is")
    soundfile.write(clip, ref.audio, SAMPLE_RATE)
    models = {kind: next(compiled(options).glob("ggml-*.bin")) for kind, options in KINDS.items()}

    def transcribe(model):
        # Its threads spin while they wait for each other, so it is quicker to run several models at once.
        options = "--no-timestamps --no-fallback --beam-size 1 --best-of 1 --threads 1".split()
        return subprocess.check_output([program, "--model", model, "--file", clip, *options], text=True)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return dict(zip(models, pool.map(transcribe, models.values())))


def test_bare_weights_give_the_same_file_as_their_folder(compiled, bare_pt):
    assert filecmp.cmp(
        compiled("-o ggml", bare_pt) / "ggml-tiny.bin", compiled("-o ggml") / "ggml-tiny.bin", shallow=False
    )


@pytest.mark.parametrize("kind", KINDS)
def test_each_type_transcribes(transcripts, ref, kind):
    """whisper.cpp has its own mel and its own decoding rules, so a few words differ even in f16."""
    assert word_error_rate(transcripts[kind], ref.text) <= (0.15 if kind == "f16" else 0.35)
