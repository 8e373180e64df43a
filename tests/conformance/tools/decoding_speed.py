"""Time wgc's output beside the vendors' own float exports on real speech, with the word errors of each."""

import argparse
import csv
import os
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
import soundfile
import torch
import transformers as hf
from optimum.onnxruntime import ORTModelForSpeechSeq2Seq

from reference import ROOT, SAMPLE_RATE, download, speech, word_edits
from runtimes.whisper_cpp import WhisperCpp

FOR_CLIPS = ["", "--pool-silence", "--pool-silence --quantize w8a8"]
FOR_FULL_WINDOWS = ["", "--half-rate", "--half-rate --quantize w8a8"]
# Its rival is the plain ggml file, which has the bytes that its own converter gives.
WHISPER_CPP = "whisper.cpp"
MAX_NEW_TOKENS = 160


class Clip(NamedTuple):
    audio: np.ndarray
    mel: np.ndarray
    text: str


class Model(NamedTuple):
    """`encode` is None where the encoder cannot be run alone."""

    encode: Callable[[Clip], object] | None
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


def whisper_cpp(folder: Path) -> Model:
    """Each run loads the model, as a user's does."""
    program, (model,) = WhisperCpp(Path(os.environ["WGC_CONFORMANCE_CACHE"]) / "whisper.cpp"), folder.glob("ggml-m.bin")

    def transcribe(clip: Clip) -> str:
        with tempfile.NamedTemporaryFile(suffix=".wav") as recording:
            soundfile.write(recording.name, clip.audio, SAMPLE_RATE)
            return program.transcribe(model, Path(recording.name)).text

    return Model(None, transcribe)


# Each consumer's loader, wgc's target for it, and the converter that makes its vendor's export.
CONSUMERS = {
    "genai": (genai, "--for genai", "genai"),
    "optimum": (optimum, "--for optimum", "onnx"),
    WHISPER_CPP: (whisper_cpp, "-o ggml", None),
}


def read_clips(folder: Path, model: Path, count: int, full: bool, longest: float) -> list[Clip]:
    with (folder / "metadata.csv").open(newline="", encoding="utf-8-sig") as table:
        rows = [(speech(folder / row["file_name"]), row["transcription"]) for row in csv.DictReader(table)]
    rows = full_windows(rows) if full else [row for row in rows if len(row[0]) <= longest * SAMPLE_RATE]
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
    return 100 * sum(word_edits(got, want) for got, want in pairs) / sum(len(want) for _, want in pairs)


def usual_options(consumer: str, full: bool) -> list[str]:
    if consumer == WHISPER_CPP:
        return ["-o openvino", "-o openvino --half-rate"] if full else ["--audio-ctx 512"]
    return FOR_FULL_WINDOWS if full else FOR_CLIPS


def compiled(wgc: Path, model: Path, options: str, out: Path) -> Path:
    subprocess.run([wgc, "compile", model, "--name", "m", "--quiet", "--out-dir", out, *options.split()], check=True)
    return out


def timing(jobs: list[Callable[[Clip], object] | None], clips: list[Clip], rounds: int) -> list[str]:
    """Two cells for each job: its time, and its speed over the first's."""
    seconds = race([job for job in jobs if job], clips, rounds)
    return [f"{each * 1e3:.0f} ms | {seconds[0] / each:.2f}" for each in seconds] or ["|"] * len(jobs)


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
    parser.add_argument("--options", nargs="+", help="wgc's options for each row")
    parser.add_argument("--clips", type=int, default=12, help="how many are timed")
    parser.add_argument("--word-clips", type=int, default=100, help="how many have their words counted")
    parser.add_argument("--full-windows", action="store_true", help="join the clips into windows with no padding")
    parser.add_argument("--longest", type=float, default=8.5, help="else, the seconds of the longest clip to take")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--wgc", type=Path, default=ROOT / "target/release/wgc")
    parser.add_argument("--exports", type=Path, default=Path(tempfile.gettempdir()) / "vendor-exports")
    given = parser.parse_args()
    source = Path(given.model) if Path(given.model).is_dir() else download(given.model)
    counts = given.clips, given.word_clips
    timed, scored = (read_clips(given.speech, source, count, given.full_windows, given.longest) for count in counts)
    normalize = hf.WhisperTokenizerFast.from_pretrained(source).normalize

    print("| Consumer | Model | Encoder | Speed | Whole | Speed | Word errors |\n|---|---|--:|--:|--:|--:|--:|")
    for consumer in given.consumers:
        load, target, converter = CONSUMERS[consumer]
        with tempfile.TemporaryDirectory() as scratch:
            plain = Path(scratch) / "plain"
            rival = vendor_export(converter, source, given.exports) if converter else None
            models = {"The vendor's export": load(rival or compiled(given.wgc, source, target, plain))}
            for options in given.options or usual_options(consumer, given.full_windows):
                out = compiled(given.wgc, source, f"{target} {options}", Path(scratch) / str(len(models)))
                models[f"wgc `{options}`" if options else "wgc"] = load(out)
            encoder = timing([model.encode for model in models.values()], timed, given.rounds)
            whole = timing([model.transcribe for model in models.values()], timed, given.rounds)
            for row, (name, model) in enumerate(models.items()):
                errors = word_errors(model, scored, normalize)
                print(f"| {consumer} | {name} | {encoder[row]} | {whole[row]} | {errors:.1f}% |", flush=True)


if __name__ == "__main__":
    main()
