"""Files that other programs wrote, or that wgc wrote, read back and held to the model that they came from."""

import pytest
import torch

from reference import error
from runtimes.onnx_graph import run_uncached


@pytest.fixture
def pytorch_shards(ref, tmp_path):
    ref.model.save_pretrained(tmp_path, safe_serialization=False, max_shard_size="90MB")
    return tmp_path


@pytest.fixture
def legacy_training_checkpoint(ref, tmp_path):
    weights = {f"module.{name}": weight for name, weight in ref.model.state_dict().items()}
    torch.save({"epoch": 3, "state_dict": weights}, tmp_path / "last.ckpt", _use_new_zipfile_serialization=False)
    return tmp_path / "last.ckpt"


@pytest.fixture
def onnx_on_the_hub():
    return "Xenova/whisper-tiny"


@pytest.fixture
def own_onnx(compiled):
    return compiled("-o onnx")


@pytest.fixture
def own_ggml(compiled):
    return compiled("-o ggml") / "ggml-tiny.bin"


@pytest.mark.parametrize(
    "source", ["bare_pt", "pytorch_shards", "legacy_training_checkpoint", "onnx_on_the_hub", "own_onnx", "own_ggml"]
)
def test_the_same_model_is_read(request, compiled, ref, source):
    folder = compiled("-o migraphx", request.getfixturevalue(source))
    hidden, logits = run_uncached(folder, ref.mel, ref.tokens)
    assert error(hidden, ref.hidden) <= 1e-4 and error(logits, ref.logits) <= 1e-4
