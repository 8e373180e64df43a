"""faster-whisper on wgc's folder and on that of CTranslate2's own converter, and wgc on the converter's files."""

import functools
import json

import numpy as np
import pytest
import torch
from ctranslate2.converters import TransformersConverter
from faster_whisper import BatchedInferencePipeline, WhisperModel

from reference import error, words
from runtimes.onnx_graph import run_uncached


class Converter(TransformersConverter):
    def load_model(self, model_class, name, dtype=None, **options):
        """transformers has called this option `dtype` only since 4.56."""
        return model_class.from_pretrained(name, torch_dtype=dtype, **options)


@pytest.fixture(scope="module")
def converted(tiny, tmp_path_factory):
    @functools.cache
    def convert(kind, copied=("tokenizer.json",)):
        folder = tmp_path_factory.mktemp("theirs")
        Converter(str(tiny), copy_files=list(copied)).convert(folder, quantization=kind, force=True)
        return folder

    return convert


def load(folder, compute_type="float32"):
    return WhisperModel(str(folder), device="cpu", compute_type=compute_type, local_files_only=True)


def heard(model, audio, **options):
    segments, info = model.transcribe(audio, temperature=0, word_timestamps=True, **options)
    return info.language, [(word.word, word.start, word.end) for segment in segments for word in segment.words]


def encoded(model, mel):
    return np.array(model.encode(mel[0]))


@pytest.mark.parametrize(
    ("options", "kind", "compute_type"),
    [
        ("", "float16", "float32"),
        (" --precision f32", "float32", "float32"),
        (" --quantize int8", "int8_float16", "int8"),
    ],
)
def test_the_same_words_and_times_as_from_the_converter(compiled, converted, ref, options, kind, compute_type):
    folders = compiled(f"-o ctranslate2{options}"), converted(kind)
    ours, theirs = (load(folder, compute_type) for folder in folders)
    assert error(encoded(ours, ref.mel), encoded(theirs, ref.mel)) <= 1e-6
    language, timed = heard(ours, ref.audio, initial_prompt="An inaugural address.")
    assert (language, timed) == heard(theirs, ref.audio, initial_prompt="An inaugural address.")
    assert (language, words("".join(word for word, _, _ in timed))) == ("en", words(ref.text))
    sizes = [(folder / "model.bin").stat().st_size for folder in folders]
    assert sizes[0] <= sizes[1]


def test_a_bare_checkpoint_in_a_batch(compiled, bare_pt, ref):
    pipeline = BatchedInferencePipeline(load(compiled("-o ctranslate2", bare_pt)))
    clips = [{"start": 0, "end": 11}, {"start": 30, "end": 41}]
    audio = np.tile(np.pad(ref.audio, (0, 480_000 - len(ref.audio))), 2)
    segments, _ = pipeline.transcribe(audio, clip_timestamps=clips, batch_size=2, word_timestamps=True)
    assert [words(segment.text) for segment in segments] == [words(ref.text)] * 2


def test_a_fine_tune_with_128_mel_bins(compiled, fine_tune):
    path, ref = fine_tune
    model = load(compiled("-o ctranslate2 --precision f32", path))
    assert error(encoded(model, ref.mel), ref.hidden) <= 1e-4
    assert words("".join(word for word, _, _ in heard(model, ref.audio)[1])) == words(ref.text)


def test_an_adapter_is_merged(compiled, adapter, ref):
    (folder, change), layer = adapter, ref.model.model.encoder.layers[1].self_attn.v_proj
    with layer.register_forward_hook(lambda _, inputs, output: output + inputs[0] @ change.T):
        wanted = ref.model.model.encoder(torch.tensor(ref.mel)).last_hidden_state.numpy()
    got = encoded(load(compiled("-o ctranslate2 --precision f32", folder)), ref.mel)
    assert error(got, wanted) <= 1e-4 and error(got, ref.hidden) > 1e-2


@pytest.mark.parametrize(
    ("kind", "bound"),
    [
        ("float32", 1e-4),
        ("float16", 1e-4),
        ("bfloat16", 2e-2),
        ("int16", 3e-2),
        ("int8", 8e-2),
        ("int8_bfloat16", 8e-2),
    ],
)
def test_the_converters_files_are_read(compiled, converted, ref, kind, bound):
    hidden, logits = run_uncached(compiled("-o migraphx", converted(kind)), ref.mel, ref.tokens)
    assert error(hidden, ref.hidden) <= bound and error(logits, ref.logits) <= bound


def test_the_vocabulary_and_the_settings_carry_over(compiled, converted):
    ours, original = compiled("-o onnx", converted("float16", copied=())), compiled("-o onnx")
    for name, keys in [
        ("generation_config.json", ["alignment_heads", "lang_to_id", "suppress_tokens", "begin_suppress_tokens"]),
        ("tokenizer.json", ["added_tokens"]),
    ]:
        got, wanted = (json.loads((folder / name).read_text()) for folder in (ours, original))
        assert [got[key] for key in keys] == [wanted[key] for key in keys]
