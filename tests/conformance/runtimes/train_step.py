"""Transcribe with word times and take a step of training, in whichever transformers is first on the path.

usage: python train_step.py FOLDER AUDIO    (prints JSON)
"""

from __future__ import annotations

import json
import sys

import soundfile
import torch
import transformers as hf


def main(folder: str, clip: str) -> None:
    model = hf.WhisperForConditionalGeneration.from_pretrained(folder, attn_implementation="eager")
    tokenizer = hf.WhisperTokenizer.from_pretrained(folder, language="en", task="transcribe")
    audio, rate = soundfile.read(clip, dtype="float32")
    extractor = hf.WhisperFeatureExtractor.from_pretrained(folder)
    inputs = extractor(audio, sampling_rate=rate, return_tensors="pt", return_attention_mask=True)
    result = model.generate(**inputs, return_token_timestamps=True)

    labels = torch.tensor([tokenizer(" Something else entirely.").input_ids[1:]])
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    before = model.train()(inputs.input_features, labels=labels).loss
    before.backward()
    optimizer.step()
    with torch.no_grad():
        after = model(inputs.input_features, labels=labels).loss
    found = {
        "version": hf.__version__,
        "text": tokenizer.decode(result["sequences"][0], skip_special_tokens=True),
        "times": result["token_timestamps"][0].tolist(),
        "seconds": len(audio) / rate,
        "losses": [before.item(), after.item()],
    }
    print(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
