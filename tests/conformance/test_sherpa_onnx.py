"""sherpa-onnx on wgc's files, and wgc on an export that has the shape of sherpa-onnx's own."""

import shutil

import numpy as np
import pytest
import sherpa_onnx
import torch
from onnxruntime.quantization import quantize_dynamic

from reference import SAMPLE_RATE, error, words
from runtimes.onnx_graph import Graph, run_uncached

TARGET = "-o onnx --for sherpa-onnx"


def transcribe(folder, audio, **options):
    files = (next(folder.glob(pattern)) for pattern in ("*-encoder*.onnx", "*-decoder*.onnx", "*-tokens.txt"))
    recognizer = sherpa_onnx.OfflineRecognizer.from_whisper(*map(str, files), language="", **options)
    stream = recognizer.create_stream()
    stream.accept_waveform(SAMPLE_RATE, audio)
    recognizer.decode_stream(stream)
    return stream.result


@pytest.mark.parametrize("options", ["", " --quantize int8", " --quantize int8 --pool-silence"])
def test_the_words_the_language_and_the_times(compiled, ref, options):
    heard = transcribe(compiled(TARGET + options), ref.audio, enable_token_timestamps=True)
    assert (heard.lang, words(heard.text)) == ("en", words(ref.text))
    assert heard.timestamps == sorted(heard.timestamps) and 9 < heard.timestamps[-2] < 11


def test_a_fine_tune_in_a_lone_file(compiled, fine_tune):
    path, ref = fine_tune
    assert words(transcribe(compiled(TARGET, path), ref.audio).text) == words(ref.text)


@pytest.mark.parametrize("zeros", [0, 333, 1000])
def test_a_short_mel_gives_the_whole_windows_logits_and_attention(compiled, ref, zeros):
    encoder, decoder = (Graph(compiled(TARGET) / f"tiny-{half}.onnx") for half in ("encoder", "decoder"))
    feed = encoder({"mel": np.pad(ref.mel[..., :1104], ((0, 0), (0, 0), (0, zeros)))})
    caches = {f"n_layer_self_{part}_cache": np.zeros((4, 1, 448, 384), np.float32) for part in "kv"}
    suppressed = [token for token in ref.model.generation_config.suppress_tokens if token < ref.end_of_text]
    allowed = np.delete(np.arange(ref.config.vocab_size), suppressed)
    for start, end in [(0, 4), (4, 5), (5, 8)]:
        feed |= {f"in_{name}": cache for name, cache in caches.items()}
        out = decoder(feed | {"tokens": np.array([ref.tokens[start:end]]), "offset": np.array([start])})
        caches = {name: out[f"out_{name}"] for name in caches}
        assert error(out["logits"][0][:, allowed], ref.logits[start:end, allowed]) <= 1e-4
    assert out["logits"][..., suppressed].max() < out["logits"][..., allowed].min()
    alignment = ref.alignment(ref.model.generation_config.alignment_heads)
    assert error(out["cross_attention_weights"][0].mean(axis=0), alignment[5:8]) <= 1e-3


class Memory(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, mel):
        audio = self.model.encoder(mel).last_hidden_state
        layers = [layer.encoder_attn for layer in self.model.decoder.layers]
        return torch.stack([each.k_proj(audio) for each in layers]), torch.stack(
            [each.v_proj(audio) for each in layers]
        )


class Step(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.decoder, self.mask = model.decoder, torch.full((448, 448), -torch.inf).triu(1)

    def attend(self, attention, x, keys, values, mask=None):
        query, keys, values = (t.view(*t.shape[:2], 6, -1).transpose(1, 2) for t in (attention.q_proj(x), keys, values))
        scores = query @ keys.transpose(2, 3) / 8
        weights = (scores if mask is None else scores + mask).softmax(-1)
        return attention.out_proj((weights @ values).transpose(1, 2).flatten(2))

    def forward(self, tokens, own_keys, own_values, cross_keys, cross_values, offset):
        count, end = tokens.shape[1], offset[0] + tokens.shape[1]
        x = self.decoder.embed_tokens(tokens) + self.decoder.embed_positions.weight[offset[0] : end]
        for at, layer in enumerate(self.decoder.layers):
            normed, keys, values = layer.self_attn_layer_norm(x), own_keys[at, :, :end], own_values[at, :, :end]
            keys[:, -count:], values[:, -count:] = layer.self_attn.k_proj(normed), layer.self_attn.v_proj(normed)
            x = x + self.attend(layer.self_attn, normed, keys, values, self.mask[:count, :count])
            x = x + self.attend(layer.encoder_attn, layer.encoder_attn_layer_norm(x), cross_keys[at], cross_values[at])
            x = x + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(x))))
        return (self.decoder.embed_tokens.weight @ self.decoder.layer_norm(x).transpose(1, 2)).transpose(1, 2)


def test_its_export_is_read_plain_and_in_8_bits(compiled, ref, tmp_path):
    model, cross, mel = ref.model.model, ["n_layer_cross_k", "n_layer_cross_v"], torch.tensor(ref.mel)
    torch.onnx.export(Memory(model).eval(), mel, tmp_path / "tiny-encoder.onnx", output_names=cross)
    inputs = (torch.tensor([ref.prompt]), *torch.zeros(2, 4, 1, 448, 384), *Memory(model)(mel), torch.tensor([0]))
    names = ["tokens", "in_n_layer_self_k_cache", "in_n_layer_self_v_cache", *cross, "offset"]
    torch.onnx.export(
        Step(model).eval(), inputs, tmp_path / "tiny-decoder.onnx", input_names=names, dynamic_axes={"tokens": [1]}
    )
    for half in ("encoder", "decoder"):
        quantize_dynamic(tmp_path / f"tiny-{half}.onnx", tmp_path / f"tiny-{half}.int8.onnx", ["MatMul"])
    shutil.copy(compiled(TARGET) / "tiny-tokens.txt", tmp_path)
    with open(tmp_path / "tiny-tokens.txt", "a") as tokens:
        tokens.write("= 50256\n")
    assert (compiled("-o ggml", tmp_path) / "ggml-tiny.bin").stat().st_size == (
        compiled("-o ggml") / "ggml-tiny.bin"
    ).stat().st_size
    for source, bound in [(tmp_path, 1e-4), (tmp_path / "tiny-encoder.int8.onnx", 0.25)]:
        hidden, logits = run_uncached(compiled("-o migraphx", source), ref.mel, ref.tokens)
        assert error(hidden, ref.hidden) <= bound and error(logits, ref.logits) <= bound
