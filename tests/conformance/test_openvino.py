"""OpenVINO output, run by OpenVINO itself and by its GenAI pipeline."""

import numpy as np
import openvino as ov
import openvino_genai as genai
import pytest

from reference import MAX_NEW_TOKENS, MIXED_TEXT, SAMPLE_RATE, error, word_error_rate, words

# By default a CPU with bf16 adds 1.5-4% of its own, and one with VNNI quantizes the activations of int8 layers.
EXACT = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}
EMULATED_NPU = {"NPU_USE_NPUW": "YES", "NPUW_DEVICES": "CPU", "NPUW_ONLINE_PIPELINE": "NONE"}
GENAI = "-o openvino --for genai"


def load(path):
    return ov.Core().compile_model(path, "CPU", EXACT)


def transcribe(pipeline, ref, **options):
    return pipeline.generate(ref.audio, max_new_tokens=MAX_NEW_TOKENS, **options).texts[0]


def genai_errors(folder, ref):
    hidden = load(folder / "openvino_encoder_model.xml")({"input_features": ref.mel})["last_hidden_state"]
    request, logits = load(folder / "openvino_decoder_model.xml").create_infer_request(), []
    for at, token in enumerate(ref.tokens):
        step = {"input_ids": np.array([[token]]), "cache_position": np.array([at]), "beam_idx": np.zeros(1, np.int32)}
        logits.append(request.infer(step | {"encoder_hidden_states": hidden})["logits"][0, -1])
    return error(hidden, ref.hidden), error(np.stack(logits), ref.logits)


@pytest.fixture(params=["tiny", "bare_pt"])
def folder(request, compiled):
    return compiled(GENAI, request.getfixturevalue(request.param))


@pytest.mark.parametrize(
    ("options", "megabytes", "bound"),
    [("", 17, 1e-4), ("--precision f32", 33, 1e-4), ("--quantize int8", 10, 2.0e-2), ("--quantize int4", 7.3, 0.18)],
)
def test_whisper_cpp(compiled, ref, options, megabytes, bound):
    path = compiled(f"-o openvino {options}") / "ggml-tiny-encoder-openvino.xml"
    model = load(path)
    assert [port.element_type for port in (model.input("mel"), model.output("output_features"))] == [ov.Type.f32] * 2
    assert error(model(ref.mel)[0], ref.hidden) <= bound
    assert path.with_suffix(".bin").stat().st_size <= megabytes * 1e6


def test_whisper_cpp_with_a_short_window(compiled, short_ref):
    model = load(compiled("-o openvino --audio-ctx 750") / "ggml-tiny-encoder-openvino.xml")
    assert error(model(short_ref.mel)[0], short_ref.hidden) <= 1e-4


def test_genai_numbers(folder, ref):
    encoder, logits = genai_errors(folder, ref)
    assert encoder <= 1e-4 and logits <= 1e-3


def test_genai_tokenizer(folder, ref):
    tokenizer = genai.Tokenizer(folder)
    assert tokenizer.encode(MIXED_TEXT, add_special_tokens=False).input_ids.data[0].tolist() == ref.mixed_ids
    assert tokenizer.decode(ref.mixed_ids) == MIXED_TEXT


def test_genai_transcribes(folder, ref):
    pipeline = genai.WhisperPipeline(folder, "CPU", **EXACT)
    assert words(transcribe(pipeline, ref)) == words(ref.text)
    # These search differently from the reference, so a word may differ.
    for options in ({"num_beams": 3}, {"return_timestamps": True}, {"initial_prompt": "A speech."}):
        assert word_error_rate(transcribe(pipeline, ref, **options), ref.text) == 0, options


def test_genai_word_times(folder, ref):
    pipeline = genai.WhisperPipeline(folder, "CPU", word_timestamps=True, **EXACT)
    starts = [word.start_ts for word in pipeline.generate(ref.audio, word_timestamps=True).words]
    seconds = len(ref.audio) / SAMPLE_RATE
    assert starts == sorted(starts) and seconds / 2 < starts[-1] < seconds


def test_genai_int8(compiled, ref):
    folder = compiled(f"{GENAI} --quantize int8")
    assert sum((folder / f"openvino_{half}_model.bin").stat().st_size for half in ("encoder", "decoder")) <= 40e6
    encoder, logits = genai_errors(folder, ref)
    assert encoder <= 2.0e-2 and logits <= 2.0e-2


def test_older_npu_rewrites_can_tell_the_attentions_apart(compiled):
    """Before 2026.3, GenAI takes any attention whose mask does not come from a Slice for cross-attention."""
    decoder = ov.Core().read_model(compiled(GENAI) / "openvino_decoder_model.xml")
    masks = {
        ("self_attn" in op.friendly_name, op.input_value(3).get_node().get_type_name())
        for op in decoder.get_ops()
        if op.get_type_name() == "ScaledDotProductAttention"
    }
    assert masks == {(True, "Slice"), (False, "Constant")}


@pytest.mark.parametrize(("device", "settings"), [("CPU", EXACT), ("NPU", EMULATED_NPU)], ids=["cpu", "emulated npu"])
@pytest.mark.parametrize("options", ["", " --quantize int8", " --quantize int4"])
def test_genai_on_each_device(compiled, ref, device, settings, options):
    pipeline = genai.WhisperPipeline(compiled(GENAI + options), device, **settings)
    assert word_error_rate(transcribe(pipeline, ref, language="<|en|>"), ref.text) == 0
