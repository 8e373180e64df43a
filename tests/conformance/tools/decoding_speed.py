"""Time wgc's output beside the vendors' own float exports on real speech, with the word errors of each."""

import argparse
import csv
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import openvino
import openvino_genai
import torch
import transformers as hf
from optimum.onnxruntime import ORTModelForSpeechSeq2Seq

from reference import ROOT, SAMPLE_RATE, download, speech, word_edits

OPTIONS = ["", "--pool-silence", "--pool-silence --quantize w8a8"]
MAX_NEW_TOKENS = 160


class Clip(NamedTuple):
    audio: np.ndarray
    mel: np.ndarray
    text: str


class Model(NamedTuple):
    encode: Callable[[Clip], object]
    transcribe: Callable[[Clip], str]


def genai(folder: Path) -> Model:
    encoder = openvino.Core().compile_model(folder / "openvino_encoder_model.xml", "CPU")
    pipeline = openvino_genai.WhisperPipeline(folder, "CPU")
    return Model(
        lambda clip: encoder(clip.mel),
        lambda clip: pipeline.generate(clip.audio, language="<|en|>", max_new_tokens=MAX_NEW_TOKENS).texts[0],
    )


def optimum(folder: Path) -> Model:
    model, tokenizer = ORTModelForSpeechSeq2Seq.from_pretrained(folder), hf.WhisperTokenizerFast.from_pretrained(folder)

    def transcribe(clip: Clip) -> str:
        ids = model.generate(torch.tensor(clip.mel), language="en", max_new_tokens=MAX_NEW_TOKENS)
        return str(tokenizer.decode(ids[0], skip_special_tokens=True))

    return Model(lambda clip: model.encoder(torch.tensor(clip.mel), attention_mask=None), transcribe)


# Each consumer's loader, wgc's target for it, and the converter that makes its vendor's export.
CONSUMERS = {"genai": (genai, "openvino", "genai"), "optimum": (optimum, "onnx", "onnx")}


def read_clips(folder: Path, model: Path, count: int, full: bool) -> list[Clip]:
    with (folder / "metadata.csv").open(newline="", encoding="utf-8-sig") as table:
        rows = [(speech(folder / row["file_name"]), row["transcription"]) for row in csv.DictReader(table)]
    if full:
        rows = full_windows(rows)
    extractor, count = hf.WhisperFeatureExtractor.from_pretrained(model), min(count, len(rows))
    sample = [rows[index * len(rows) // count] for index in range(count)]
    return [Clip(audio, extractor(audio, sampling_rate=SAMPLE_RATE).input_features, text) for audio, text in sample]


def full_windows(rows: list[tuple[np.ndarray, str]]) -> list[tuple[np.ndarray, str]]:
    """Whole clips joined, over a faint noise that lasts all 30 seconds, so that nothing is padding."""
    windows: list[tuple[np.ndarray, str]] = []
    noise, end = np.random.default_rng(0).normal(0, 3e-3, 30 * SAMPLE_RATE).astype(np.float32), sys.maxsize
    for audio, text in rows:
        if end + len(audio) > len(noise):
            windows.append((noise.copy(), ""))
            end = 0
        windows[-1][0][end : end + len(audio)] += audio
        windows[-1], end = (windows[-1][0], f"{windows[-1][1]} {text}"), end + len(audio)
    return windows[:-1]


def race(jobs: list[Callable[[Clip], object]], clips: list[Clip], rounds: int) -> list[float]:
    """For each job, the mean of each clip's best seconds. The jobs take turns, so that a busy machine is fair."""
    seconds = np.empty((rounds, len(jobs), len(clips)))
    for turn, job, clip in np.ndindex(seconds.shape):
        if clip == 0:
            time.sleep(0.3)  # The last job's threads spin for a while.
            jobs[job](clips[-1])
        start = time.perf_counter()
        jobs[job](clips[clip])
        seconds[turn, job, clip] = time.perf_counter() - start
    return list(seconds.min(axis=0).mean(axis=1))


def word_errors(model: Model, clips: list[Clip], normalize: Callable[[str], str]) -> float:
    pairs = [(normalize(model.transcribe(clip)).split(), normalize(clip.text).split()) for clip in clips]
    return (
        100 * sum(word_edits(got[: 2 * len(want)], want) for got, want in pairs) / sum(len(want) for _, want in pairs)
    )


def vendor_export(converter: str, model: Path, exports: Path) -> Path:
    out, aside = exports / f"{converter}-{model.name}", exports / "incomplete"
    if not out.exists():
        subprocess.run([sys.executable, "-m", "tools.converters", converter, model, aside], check=True, stdout=2)
        aside.rename(out)
    return out


def main() -> None:
    parser = argparse.ArgumentParser(prog="decoding-speed", description=__doc__)
    parser.add_argument(
        "speech", type=Path, help="English clips at 16 kHz, with file_name,transcription in metadata.csv"
    )
    parser.add_argument("--model", default="openai/whisper-base", help="a Hub id or a Hugging Face folder")
    parser.add_argument("--for", dest="consumers", nargs="+", choices=CONSUMERS, default=list(CONSUMERS))
    parser.add_argument("--options", nargs="+", default=OPTIONS, help="wgc's options for each row")
    parser.add_argument("--clips", type=int, default=12, help="how many are timed")
    parser.add_argument("--word-clips", type=int, default=100, help="how many have their words counted")
    parser.add_argument("--full-windows", action="store_true", help="join the clips into windows with no padding")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--wgc", type=Path, default=ROOT / "target/release/wgc")
    parser.add_argument("--exports", type=Path, default=Path(tempfile.gettempdir()) / "vendor-exports")
    given = parser.parse_args()
    source = Path(given.model) if Path(given.model).is_dir() else download(given.model)
    timed, scored = (read_clips(given.speech, source, n, given.full_windows) for n in (given.clips, given.word_clips))
    normalize = hf.WhisperTokenizerFast.from_pretrained(source).normalize

    print("| Consumer | Model | Encoder | Speed | Whole | Speed | Word errors |\n|---|---|--:|--:|--:|--:|--:|")
    for consumer in given.consumers:
        load, target, converter = CONSUMERS[consumer]
        with tempfile.TemporaryDirectory() as scratch:
            models = {"The vendor's export": load(vendor_export(converter, source, given.exports))}
            for options in given.options:
                out = Path(scratch) / str(len(models))
                command = [given.wgc, "compile", source, "-o", target, "--for", consumer, "--quiet", "--out-dir", out]
                subprocess.run([*command, *options.split()], check=True)
                models[f"wgc `{options}`" if options else "wgc"] = load(out)
            encoder = race([model.encode for model in models.values()], timed, given.rounds)
            whole = race([model.transcribe for model in models.values()], timed, given.rounds)
            for row, (name, model) in enumerate(models.items()):
                times = " | ".join(f"{each[row] * 1e3:.0f} ms | {each[0] / each[row]:.2f}" for each in (encoder, whole))
                print(f"| {consumer} | {name} | {times} | {word_errors(model, scored, normalize):.1f}% |", flush=True)


if __name__ == "__main__":
    main()
