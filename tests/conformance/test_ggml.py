"""ggml files, and the OpenVINO encoders beside them, run by whisper.cpp."""

import filecmp
import shlex
import shutil

import numpy as np
import pytest

from reference import SPEECH, download, error, word_error_rate, words
from runtimes.whisper_cpp import WhisperCppError

KINDS = ["q8_0", "q5_0", "q5_1", "q4_0", "q4_1"]
BOTH = "-o ggml,openvino"


def test_bare_weights_give_the_same_file_as_their_folder(compiled, bare_pt):
    assert filecmp.cmp(
        compiled("-o ggml", bare_pt) / "ggml-tiny.bin", compiled("-o ggml") / "ggml-tiny.bin", shallow=False
    )


@pytest.mark.parametrize("options", ["-o ggml"] + [f"-o ggml --quantize {kind}" for kind in KINDS])
def test_each_type_transcribes(whisper_cpp, compiled, ref, options):
    (model,) = compiled(options).glob("*.bin")
    heard = whisper_cpp.transcribe(model, ref.clip)
    assert (heard.encoder, words(heard.text)) == ("ggml", words(ref.text))


@pytest.mark.parametrize("kind", KINDS)
def test_each_type_is_what_whisper_quantize_writes(whisper_cpp, compiled, tmp_path, kind):
    whisper_cpp.quantize(compiled("-o ggml") / "ggml-tiny.bin", tmp_path / "theirs.bin", kind)
    ours = compiled(f"-o ggml --quantize {kind}") / f"ggml-tiny-{kind}.bin"
    assert filecmp.cmp(ours, tmp_path / "theirs.bin", shallow=False)


@pytest.fixture(scope="module")
def base():
    """tiny's rows are not whole blocks of 256."""
    return download("openai/whisper-base")


@pytest.mark.parametrize("kind", ["q6_k", "q5_k", "q4_k", "q3_k", "q2_k"])
def test_each_k_type_is_closer_than_what_whisper_quantize_writes(whisper_cpp, compiled, base, tmp_path, kind):
    whisper_cpp.quantize(compiled("-o ggml", base) / "ggml-tiny.bin", tmp_path / "theirs.bin", kind)
    ours = compiled(f"-o ggml --quantize {kind}", base) / f"ggml-tiny-{kind}.bin"
    assert ours.stat().st_size == (tmp_path / "theirs.bin").stat().st_size
    folders = (compiled("-o openvino --precision f32", model) for model in (base, ours, tmp_path / "theirs.bin"))
    exact, mine, theirs = (np.fromfile(next(folder.glob("*.bin")), np.float32) for folder in folders)
    weights = np.isfinite(exact) & (mine != exact)
    assert error(mine[weights], exact[weights]) < error(theirs[weights], exact[weights])


@pytest.mark.parametrize("options", ["q6_k", "q5_k", "q4_k", f"q3_k --calibrate {shlex.quote(str(SPEECH))}"])
def test_k_types_transcribe(whisper_cpp, compiled, base, ref, options):
    (model,) = compiled(f"-o ggml --quantize {options}", base).glob("*.bin")
    assert words(whisper_cpp.transcribe(model, ref.clip).text) == words(ref.text)


@pytest.mark.parametrize(
    ("options", "model"),
    [
        ("", "ggml-tiny.bin"),
        (" --precision f32", "ggml-tiny.bin"),
        (" --quantize q5_1", "ggml-tiny-q5_1.bin"),
        (" --quantize int8", "ggml-tiny.bin"),
        (" --quantize int4", "ggml-tiny.bin"),
    ],
)
def test_with_an_openvino_encoder(whisper_cpp, compiled, ref, options, model):
    heard = whisper_cpp.transcribe(compiled(BOTH + options) / model, ref.clip, "-oved", "CPU")
    assert (heard.encoder, words(heard.text)) == ("OpenVINO", words(ref.text))


def test_with_a_short_openvino_encoder(whisper_cpp, compiled, short_ref):
    heard = whisper_cpp.transcribe(compiled(f"{BOTH} --audio-ctx 750") / "ggml-tiny.bin", short_ref.clip, "-ac", "750")
    assert (heard.encoder, words(heard.text)) == ("OpenVINO", words(short_ref.text))


def test_a_short_encoder_beside_a_whole_model_needs_its_window(whisper_cpp, compiled, short_ref, tmp_path):
    shutil.copytree(compiled("-o openvino --audio-ctx 750"), tmp_path, dirs_exist_ok=True)
    model = tmp_path / "ggml-tiny.bin"
    model.symlink_to(compiled("-o ggml") / model.name)
    heard = whisper_cpp.transcribe(model, short_ref.clip, "-ac", "750")
    assert (heard.encoder, words(heard.text)) == ("OpenVINO", words(short_ref.text))
    for options in ([], ["-ac", "750", "-l", "auto"]):
        with pytest.raises(WhisperCppError, match="openvino encode inference"):
            whisper_cpp.transcribe(model, short_ref.clip, *options)


def test_the_words_come_from_the_openvino_encoder(whisper_cpp, compiled, ref, tmp_path):
    """The log says only that it was loaded, so this ruins it: the last layer norm becomes its bias alone."""
    shutil.copytree(compiled(BOTH), tmp_path, dirs_exist_ok=True)
    weights, scale = tmp_path / "ggml-tiny-encoder-openvino.bin", ref.model.model.encoder.layer_norm.weight.numpy()
    stored = weights.read_bytes()
    (found,) = [form for form in (scale.tobytes(), scale.astype("<f2").tobytes()) if form in stored]
    weights.write_bytes(stored.replace(found, bytes(len(found))))
    heard = whisper_cpp.transcribe(tmp_path / "ggml-tiny.bin", ref.clip)
    assert heard.encoder == "OpenVINO" and word_error_rate(heard.text, ref.text) > 0.8
