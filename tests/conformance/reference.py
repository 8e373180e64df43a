"""The right answers for one model and one clip, from transformers in float32."""

from __future__ import annotations

import os
import re
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import torch
import transformers as hf
from huggingface_hub import snapshot_download

ROOT = Path(__file__).resolve().parents[2]
SPEECH = Path(os.environ.get("WGC_SPEECH", ROOT / "crates/speech/src/speech.flac"))
SAMPLE_RATE = 16_000
POSITIONS_PER_SECOND = 50
# A short window for whisper.cpp ends with this many of the last positions.
LAST_POSITIONS = 64
MAX_NEW_TOKENS = 96
MIXED_TEXT = " Grüße, señor! It's 3.14  past… Привет, 世界。 مرحبا नमस्ते 🙂\nnaïve"

OPENAI_NAMES = {
    r"^model\.": "", r"\.layers\.": ".blocks.", "fc1": "mlp.0", "fc2": "mlp.2", "final_layer_norm": "mlp_ln",
    "_layer_norm": "_ln", "self_attn": "attn", "encoder_attn": "cross_attn", "q_proj": "query", "k_proj": "key",
    "v_proj": "value", "out_proj": "out", r"^encoder\.layer_norm": "encoder.ln_post", "layer_norm": "ln",
    "embed_tokens": "token_embedding", r"embed_positions\.weight": "positional_embedding",
}  # fmt: skip


def openai_name(name: str) -> str:
    for pattern, word in OPENAI_NAMES.items():
        name = re.sub(pattern, word, name)
    return name


def download(repository: str = "openai/whisper-tiny") -> Path:
    return Path(snapshot_download(repository, allow_patterns=["*.json", "merges.txt", "model.safetensors"]))


def speech(clip: Path = SPEECH) -> np.ndarray:
    samples, rate = soundfile.read(clip, dtype="float32")
    if rate != SAMPLE_RATE or samples.ndim != 1:
        raise ValueError(f"{clip} is not mono at 16 kHz")
    return np.asarray(samples)


def error(got: np.ndarray, want: np.ndarray) -> float:
    """Relative L2 error. Cosine similarity is too blunt: it hides whole ruined frames."""
    if got.shape != want.shape:
        raise ValueError(f"shape {got.shape}, expected {want.shape}")
    relative = float(np.linalg.norm(got.astype(np.float64) - want) / np.linalg.norm(want))
    print(f"relative L2 error {relative:.2e}")
    return relative


def centred(logits: np.ndarray) -> np.ndarray:
    """Less their mean, which means nothing to a softmax."""
    return np.asarray(logits - logits.mean(axis=-1, keepdims=True, dtype=np.float32))


def words(text: str) -> list[str]:
    """Punctuation comes and goes between equally good runtimes."""
    return re.findall(r"\w+", text.lower())


def word_edits(got: list[str], want: list[str]) -> int:
    edits = list(range(len(want) + 1))
    for count, heard in enumerate(got, start=1):
        before, edits = edits, [count]
        for at, spoken in enumerate(want):
            edits.append(min(before[at] + (heard != spoken), before[at + 1] + 1, edits[at] + 1))
    return edits[-1]


def word_error_rate(got: str, want: str) -> float:
    edits = word_edits(words(got), words(want))
    print(f"{edits} of {len(words(want))} words differ in {got!r}")
    return edits / len(words(want))


class Reference:
    """`tokens` is the prompt and its greedy continuation; `logits[i]` follows `tokens[: i + 1]`."""

    def __init__(self, folder: Path, clip: Path = SPEECH, seconds: int = 30) -> None:
        self.folder, self.clip, self.audio = folder, clip, speech(clip)
        self.model = hf.WhisperForConditionalGeneration.from_pretrained(folder, attn_implementation="eager")
        self.model.requires_grad_(False)
        self.config, settings = self.model.config, self.model.generation_config
        self.config.max_source_positions = seconds * POSITIONS_PER_SECOND
        encoder = self.model.model.encoder
        table, kept = encoder.embed_positions.weight, self.config.max_source_positions - LAST_POSITIONS
        key_scale = float(np.sqrt(np.log1p(self.config.max_source_positions) / np.log1p(len(table))))
        if key_scale < 1:
            # A short window's keys are scaled down, and stored in f16.
            for keys in (layer.self_attn.k_proj.weight for layer in encoder.layers):
                keys.copy_((keys * key_scale).half())
        table = torch.cat([table[:kept], table[-LAST_POSITIONS:]])
        encoder.embed_positions = torch.nn.Embedding.from_pretrained(table)

        self.extractor = hf.WhisperFeatureExtractor(self.config.num_mel_bins, chunk_length=seconds)
        self.tokenizer = hf.WhisperTokenizerFast.from_pretrained(folder)
        self.end_of_text: int = settings.eos_token_id
        self.prompt: list[int] = [
            settings.decoder_start_token_id,
            settings.lang_to_id["<|en|>"],
            settings.task_to_id["transcribe"],
            settings.no_timestamps_token_id,
        ]
        self.mel: np.ndarray = self.extractor(self.audio, sampling_rate=SAMPLE_RATE).input_features
        self.hidden: np.ndarray = encoder(torch.tensor(self.mel)).last_hidden_state.numpy()
        self.tokens = self._greedy()
        self.logits: np.ndarray = self._decode(self.tokens).logits[0].numpy()
        self.text: str = self.tokenizer.decode(self.tokens, skip_special_tokens=True)

    def _decode(self, tokens: list[int], **options: Any) -> Any:
        hidden = torch.tensor(self.hidden)
        return self.model(encoder_outputs=(hidden,), decoder_input_ids=torch.tensor([tokens]), **options)

    def _greedy(self) -> list[int]:
        tokens, out = list(self.prompt), self._decode(self.prompt)
        for _ in range(MAX_NEW_TOKENS):
            token = int(out.logits[0, -1].argmax())
            if token == self.end_of_text:
                return tokens
            tokens.append(token)
            out = self._decode([token], past_key_values=out.past_key_values)
        raise RuntimeError(f"the transcript of {self.clip} does not end within {MAX_NEW_TOKENS} tokens")

    @cached_property
    def mixed_ids(self) -> list[int]:
        return list(self.tokenizer.encode(MIXED_TEXT, add_special_tokens=False))

    @property
    def hidden_channels_first(self) -> np.ndarray:
        return np.ascontiguousarray(self.hidden.transpose(0, 2, 1)[:, :, None])

    def alignment(self, heads: list[list[int]]) -> np.ndarray:
        """For each token, the mean cross-attention of these (layer, head) pairs."""
        layers = self._decode(self.tokens, output_attentions=True).cross_attentions
        return np.asarray(np.mean([layers[layer][0, head].numpy() for layer, head in heads], axis=0))
