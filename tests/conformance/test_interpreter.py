"""`wgc verify` trusts the interpreter, so the interpreter is held to transformers."""

import subprocess

import numpy as np

from reference import error


def test_mel_encoder_and_logits(built, tiny, ref, tmp_path):
    ref.audio.astype("<f4").tofile(tmp_path / "samples.f32")
    example = built / "examples/reference"
    subprocess.run([example, tiny, tmp_path / "samples.f32", tmp_path, *map(str, ref.tokens)], check=True)
    for name, want in {"mel": ref.mel, "encoder": ref.hidden, "logits": ref.logits}.items():
        assert error(np.fromfile(tmp_path / f"{name}.f32", "<f4").reshape(want.shape), want) <= 1e-4, name
