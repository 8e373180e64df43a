"""transformers.js on wgc's folder, and wgc on the quantized files that are published for it."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from huggingface_hub import snapshot_download
from onnxruntime.quantization import QuantType, quantize_dynamic
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.float16 import convert_float_to_float16

from reference import centred, error, words
from runtimes.onnx_graph import Graph, run_uncached
from runtimes.transformers_js import TransformersJs

TARGET = "-o onnx --for transformers.js"
DTYPES = {"fp32": "", "fp16": "--precision f16", "q8": "--quantize int8", "q4": "--quantize int4"}
DTYPES |= {"int8": "--quantize w8a8 --pool-silence"}
HALVES = ["encoder_model", "decoder_model_merged"]


@pytest.fixture(scope="module")
def library(installed):
    return TransformersJs(installed)


@pytest.fixture(scope="module")
def shared(wgc, tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared")
    for options in DTYPES.values():
        subprocess.run([wgc, "compile", tiny, "--out-dir", folder, *f"{TARGET} {options}".split()], check=True)
    return folder


@pytest.fixture(scope="module")
def published():
    names = [f"onnx/{half}{ending}.onnx" for half in HALVES for ending in ("", "_quantized")]
    return Path(snapshot_download("Xenova/whisper-tiny", allow_patterns=["*.json", *names]))


def starts(heard):
    return np.array([chunk["timestamp"][0] for chunk in heard["chunks"]])


@pytest.fixture(scope="module")
def published_starts(library, published, ref):
    return starts(library.in_node(published, "fp32", ref.audio, return_timestamps="word"))


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_dtype_of_one_folder_has_the_words_and_their_times(library, shared, published_starts, ref, dtype):
    heard = library.in_node(shared, dtype, ref.audio, return_timestamps="word")
    assert words(heard["text"]) == words(ref.text)
    shifts = np.abs(starts(heard) - published_starts)
    assert np.median(shifts) <= 0.04 and (dtype != "fp32" or shifts.max() == 0)


def test_a_fine_tune_in_a_lone_file(library, compiled, fine_tune):
    path, ref = fine_tune
    assert library.in_node(compiled(TARGET, path), "fp32", ref.audio)["text"] == ref.text


def test_in_a_browser(library, shared, ref):
    heard = library.in_chromium(shared, "int8", ref.audio)
    assert words(heard.get("text", "")) == words(ref.text), heard


def first_logits(folder, ref):
    encoder, decoder = (Graph(folder / f"onnx/{half}_quantized.onnx") for half in HALVES)
    hidden = encoder({"input_features": ref.mel})["last_hidden_state"]
    names = (f"past_key_values.{layer}.{side}" for layer in range(4) for side in ("encoder", "decoder"))
    feed = {f"{name}.{part}": np.zeros((1, 6, 0, 64), np.float32) for name in names for part in ("key", "value")}
    feed |= {
        "input_ids": np.array([ref.tokens]),
        "encoder_hidden_states": hidden,
        "use_cache_branch": np.array([False]),
    }
    return centred(decoder(feed)["logits"][0])


def test_8_bits_are_as_small_as_the_published_files_and_closer(shared, published, ref):
    for half in HALVES:
        ours, theirs = ((folder / f"onnx/{half}_quantized.onnx").stat().st_size for folder in (shared, published))
        assert ours <= 1.05 * theirs
    ours, theirs = (error(first_logits(folder, ref), centred(ref.logits)) for folder in (shared, published))
    print(f"logits: ours {ours:.3g}, published {theirs:.3g}")
    assert ours < theirs / 2


def test_the_published_quantized_files_run_in_whisper_cpp(whisper_cpp, compiled, published, ref):
    model = compiled("-o ggml", published / "onnx/encoder_model_quantized.onnx") / "ggml-tiny.bin"
    assert words(whisper_cpp.transcribe(model, ref.clip).text) == words(ref.text)


def by_channel(source, out):
    options = {"EnableSubgraph": True}
    quantize_dynamic(source, out, ["MatMul"], per_channel=True, weight_type=QuantType.QUInt8, extra_options=options)


def in_4_bits(source, out):
    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric="encoder" in out.name)
    quantizer.process()
    onnx.save(quantizer.model.model, out)


def in_f16(source, out):
    onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True, disable_shape_infer=True), out)


@pytest.mark.parametrize(("convert", "bound"), [(in_f16, 1e-3), (by_channel, 5e-2), (in_4_bits, 0.35)])
def test_onnx_runtimes_other_forms_are_read(compiled, published, ref, tmp_path, convert, bound):
    for half in HALVES:
        convert(shutil.copy(published / f"onnx/{half}.onnx", tmp_path / "source"), tmp_path / f"{half}.onnx")
    (tmp_path / "source").unlink()
    hidden, logits = run_uncached(compiled("-o migraphx", tmp_path), ref.mel, ref.tokens)
    assert error(hidden, ref.hidden) <= bound and error(logits, ref.logits) <= bound
