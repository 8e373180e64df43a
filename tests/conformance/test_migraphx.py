"""The ONNX files for MIGraphX, run by ONNX Runtime and by MIGraphX's own parser and CPU target."""

import re

import numpy as np
import pytest

from reference import ROOT, error, word_error_rate
from runtimes.migraphx import MIGraphXModel
from runtimes.onnx_graph import Graph, first_caches, run_uncached, step_feed

GRAPHS = ["encoder_model", "decoder_model", "cross_kv", "decoder_step"]
PRECISIONS = [("-o migraphx", 1e-4), ("-o migraphx --precision f16", 6e-3)]
QUANTIZED = ["-o migraphx --quantize int8", "-o migraphx --quantize int4"]
AMD_EXAMPLE = "-o migraphx --for amd-example"


def uncached_error(folder, ref, prefix="decoder_"):
    hidden, logits = run_uncached(folder, ref.mel, ref.tokens, prefix)
    return max(error(hidden, ref.hidden), error(logits, ref.logits))


def documented_loop(folder, ref):
    """The tokens that the first Python block of the manual's page generates."""
    page, names = (ROOT / "docs/migraphx.md").read_text(encoding="utf-8"), {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    graphs = (Graph(folder / f"{name}.onnx") for name in ("encoder_model", "cross_kv", "decoder_step"))
    tokens = names["transcribe"](*graphs, ref.mel, list(ref.prompt), ref.end_of_text)
    return [int(token) for token in tokens if token != ref.end_of_text]


@pytest.mark.parametrize(("options", "bound"), PRECISIONS)
def test_without_a_cache(compiled, ref, options, bound):
    assert uncached_error(compiled(options), ref) <= bound


def test_amd_example(compiled, ref):
    assert uncached_error(compiled(AMD_EXAMPLE), ref, prefix="") <= 1e-4


def test_a_short_window(compiled, short_ref):
    assert uncached_error(compiled("-o migraphx --audio-ctx 750"), short_ref) <= 1e-4


@pytest.mark.parametrize(("options", "bound"), PRECISIONS)
def test_with_a_cache(compiled, installed, ref, options, bound):
    """The whole clip on ONNX Runtime, and one step again on MIGraphX, whose CPU target is slow."""
    step, replayed = Graph(compiled(options) / "decoder_step.onnx"), 5
    caches = first_caches(compiled(options), step, ref.hidden)
    feeds, logits = [], []
    for position, token in enumerate(ref.tokens):
        feeds = feeds[: replayed + 1] + [step_feed(caches, token, position)]
        out = step(feeds[-1])
        logits.append(out.pop("logits")[0])
        caches = caches | {name.removeprefix("new_"): array for name, array in out.items()}
    assert error(np.stack(logits), ref.logits) <= bound
    with MIGraphXModel(step.path, installed / "migraphx") as model:
        assert error(model.run(feeds[replayed])[step.outputs.index("logits")][0], ref.logits[replayed]) <= bound


@pytest.mark.parametrize("options", [options for options, _ in PRECISIONS] + [AMD_EXAMPLE, *QUANTIZED])
def test_migraphx_compiles_every_graph(compiled, installed, options):
    for name in GRAPHS:
        graph = Graph(compiled(options) / f"{name}.onnx")
        with MIGraphXModel(graph.path, installed / "migraphx") as model:
            assert {name: list(spec.shape) for name, spec in model.inputs.items()} == graph.shapes


def test_the_documented_loop(compiled, ref):
    assert documented_loop(compiled("-o migraphx"), ref) == ref.tokens[len(ref.prompt) :]


@pytest.mark.parametrize(("options", "bound"), zip(QUANTIZED, [0.15, 0.2]))
def test_quantized_graphs_transcribe(compiled, ref, options, bound):
    text = ref.tokenizer.decode(documented_loop(compiled(options), ref), skip_special_tokens=True)
    assert word_error_rate(text, ref.text) <= bound
