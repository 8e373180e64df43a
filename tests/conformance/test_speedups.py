"""The speed-ups in the real runtimes: the words stay, and the work that should go is gone."""

import collections
import json
import math

import numpy as np
import onnxruntime
import openvino as ov
import openvino_genai as genai
import pytest
import torch
from optimum.onnxruntime import ORTModelForSpeechSeq2Seq
from transformers import WhisperProcessor

from reference import MAX_NEW_TOKENS, SAMPLE_RATE, error, words
from runtimes.coreml import CoreMLModel
from runtimes.migraphx import MIGraphXModel
from runtimes.onnx_graph import Graph

EXACT = {"INFERENCE_PRECISION_HINT": "f32"}
EMULATED_NPU = {"NPU_USE_NPUW": "YES", "NPUW_DEVICES": "CPU", "NPUW_ONLINE_PIPELINE": "NONE"}
GENAI, POOLED, W8A8 = "-o openvino --for genai", " --pool-silence", " --quantize w8a8"
SHORT, HALF = " --audio-ctx 750", " --half-rate"
# The clip ends at position 550.
SPEECH = np.s_[:, :550]


@pytest.fixture(params=["openvino", "onnx"])
def pooled_encoder(request, compiled):
    if request.param == "onnx":
        graph = Graph(compiled(f"-o onnx{POOLED}") / "encoder_model.onnx")
        return lambda mel: graph({"input_features": mel})["last_hidden_state"]
    model = ov.Core().compile_model(compiled(GENAI + POOLED) / "openvino_encoder_model.xml", "CPU", EXACT)
    return lambda mel: model(mel)[0].copy()


def plain(ref, mel):
    return ref.model.model.encoder(torch.tensor(mel)).last_hidden_state.numpy()


def distinct_rows(hidden):
    return len(np.unique(hidden, axis=0))


def test_a_full_window_gives_the_plain_result(pooled_encoder, ref):
    mel = ref.extractor(np.tile(ref.audio, 3), sampling_rate=SAMPLE_RATE).input_features
    assert error(pooled_encoder(mel), plain(ref, mel)) <= 1e-4


def test_each_way_to_pad_is_pooled(pooled_encoder, ref):
    zeros, odd_end = ref.mel.copy(), ref.mel.copy()
    zeros[..., 1100:], odd_end[..., -1] = 0, 0
    for mel in (ref.mel, zeros, odd_end):
        hidden = pooled_encoder(mel)
        assert distinct_rows(hidden[0]) < 700 and error(hidden[SPEECH], plain(ref, mel)[SPEECH]) <= 0.2


def test_a_batch_keeps_its_longest_speech(pooled_encoder, ref):
    mels = ref.extractor([ref.audio[:SAMPLE_RATE], ref.audio], sampling_rate=SAMPLE_RATE).input_features
    hidden = pooled_encoder(mels)
    assert error(hidden[1:], pooled_encoder(ref.mel)) <= 1e-4
    assert error(hidden[0, :50], plain(ref, mels[:1])[0, :50]) <= 0.2


