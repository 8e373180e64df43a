"""The ONNX folder for optimum, run by optimum."""

import json
import shutil
import warnings

import pytest
import torch
from optimum.onnxruntime import ORTModelForSpeechSeq2Seq
from safetensors.torch import load_file, save_file
from transformers import WhisperProcessor

from reference import MAX_NEW_TOKENS, SAMPLE_RATE, error, word_error_rate
from runtimes.onnx_graph import Graph


def check(folder, ref, logits_bound, searches=((1, 1),), **loading):
    """Uses nothing but the folder, as its user would."""
    model = ORTModelForSpeechSeq2Seq.from_pretrained(folder, **loading)
    assert model.decoder.is_merged == loading.get("use_merged", True)
    processor = WhisperProcessor.from_pretrained(folder)
    mel = processor(ref.audio, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
    logits = model(input_features=mel, decoder_input_ids=torch.tensor([ref.tokens])).logits
    assert error(logits[0].numpy(), ref.logits) <= logits_bound
    for beams, batch in searches:
        ids = model.generate(mel.repeat(batch, 1, 1), num_beams=beams, language="en", max_new_tokens=MAX_NEW_TOKENS)
        text = processor.decode(ids[-1], skip_special_tokens=True)
        assert word_error_rate(text, ref.text) == 0


@pytest.mark.parametrize("loading", [{}, {"use_merged": False}, {"use_io_binding": True}], ids=str)
def test_greedy_beams_and_batches(compiled, ref, loading):
    check(compiled("-o onnx"), ref, 1e-4, searches=[(1, 1), (3, 2)], **loading)


def test_the_merged_decoder_is_well_formed(compiled):
    assert Graph(compiled("-o onnx") / "decoder_model_merged.onnx").shapes["use_cache_branch"] == [1]


def test_bare_weights(compiled, bare_pt, ref):
    check(compiled("-o onnx", bare_pt), ref, 1e-4)


@pytest.mark.parametrize(
    ("options", "bound"),
    [("--precision f16", 6e-3), ("--quantize int8", 3e-2), ("--quantize w8a8", 6e-2), ("--quantize int4", 0.3)],
)
def test_smaller_weights(compiled, ref, options, bound):
    check(compiled(f"-o onnx {options}"), ref, bound)


def changed_copy(tiny, folder, **config):
    """tiny without its generation config, and with these keys in config.json."""
    shutil.copytree(tiny, folder, ignore=shutil.ignore_patterns("generation_config.json"))
    (folder / "config.json").write_text(json.dumps(json.loads((tiny / "config.json").read_text()) | config))
    return folder


def test_a_language_forced_in_the_old_way_is_kept(compiled, tiny, ref, tmp_path):
    source = changed_copy(tiny, tmp_path / "german", forced_decoder_ids=[[1, 50261], [2, 50359], [3, 50363]])
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        model = ORTModelForSpeechSeq2Seq.from_pretrained(compiled("-o onnx", source))
    assert not [warning for warning in heard if "generation config" in str(warning.message)]
    ids = model.generate(torch.tensor(ref.mel), max_new_tokens=4, return_dict_in_generate=True).sequences
    assert ids[0, :4].tolist() == [50258, 50261, 50359, 50363]


def test_an_embedding_without_timestamps(compiled, tiny, ref, tmp_path):
    source = changed_copy(tiny, tmp_path / "cut", vocab_size=50364)
    weights = load_file(source / "model.safetensors")
    weights["model.decoder.embed_tokens.weight"] = weights["model.decoder.embed_tokens.weight"][:50364].clone()
    save_file(weights, source / "model.safetensors")
    model = ORTModelForSpeechSeq2Seq.from_pretrained(compiled("-o onnx", source))
    ids = model.generate(torch.tensor(ref.mel), language="en", max_new_tokens=MAX_NEW_TOKENS)
    assert word_error_rate(ref.tokenizer.decode(ids[0], skip_special_tokens=True), ref.text) == 0
