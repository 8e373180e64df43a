"""mlx-whisper on wgc's folder, and wgc on what MLX saves. MLX is slow on a CPU, so one test transcribes."""

import json
from dataclasses import asdict

import mlx.core as mx
import mlx_whisper
import numpy as np
import pytest
from mlx import nn
from mlx.utils import tree_flatten
from mlx_whisper.load_models import load_model
from mlx_whisper.whisper import ModelDimensions, Whisper

from reference import error, openai_name, words
from runtimes.onnx_graph import run_uncached


def saved_by_mlx(ref, folder, name="weights.safetensors", bits=None, group=64):
    """As MLX's own converter saves a model."""
    sizes = ModelDimensions(80, 1500, 384, 6, 4, 51865, 448, 384, 6, 4)
    model, config, weights = Whisper(sizes, mx.float16), asdict(sizes), []
    for key, weight in ref.model.model.state_dict().items():
        array = mx.array((weight.transpose(1, 2) if weight.ndim == 3 else weight).half().contiguous().numpy())
        weights.append((openai_name(key).replace("mlp.0", "mlp1").replace("mlp.2", "mlp2"), array))
    model.load_weights([pair for pair in weights if pair[0] != "encoder.positional_embedding"], strict=False)
    model.set_alignment_heads(np.array(ref.model.generation_config.alignment_heads))
    if bits:
        nn.quantize(model, group, bits)
        config["quantization"] = {"group_size": group, "bits": bits}
    tensors = dict(tree_flatten(model.parameters()))
    if name.endswith(".npz"):
        np.savez(folder / name, **tensors)
    else:
        mx.save_safetensors(str(folder / name), tensors)
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def matrices(folder):
    """Each linear layer's weights and the embedding, as the runtime decodes them."""
    found = {}
    for name, layer in load_model(str(folder), mx.float16).named_modules():
        if hasattr(layer, "scales"):
            found[name] = mx.dequantize(layer.weight, layer.scales, layer.biases, layer.group_size, layer.bits)
        elif isinstance(layer, nn.Linear | nn.Embedding):
            found[name] = layer.weight
    return np.concatenate([np.array(found[name], np.float32).ravel() for name in sorted(found)])


@pytest.mark.parametrize("source", ["tiny", "bare_pt"])
def test_the_tensors_are_those_that_mlx_saves(compiled, ref, tmp_path, request, source):
    """The bare file names no alignment heads, so it gets those of OpenAI's tiny."""
    saved = saved_by_mlx(ref, tmp_path)
    folders = compiled("-o mlx", request.getfixturevalue(source)), saved
    ours, theirs = (mx.load(str(folder / "weights.safetensors")) for folder in folders)
    assert ours.keys() == theirs.keys()
    assert [name for name in ours if not mx.array_equal(ours[name], theirs[name])] == []


def test_an_adapter_is_merged(compiled, adapter, ref):
    folder, change = adapter
    merged = load_model(str(compiled("-o mlx", folder))).encoder.blocks[1].attn.value.weight
    wanted = ref.model.model.encoder.layers[1].self_attn.v_proj.weight + change
    assert error(np.array(merged), wanted.numpy()) <= 1e-3


def test_a_fine_tune_transcribes_with_its_own_positions_and_128_mel_bins(compiled, fine_tune):
    folder, ref = compiled("-o mlx --precision f32", fine_tune[0]), fine_tune[1]
    table = load_model(str(folder)).encoder._positional_embedding
    assert error(np.array(table), ref.model.model.encoder.embed_positions.weight.numpy()) == 0
    options = {"fp16": False, "language": "en", "temperature": 0, "word_timestamps": True}
    heard = mlx_whisper.transcribe(ref.audio, path_or_hf_repo=str(folder), **options)
    starts = [word["start"] for segment in heard["segments"] for word in segment["words"]]
    assert words(heard["text"]) == words(ref.text) and starts == sorted(starts) and 9 < starts[-1] < 11


@pytest.mark.parametrize("bits", [8, 4])
def test_quantized_weights_are_closer_than_mlxs_own_at_their_size(compiled, ref, tmp_path, bits):
    folders = compiled(f"-o mlx --quantize int{bits}"), saved_by_mlx(ref, tmp_path, bits=bits)
    exact = matrices(compiled("-o mlx"))
    assert error(matrices(folders[0]), exact) < error(matrices(folders[1]), exact)
    ours, theirs = ((folder / "weights.safetensors").stat().st_size for folder in folders)
    assert ours <= 1.02 * theirs


@pytest.mark.parametrize(
    ("name", "bits", "group"),
    [
        ("weights.safetensors", None, 0),
        ("weights.npz", None, 0),
        ("weights.npz", 4, 64),
        ("weights.safetensors", 6, 32),
    ],
)
def test_what_mlx_saves_is_read(compiled, ref, tmp_path, name, bits, group):
    folder = saved_by_mlx(ref, tmp_path, name, bits, group)
    again = compiled("-o mlx", folder)
    assert error(matrices(again), matrices(folder)) <= 1e-3
    assert load_model(str(again)).alignment_heads.tolist() == ref.model.generation_config.alignment_heads
    if not bits:
        hidden, logits = run_uncached(compiled("-o migraphx", folder), ref.mel, ref.tokens)
        assert error(hidden, ref.hidden) <= 1e-3 and error(logits, ref.logits) <= 1e-3