@pytest.mark.parametrize("options", [POOLED, POOLED + HALF + W8A8, SHORT, HALF, f"{POOLED}{W8A8} --precision f16"])
def test_optimum(compiled, ref, options):
    """With the buffers that it allocates ahead, as it does on CUDA."""
    folder = compiled(f"-o onnx{options}")
    model = ORTModelForSpeechSeq2Seq.from_pretrained(folder, use_io_binding=True)
    processor = WhisperProcessor.from_pretrained(folder)
    mel = processor([ref.audio, ref.audio[:SAMPLE_RATE]], sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
    ids = model.generate(mel, language="en", max_new_tokens=MAX_NEW_TOKENS)
    assert words(processor.decode(ids[0], skip_special_tokens=True)) == words(ref.text)


@pytest.mark.parametrize("options", [POOLED, POOLED + HALF])
def test_attending_to_distinct_rows_is_exact(compiled, ref, options):
    folder = compiled(f"-o onnx{options}")
    hidden = Graph(folder / "encoder_model.onnx")({"input_features": ref.mel})["last_hidden_state"]
    wanted = ref.model(encoder_outputs=(torch.tensor(hidden),), decoder_input_ids=torch.tensor([ref.tokens])).logits
    first = Graph(folder / "decoder_model.onnx")({"input_ids": [ref.tokens[:-1]], "encoder_hidden_states": hidden})
    feed = {name.replace("present", "past_key_values"): array for name, array in first.items() if name != "logits"}
    step = Graph(folder / "decoder_with_past_model.onnx")
    last = step(feed | {"input_ids": [ref.tokens[-1:]], "encoder_hidden_states": hidden})
    assert error(np.concatenate([first["logits"], last["logits"]], axis=1), wanted.numpy()) <= 1e-4


def halved(ref):
    """The encoder's output in transformers, with the pairs averaged after two layers."""
    encoder = ref.model.model.encoder
    with encoder.layers[1].register_forward_hook(lambda *call: (call[2][0].unflatten(1, (-1, 2)).mean(2), None)):
        return plain(ref, ref.mel).repeat(2, axis=1)


def test_half_rate_in_each_format(compiled, ref):
    wanted, folder = halved(ref), compiled("-o openvino,coreml,migraphx --half-rate=2")
    model = ov.Core().compile_model(folder / "ggml-tiny-encoder-openvino.xml", "CPU", EXACT)
    assert error(model(ref.mel)[0], wanted) <= 1e-4
    assert error(Graph(folder / "encoder_model.onnx")({"input_features": ref.mel})["last_hidden_state"], wanted) <= 1e-4
    model = CoreMLModel(folder / "coreml-encoder-tiny.mlpackage")
    assert error(model.predict({"logmel_data": ref.mel})["output"], wanted) <= 6e-3
    ops = [op.type for op in model.ops()]
    assert "gather" not in ops and ops.count("transpose") + ops.count("reshape") <= ref.config.encoder_layers + 3


def word_starts(folder, ref):
    pipeline = genai.WhisperPipeline(folder, "CPU", word_timestamps=True)
    heard = pipeline.generate(ref.audio, word_timestamps=True, max_new_tokens=MAX_NEW_TOKENS)
    assert words(heard.texts[0]) == words(ref.text)
    return np.array([word.start_ts for word in heard.words])


@pytest.mark.parametrize("options", [POOLED, POOLED + HALF + W8A8, HALF + W8A8, SHORT + HALF + W8A8, SHORT])
def test_genai_keeps_the_language_the_words_and_their_times(compiled, ref, options):
    assert np.median(np.abs(word_starts(compiled(GENAI + options), ref) - word_starts(compiled(GENAI), ref))) <= 0.04


@pytest.mark.parametrize("options", [SHORT, HALF, W8A8])
def test_on_the_emulated_npu(compiled, ref, options):
    pipeline = genai.WhisperPipeline(compiled(GENAI + options), "NPU", **EMULATED_NPU)
    heard = pipeline.generate(ref.audio, language="<|en|>", max_new_tokens=MAX_NEW_TOKENS)
    assert words(heard.texts[0]) == words(ref.text)


@pytest.mark.parametrize("options", [POOLED, POOLED + HALF + W8A8])
def test_whisper_cpp(whisper_cpp, compiled, ref, options):
    heard = whisper_cpp.transcribe(compiled(f"-o ggml,openvino{options}") / "ggml-tiny.bin", ref.clip)
    assert (heard.encoder, words(heard.text)) == ("OpenVINO", words(ref.text))


def test_static_shapes_for_core_ml_and_migraphx(compiled, installed, ref, short_ref):
    graph = Graph(compiled(f"-o migraphx{SHORT}") / "encoder_model.onnx")
    hidden = graph({"input_features": short_ref.mel})["last_hidden_state"]
    assert hidden.shape == ref.hidden.shape and error(hidden[SPEECH], ref.hidden[SPEECH]) <= 0.2
    with MIGraphXModel(graph.path, installed / "migraphx") as model:
        assert list(model.inputs["input_features"].shape) == [1, 80, 1500]
    encoder = CoreMLModel(compiled(f"-o coreml --for whisperkit{SHORT}") / "AudioEncoder.mlpackage")
    out = encoder.predict({"melspectrogram_features": short_ref.mel[:, :, None]})["encoder_output_embeds"]
    assert error(out[:, :, 0].transpose(0, 2, 1), hidden) <= 6e-3 and encoder.overflows == []


def executed_types(model, kind):
    """The precision of each op of this kind that OpenVINO runs."""
    executed = [op.rt_info for op in model.get_runtime_model().get_ops()]
    return [op["runtimePrecision"].astype(str) for op in executed if op["layerType"].astype(str) == kind]


def test_openvino_multiplies_in_integers(compiled):
    """All of tiny's 24 linear layers but the first attention's values and output."""
    model = ov.Core().compile_model(compiled(GENAI + POOLED + W8A8) / "openvino_encoder_model.xml", "CPU")
    types = executed_types(model, "FullyConnected")
    assert (len(types), types.count("i8")) == (24, 22)


@pytest.mark.parametrize(
    ("options", "kind"), [(GENAI + POOLED, "FullyConnected"), (GENAI, "Convolution"), ("-o openvino", "Convolution")]
)
def test_openvino_convolves_in_integers_if_shapes_are_static(compiled, ref, options, kind):
    (path,) = compiled(options + W8A8).glob("*encoder*.xml")
    model, integers = ov.Core().compile_model(path, "CPU", EXACT), {"i8", "u8"}
    assert sum(each in integers for each in executed_types(model, kind)) == 22
    assert not integers & set(executed_types(model, "Transpose"))
    mel = ref.extractor(np.tile(ref.audio, 3), sampling_rate=SAMPLE_RATE).input_features
    assert error(model(mel)[0], plain(ref, mel)) <= 6e-2


def executed(path, feed, tmp_path):
    """The ops that ONNX Runtime runs, and the most numbers that any of them gives."""
    options = onnxruntime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / path.stem)
    session = onnxruntime.InferenceSession(path, options)
    session.run(None, {port.name: feed[port.name] for port in session.get_inputs()})
    with open(session.end_profiling()) as profile:
        events = [event["args"] for event in json.load(profile) if event["name"].endswith("_kernel_time")]
    shapes = [shape for event in events for output in event["output_type_shape"] for shape in output.values()]
    return [event["op_name"] for event in events], max(map(math.prod, shapes))


