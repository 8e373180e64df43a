"""The configs and the tokenizer that wgc writes, against those that OpenAI published with the model."""

import json

import pytest
import transformers as hf
from tokenizers import Tokenizer

from reference import MIXED_TEXT


@pytest.fixture(params=["tiny", "bare_pt"])
def folder(request, compiled):
    return compiled("-o coreml --for whisperkit", request.getfixturevalue(request.param))


def differences(kind, folder, tiny):
    ours, theirs = (kind.from_pretrained(path).to_dict() for path in (folder, tiny))
    return {key for key in ours.keys() | theirs.keys() if ours.get(key) != theirs.get(key)}


def test_configs(folder, tiny):
    # transformers now reads these from the generation config.
    moved = {"begin_suppress_tokens", "suppress_tokens", "forced_decoder_ids", "max_length"}
    assert differences(hf.WhisperConfig, folder, tiny) <= {"_name_or_path", "torch_dtype", *moved}
    assert differences(hf.GenerationConfig, folder, tiny) <= {"alignment_heads", "transformers_version"}
    assert differences(hf.WhisperFeatureExtractor, folder, tiny) == set()


def test_the_models_own_alignment_heads_are_kept(compiled, tiny):
    assert "alignment_heads" not in differences(hf.GenerationConfig, compiled("-o coreml --for whisperkit"), tiny)


def test_tokenizer_tables(folder, tiny):
    ours, theirs = (json.loads(Tokenizer.from_file(str(path / "tokenizer.json")).to_str()) for path in (folder, tiny))
    theirs["model"]["vocab"].pop("<|endoftext|>")  # It is among the added tokens too.
    assert [key for key in theirs if ours[key] != theirs[key]] == []


def test_tokenizer_in_transformers(folder, ref):
    ours = hf.AutoTokenizer.from_pretrained(folder)
    assert json.loads((folder / "tokenizer_config.json").read_bytes())["tokenizer_class"] == "WhisperTokenizer"
    assert ours.all_special_ids == ref.tokenizer.all_special_ids
    assert ours.encode(MIXED_TEXT) == ref.tokenizer.encode(MIXED_TEXT)
    assert ours.decode(ref.tokens, skip_special_tokens=True) == ref.text
