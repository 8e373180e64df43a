"""`wgc verify` trusts the interpreter, so the interpreter is held to transformers."""

import json
import subprocess

import numpy as np
import openvino
import pytest
import torch

from reference import error


def test_mel_encoder_and_logits(built, tiny, ref, tmp_path):
    ref.audio.astype("<f4").tofile(tmp_path / "samples.f32")
    example = built / "examples/reference"
    subprocess.run([example, tiny, tmp_path / "samples.f32", tmp_path, *map(str, ref.tokens)], check=True)
    for name, want in {"mel": ref.mel, "encoder": ref.hidden, "logits": ref.logits}.items():
        assert error(np.fromfile(tmp_path / f"{name}.f32", "<f4").reshape(want.shape), want) <= 1e-4, name


def test_verify_measures_what_the_real_runtime_gives(wgc, compiled, tiny, ref):
    options = "-o openvino --quantize int4"
    command = [wgc, "verify", tiny, *options.split(), "--audio", ref.clip, "--language", "en", "--json"]
    (target,) = json.loads(subprocess.check_output(command))["targets"]
    exact = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}
    encoder = openvino.Core().compile_model(next(compiled(options).glob("*.xml")), "CPU", exact)
    hidden, text = torch.tensor(encoder(ref.mel)[0]), slice(len(ref.prompt) - 1, None)
    got = ref.model(encoder_outputs=(hidden,), decoder_input_ids=torch.tensor([ref.tokens])).logits[0, text]
    want = torch.tensor(ref.logits[text]).log_softmax(-1)
    kl = (want.exp() * (want - got.log_softmax(-1))).sum(-1).mean()
    assert target["accuracy"]["kl"] == pytest.approx(float(kl), rel=0.03)
    assert target["transcripts"]["reference"] == ref.text.strip()