def test_onnx_runtime_multiplies_in_integers(compiled, ref, tmp_path):
    folder = compiled(f"-o onnx{POOLED}{W8A8}")
    feed = {"input_features": ref.mel, "input_ids": np.array([ref.prompt]), "encoder_hidden_states": ref.hidden}
    assert executed(folder / "encoder_model.onnx", feed, tmp_path)[0].count("MatMulIntegerToFloat") == 22
    ops, _ = executed(folder / "decoder_model.onnx", feed, tmp_path)
    assert (ops.count("MatMulIntegerToFloat"), ops.count("MatMulNBits")) == (8, 33)
    assert not {"Gemm", "DequantizeLinear"} & set(ops)


@pytest.mark.parametrize("consumer", ["optimum", "transformers.js"])
@pytest.mark.parametrize("mode", ["int8", "w8a8", "int4"])
def test_no_step_decodes_a_matrix(compiled, tmp_path, consumer, mode):
    """With ten rows of audio, nothing but a decoded matrix is larger than the logits."""
    (path,) = compiled(f"--for {consumer} --quantize {mode}").rglob("decoder_model_merged*.onnx")
    feed = collections.defaultdict(lambda: np.zeros((1, 6, 10, 64), np.float32))
    feed |= {"input_ids": np.array([[1]]), "use_cache_branch": np.array([True])}
    feed["encoder_hidden_states"] = np.zeros((1, 1500, 384), np.float32)
    assert executed(path, feed, tmp_path)[1] == 51865


def test_8_bit_sums_do_not_saturate(compiled, ref):
    """The option gives ONNX Runtime's slower kernels, which cannot saturate on any CPU."""

    def encode(exact):
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.x64quantprecision", exact)
        session = onnxruntime.InferenceSession(compiled(f"-o onnx{POOLED}{W8A8}") / "encoder_model.onnx", options)
        return session.run(None, {"input_features": ref.mel})[0]

    assert error(encode("0"), encode("1")) <= 1e-6
