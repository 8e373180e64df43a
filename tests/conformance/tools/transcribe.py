"""transcribe.py MODEL CLIP...: prints, as JSON, how long transformers takes in f32 and what it writes.

It is a bare greedy loop with a cache, which is quicker than `generate`.
"""

import json
import sys
import time

import soundfile
import torch
import transformers as hf


@torch.inference_mode()
def main(folder: str, *clips: str) -> None:
    model = hf.WhisperForConditionalGeneration.from_pretrained(folder, torch_dtype=torch.float32)
    processor, settings = hf.WhisperProcessor.from_pretrained(folder), model.generation_config
    task = [settings.lang_to_id["<|en|>"], settings.task_to_id["transcribe"]]

    def transcribe(clip: str) -> str:
        mel = processor(soundfile.read(clip, dtype="float32")[0], sampling_rate=16000, return_tensors="pt")
        hidden, cache = model.model.encoder(mel.input_features), None
        tokens: list[int] = []
        fresh = [settings.decoder_start_token_id, *task, settings.no_timestamps_token_id]
        while len(tokens) < model.config.max_target_positions // 2 and fresh != [settings.eos_token_id]:
            out = model(encoder_outputs=hidden, decoder_input_ids=torch.tensor([fresh]), past_key_values=cache)
            cache, fresh = out.past_key_values, [int(out.logits[0, -1].argmax())]
            tokens += fresh
        return str(processor.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)).strip()

    transcribe(clips[0])
    start = time.perf_counter()
    texts = [transcribe(clip) for clip in clips]
    print(json.dumps([time.perf_counter() - start, texts]))


if __name__ == "__main__":
    main(*sys.argv[1:])
