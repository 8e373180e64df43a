"""The ONNX files for MIGraphX, run by ONNX Runtime and by MIGraphX's own parser and CPU target."""

import subprocess

import numpy as np
import pytest

from reference import centred, error
from runtimes.migraphx import MIGraphXError, MIGraphXModel
from runtimes.onnx_graph import Graph, first_caches, run_uncached, step_feed

GRAPHS = ["encoder_model", "decoder_model", "cross_kv", "decoder_step"]
PRECISIONS = [("-o migraphx", 1e-4), ("-o migraphx --precision f16", 6e-3)]
QUANTIZED = ["-o migraphx --quantize int8", "-o migraphx --quantize int4"]
AMD_EXAMPLE = "-o migraphx --for amd-example"


def uncached_error(folder, ref, prefix="decoder_"):
    hidden, logits = run_uncached(folder, ref.mel, ref.tokens, prefix)
    return max(error(hidden, ref.hidden), error(logits, ref.logits))


@pytest.mark.parametrize(("options", "bound"), PRECISIONS)
def test_without_a_cache(compiled, ref, options, bound):
    assert uncached_error(compiled(options), ref) <= bound


def test_amd_example(compiled, ref):
    assert uncached_error(compiled(AMD_EXAMPLE), ref, prefix="") <= 1e-4


@pytest.mark.parametrize(("options", "bound"), PRECISIONS)
def test_with_a_cache(compiled, installed, ref, options, bound):
    """The whole clip on ONNX Runtime, and its first steps again on MIGraphX, whose CPU target is slow."""
    step, replayed = Graph(compiled(options) / "decoder_step.onnx"), 6
    caches = first_caches(compiled(options), step, ref.hidden)
    feeds, logits = [], []
    for position, token in enumerate(ref.tokens):
        feed = step_feed(caches, token, position)
        feeds, out = [*feeds, feed][:replayed], step(feed)
        logits.append(out.pop("logits")[0])
        caches = caches | {name.removeprefix("new_"): array for name, array in out.items()}
    assert error(np.stack(logits), ref.logits) <= bound
    with MIGraphXModel(step.path, installed / "migraphx") as model:
        got = np.stack([model.run(feed)[step.outputs.index("logits")][0] for feed in feeds])
    assert error(centred(got), centred(ref.logits[:replayed])) <= bound


@pytest.mark.parametrize(("options", "bound"), PRECISIONS)
def test_the_step_takes_the_outputs_of_migraphx_as_they_are(compiled, installed, ref, options, bound):
    """MIGraphX refuses an input with other strides than it expects, and `cross_kv` ends in transposes."""
    folder, hidden = compiled(f"{options} --audio-ctx 50 --half-rate"), ref.hidden  # Its CPU target is slow.
    cross_kv, step = Graph(folder / "cross_kv.onnx"), Graph(folder / "decoder_step.onnx")
    caches = first_caches(folder, step, hidden)
    first = step(step_feed(caches, ref.tokens[0], 0))
    caches |= {name.removeprefix("new_"): array for name, array in first.items() if name != "logits"}
    feed = step_feed(caches, ref.tokens[1], 1)
    with MIGraphXModel(cross_kv.path, installed / "migraphx") as model:
        cross = dict(zip(cross_kv.outputs, model.run({"encoder_hidden_states": hidden}), strict=True))
    assert max(error(array, feed[name].astype(np.float32)) for name, array in cross.items()) <= bound
    with MIGraphXModel(step.path, installed / "migraphx") as model:
        logits, *new_caches = model.run(feed | cross)
        assert error(logits, step(feed)["logits"]) <= bound
        assert all(array.flags.c_contiguous for array in new_caches)
        strided = np.ascontiguousarray(cross["cross_key.0"].swapaxes(2, 3)).swapaxes(2, 3)
        with pytest.raises(MIGraphXError, match=r"Incorrect shape .* cross_key\.0"):
            model.run(feed | {"cross_key.0": strided})


@pytest.mark.parametrize(
    ("options", "advice"), [(AMD_EXAMPLE, "asr.py has tiny.en's"), ("-o migraphx --quantize int4", "ROCm 6.4")]
)
def test_the_usage_says_what_the_consumer_needs(wgc, tiny, tmp_path, options, advice):
    command = [wgc, "compile", tiny, "--encoder-only", "--json", "--out-dir", tmp_path, *options.split()]
    assert advice in subprocess.check_output(command, text=True)


@pytest.mark.parametrize("options", [options for options, _ in PRECISIONS] + [AMD_EXAMPLE, *QUANTIZED])
def test_migraphx_compiles_every_graph(compiled, installed, options):
    for name in GRAPHS:
        graph = Graph(compiled(options) / f"{name}.onnx")
        with MIGraphXModel(graph.path, installed / "migraphx") as model:
            assert {name: list(spec.shape) for name, spec in model.inputs.items()} == graph.shapes
