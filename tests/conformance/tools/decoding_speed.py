"""Time wgc's decoders for whisper-tiny beside what they replace. Rivals take turns, so that a busy machine is fair."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import openvino_genai
import torch
from optimum.onnxruntime import ORTModelForSpeechSeq2Seq

from reference import ROOT, Reference, download
from runtimes.onnx_graph import Graph, first_caches, padded_feed, step_feed

Job = Callable[[], object]
# Fewer than the clip has, so that both sides decode exactly this many.
TOKENS = 20


def race(what: str, ours: Job, theirs: Job, rounds: int) -> None:
    def seconds(job: Job) -> float:
        time.sleep(0.2)  # The rival's threads spin for a while after its last call.
        start = time.perf_counter()
        job()
        return time.perf_counter() - start

    turns = [(seconds(ours), seconds(theirs)) for _ in range(rounds + 1)][1:]
    mine, other = (statistics.median(side) for side in zip(*turns))
    print(f"| {what} | {mine * 1e3:.1f} ms | {other * 1e3:.1f} ms | {other / mine:.2f} |", flush=True)


def steps(folder: Path, ref: Reference) -> tuple[Job, Job]:
    step, decoder = Graph(folder / "decoder_step.onnx"), Graph(folder / "decoder_model.onnx")
    cached = step_feed(first_caches(folder, step, ref.hidden), ref.tokens[0], 0)
    padded = padded_feed(decoder, ref.tokens, ref.hidden)
    return lambda: [step(cached) and None for _ in range(10)], lambda: [decoder(padded) and None for _ in range(10)]


def genai(folder: Path, ref: Reference) -> Job:
    pipeline = openvino_genai.WhisperPipeline(folder, "CPU")
    return lambda: pipeline.generate(ref.audio, language="<|en|>", max_new_tokens=TOKENS)


def optimum(folder: Path, ref: Reference) -> Job:
    model, mel = ORTModelForSpeechSeq2Seq.from_pretrained(folder), torch.tensor(ref.mel)
    return lambda: model.generate(mel, language="en", max_new_tokens=TOKENS)


def vendor_export(converter: str, model: Path, exports: Path) -> Path:
    out, aside = exports / converter, exports / f"{converter}.incomplete"
    if not out.exists():
        subprocess.run([sys.executable, "-m", "tools.converters", converter, model, aside], check=True, stdout=2)
        aside.rename(out)
    return out


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wgc", type=Path, default=ROOT / "target/release/wgc")
    parser.add_argument("--exports", type=Path, default=Path(tempfile.gettempdir()) / "vendor-exports")
    parser.add_argument("--rounds", type=int, default=15)
    options, model = parser.parse_args(), download()
    ref = Reference(model)
    if len(ref.tokens) - len(ref.prompt) < TOKENS:
        parser.error(f"the clip has fewer than {TOKENS} tokens of speech")
    theirs = {name: vendor_export(name, model, options.exports) for name in ("genai", "onnx")}
    with tempfile.TemporaryDirectory() as scratch:

        def ours(target: str) -> Path:
            out = Path(scratch) / target.split()[0]
            subprocess.run(
                [options.wgc, "compile", model, "--quiet", "--out-dir", out, "-o", *target.split()], check=True
            )
            return out

        print("| Median time of | wgc | The rival | wgc's speed over the rival's |\n|---|---|---|---|")
        race("10 cached steps; 10 calls of `decoder_model.onnx`", *steps(ours("migraphx"), ref), options.rounds)
        pipelines = genai(ours("openvino --for genai"), ref), genai(theirs["genai"], ref)
        race(f"{TOKENS} tokens in GenAI; optimum-intel's export", *pipelines, options.rounds)
        models = optimum(ours("onnx"), ref), optimum(theirs["onnx"], ref)
        race(f"{TOKENS} tokens in optimum; its own export", *models, options.rounds)


if __name__ == "__main__":
    main()
