"""Print how much of the quantization error of a Whisper model each of its matrices causes.

usage: python sensitivity.py MODEL AUDIO    (AUDIO is 16 kHz mono English)

Rounding adds independent noise to each weight, whose variance is a twelfth of the squared step. To first order, the
squared error of an output is the sum of those variances times the squared gradients. Gradients of a few random
projections of the output estimate that sum for every matrix at once.
"""

from __future__ import annotations

import sys

import soundfile
import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

PROBES = 4
GROUP = 32


def noise_variances(weight: torch.Tensor) -> torch.Tensor:
    """For 8 bits a row, and for 4 bits in groups."""
    rows = weight.detach().flatten(1)
    int8 = (rows.amax(1, keepdim=True) - rows.amin(1, keepdim=True)).expand_as(rows) / 255
    groups = rows.reshape(-1, GROUP)
    int4 = (groups.abs().amax(1, keepdim=True) / 8).expand_as(groups).reshape_as(rows)
    return torch.stack([int8, int4]).square() / 12


def report(half: torch.nn.Module, output: torch.Tensor) -> None:
    matrices = {name: weight.requires_grad_() for name, weight in half.named_parameters() if weight.ndim > 1}
    errors = {name: torch.zeros(2) for name in matrices}
    for _ in range(PROBES):
        projection = (output * torch.randn_like(output)).sum() / output.detach().norm()
        gradients = torch.autograd.grad(projection, list(matrices.values()), retain_graph=True)
        for (name, weight), gradient in zip(matrices.items(), gradients, strict=True):
            errors[name] += (noise_variances(weight) * gradient.flatten(1).square()).sum((1, 2)) / PROBES
    total = torch.stack(list(errors.values())).sum(0)
    size = sum(weight.numel() for weight in matrices.values())
    print(f"{type(half).__name__}: relative error {total[0].sqrt():.2e} at 8 bits, {total[1].sqrt():.2e} at 4")
    for name, error in errors.items():
        shares, weights = 100 * error / total, 100 * matrices[name].numel() / size
        print(f"  {name:40} {weights:6.2f}% of weights {shares[0]:6.2f}% at 8 bits {shares[1]:6.2f}% at 4")


def main(name: str, clip: str) -> None:
    torch.manual_seed(0)
    model = WhisperForConditionalGeneration.from_pretrained(name).requires_grad_()
    samples, rate = soundfile.read(clip, dtype="float32")
    mel = WhisperProcessor.from_pretrained(name)(samples, sampling_rate=rate, return_tensors="pt").input_features
    hidden = model.model.encoder(mel).last_hidden_state
    report(model.model.encoder, hidden)
    audio = (hidden.detach(),)
    with torch.no_grad():
        tokens = model.generate(mel, language="en", return_dict_in_generate=True).sequences
    report(model.model.decoder, model(encoder_outputs=audio, decoder_input_ids=tokens).logits)


if __name__ == "__main__":
    main(*sys.argv[1:])
