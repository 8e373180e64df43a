"""GGUF, in transcribe.cpp."""

import pytest
import transcribe_cpp

from reference import words


@pytest.mark.parametrize("options", ["--precision f32", "--quantize q8_0", "--quantize q5_k", "--quantize q6_k"])
def test_the_same_words_and_tokens(compiled, ref, options):
    [path] = compiled(f"-o gguf {options}").glob("*.gguf")
    model, text = transcribe_cpp.Model(path), " A prompt, ¿qué? 日本語"
    assert words(transcribe_cpp.transcribe(model, ref.audio).text) == words(ref.text)
    assert model.tokenize(text) == ref.tokenizer(text, add_special_tokens=False).input_ids
