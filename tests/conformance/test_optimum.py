"""The ONNX folder for optimum, run by optimum."""

import pytest
import torch
from optimum.onnxruntime import ORTModelForSpeechSeq2Seq
from transformers import WhisperProcessor

from reference import MAX_NEW_TOKENS, SAMPLE_RATE, error, word_error_rate


def check(folder, ref, logits_bound, words_bound, searches=((1, 1),)):
    """Uses nothing but the folder, as its user would."""
    model, processor = ORTModelForSpeechSeq2Seq.from_pretrained(folder), WhisperProcessor.from_pretrained(folder)
    mel = processor(ref.audio, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
    logits = model(input_features=mel, decoder_input_ids=torch.tensor([ref.tokens])).logits
    assert error(logits[0].numpy(), ref.logits) <= logits_bound
    for beams, batch in searches:
        ids = model.generate(mel.repeat(batch, 1, 1), num_beams=beams, language="en", max_new_tokens=MAX_NEW_TOKENS)
        text = processor.decode(ids[-1], skip_special_tokens=True)
        assert word_error_rate(text, ref.text) <= (words_bound if beams == 1 else 0.1)


def test_greedy_beams_and_batches(compiled, ref):
    check(compiled("-o onnx"), ref, 1e-4, 0, searches=[(1, 1), (3, 2)])


def test_bare_weights(compiled, bare_pt, ref):
    check(compiled("-o onnx", bare_pt), ref, 1e-4, 0)


def test_a_short_window(compiled, short_ref):
    check(compiled("-o onnx --audio-ctx 750"), short_ref, 1e-4, 0)


@pytest.mark.parametrize(
    ("options", "logits", "words"),
    [("--precision f16", 6e-3, 0.05), ("--quantize int8", 3.5e-2, 0.15), ("--quantize int4", 0.3, 0.2)],
)
def test_smaller_weights(compiled, ref, options, logits, words):
    check(compiled(f"-o onnx {options}"), ref, logits, words)
