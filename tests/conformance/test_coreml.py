"""Core ML output, driven as whisper.cpp, whisper.coreml and WhisperKit drive it."""

import json
import math
from collections import Counter

import numpy as np
import pytest

from reference import SAMPLE_RATE, centred, error
from runtimes.coreml import CoreMLModel
from runtimes.coreml_bundle import bundle_faults

F16, F32, ALIGNMENT = 6e-3, 1e-4, 1e-2
PRODUCTS = {"conv", "einsum", "linear", "matmul", "scaled_dot_product_attention"}
ENCODER, DECODER = "coreml-encoder-tiny.mlpackage", "coreml-decoder-tiny.mlpackage"
WHISPERKIT = "-o coreml --for whisperkit"
VARIANTS = [
    ("-o coreml", F16),
    ("-o coreml --optimize-ane False", F16),
    ("-o coreml --quantize False", F32),
    ("-o coreml --quantize False --optimize-ane False", F32),
]


def predict(model, **feed):
    outputs = model.predict(feed)
    assert model.overflows == []
    return outputs


def products(model):
    return [op for op in model.ops() if op.type in PRODUCTS]


def first_logits(package, ref, hidden):
    model = CoreMLModel(package)
    assert model.inputs == {"token_data": ((1, 1), "int32"), "audio_data": (hidden.shape, "float32")}
    return predict(model, token_data=np.array([ref.tokens[:1]]), audio_data=hidden)["logits"][0]


@pytest.fixture(params=["tiny", "bare_pt"])
def whisperkit(request, compiled):
    return compiled(WHISPERKIT, request.getfixturevalue(request.param))


@pytest.mark.parametrize(("options", "bound"), VARIANTS)
def test_whisper_cpp(compiled, ref, options, bound):
    encoder = CoreMLModel(compiled(options) / ENCODER)
    assert encoder.inputs == {"logmel_data": (ref.mel.shape, "float32")}
    assert encoder.outputs == {"output": (ref.hidden.shape, "float32")}
    assert error(predict(encoder, logmel_data=ref.mel)["output"], ref.hidden) <= bound
    assert error(first_logits(compiled(options) / DECODER, ref, ref.hidden), ref.logits[:1]) <= bound
    assert not list(bundle_faults(compiled(options) / ENCODER, compiled(options) / "ggml-tiny-encoder.mlmodelc"))


@pytest.mark.parametrize(
    ("mode", "megabytes", "bound", "logits_bound"),
    [("int8", 10.0, 2.0e-2, 5.5e-2), ("palette6", 7.2, 6.5e-2, 7.5e-2), ("palette4", 6.0, 0.23, 0.23)],
)
def test_quantized(compiled, ref, mode, megabytes, bound, logits_bound):
    folder = compiled(f"-o coreml --quantize {mode}")
    assert sum(path.stat().st_size for path in (folder / ENCODER).rglob("*") if path.is_file()) <= megabytes * 1e6
    assert error(predict(CoreMLModel(folder / ENCODER), logmel_data=ref.mel)["output"], ref.hidden) <= bound
    # The first step's logits lie near zero, so a shift of them all, which means nothing, would swamp the error.
    assert error(centred(first_logits(folder / DECODER, ref, ref.hidden)), centred(ref.logits[:1])) <= logits_bound
    assert not list(bundle_faults(folder / ENCODER, folder / "ggml-tiny-encoder.mlmodelc"))


@pytest.mark.parametrize(("options", "package"), [("-o coreml", ENCODER), (WHISPERKIT, "AudioEncoder.mlpackage")])
def test_encoder_follows_the_neural_engine_rules(compiled, ref, options, package):
    model, layers = CoreMLModel(compiled(options) / package), ref.config.encoder_layers
    count = Counter(op.type for op in model.ops())
    assert {(op.type, op.outputs[0].dtype) for op in products(model)} == {("conv", "float16"), ("einsum", "float16")}
    assert count["transpose"] + count["reshape"] <= layers + 3
    assert count["layer_norm"] == 2 * layers + 1
    assert sum("gamma" in op.inputs for op in model.ops()) + count["batch_norm"] <= 1, "only the last norm has a scale"
    assert max(math.prod(op.outputs[0].shape) for op in model.ops() if op.type == "softmax") <= 1500 * 512


@pytest.mark.parametrize(("options", "package"), [("-o coreml", DECODER), (WHISPERKIT, "TextDecoder.mlpackage")])
def test_no_product_has_an_axis_too_long_for_the_neural_engine(compiled, options, package):
    assert max(max(op.outputs[0].shape) for op in products(CoreMLModel(compiled(options) / package))) <= 16384


def test_whisper_coreml(compiled, ref):
    folder, hidden = compiled("-o coreml --for whisper.coreml"), ref.hidden_channels_first
    assert error(predict(CoreMLModel(folder / "encoderANE.mlpackage"), logmel_data=ref.mel)["output"], hidden) <= F16
    assert error(first_logits(folder / "decoderANE.mlpackage", ref, hidden), ref.logits[:1]) <= F16


@pytest.mark.parametrize("gain", [1.0, 0.1])
def test_whisperkit_mel(compiled, ref, gain):
    """The power spectrum of quiet speech underflows float16, and that of a loud clip does not."""
    audio = gain * np.pad(ref.audio, (0, 30 * SAMPLE_RATE - len(ref.audio)))
    mel = predict(CoreMLModel(compiled(WHISPERKIT) / "MelSpectrogram.mlpackage"), audio=audio)
    want = ref.extractor(audio, sampling_rate=SAMPLE_RATE).input_features[:, :, None]
    assert error(mel["melspectrogram_features"], want) <= F16


def test_whisperkit_encoder(whisperkit, ref):
    out = predict(CoreMLModel(whisperkit / "AudioEncoder.mlpackage"), melspectrogram_features=ref.mel[:, :, None])
    assert error(out["encoder_output_embeds"], ref.hidden_channels_first) <= F16


def test_whisperkit_decoder(whisperkit, ref):
    model, steps = CoreMLModel(whisperkit / "TextDecoder.mlpackage"), 12
    assert {spec.dtype for spec in model.outputs.values()} == {"float16"}
    keys, values = np.zeros((2, *model.inputs["key_cache"].shape), np.float16)
    slots, logits, attention = np.arange(keys.shape[-1])[None], [], []
    for at, token in enumerate(ref.tokens[:steps]):
        out = predict(
            model,
            input_ids=np.array([token]),
            cache_length=np.array([at]),
            key_cache=keys,
            value_cache=values,
            kv_cache_update_mask=(slots == at) * 1.0,
            decoder_key_padding_mask=(slots > at) * -1e4,
            encoder_output_embeds=ref.hidden_channels_first,
        )
        keys[..., at : at + 1], values[..., at : at + 1] = out["key_cache_updates"], out["value_cache_updates"]
        logits.append(out["logits"][0, 0])
        attention.append(out["alignment_heads_weights"][0])
    heads = json.loads((whisperkit / "generation_config.json").read_bytes())["alignment_heads"]
    assert error(np.stack(logits), ref.logits[:steps]) <= F16
    assert error(np.stack(attention), ref.alignment(heads)[:steps]) <= ALIGNMENT


@pytest.mark.parametrize("name", ["MelSpectrogram", "AudioEncoder", "TextDecoder"])
def test_whisperkit_bundles_are_what_coremlc_writes(whisperkit, name):
    assert not list(bundle_faults(whisperkit / f"{name}.mlpackage", whisperkit / f"{name}.mlmodelc"))
