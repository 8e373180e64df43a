"""On a Mac: transcribe with wgc's Core ML output for whisper-tiny in whisper.cpp and in WhisperKit's command line."""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from reference import Reference, download, word_error_rate
from runtimes.whisper_cpp import WhisperCpp

WHISPER_CPP = ["", "--optimize-ane False", "--quantize int8", "--quantize palette6", "--quantize q5_1"]
WHISPERKIT = ["", "--quantize int8", "--quantize palette6"]


def with_whisper_cpp(program: WhisperCpp, folder: Path, clip: Path) -> str:
    (model,) = folder.glob("ggml-*.bin")
    heard = program.transcribe(model, clip)
    if heard.encoder != "Core ML":
        raise RuntimeError(f"whisper.cpp ran the {heard.encoder} encoder")
    return heard.text


def with_whisperkit(program: str, folder: Path, clip: Path) -> str:
    """It prints a failure in place of the words, and exits with 0."""
    paths = ["--model-path", str(folder), "--download-tokenizer-path", str(folder), "--audio-path", str(clip)]
    greedy = "--language en --without-timestamps --skip-special-tokens --temperature-fallback-count 0".split()
    return subprocess.check_output([program, "transcribe", *paths, *greedy], text=True)


def holds(wgc: Path, options: str, transcribe: Callable[[Path, Path], str], ref: Reference) -> bool:
    print(f"{options}: ", end="", flush=True)
    with tempfile.TemporaryDirectory() as out:
        command: list[str | Path] = [wgc, "compile", ref.folder, "--name", "tiny", "--quiet", "--out-dir", out]
        subprocess.run([*command, *options.split()], check=True)
        try:
            return word_error_rate(transcribe(Path(out), ref.clip), ref.text) == 0
        except (RuntimeError, subprocess.CalledProcessError) as failure:
            print(failure)
            return False


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wgc", type=Path)
    parser.add_argument("whisper_cpp", type=Path, help="what `install-whisper-cpp FOLDER -DWHISPER_COREML=ON` filled")
    parser.add_argument("--whisperkit", default="whisperkit-cli", metavar="PROGRAM")
    arguments = parser.parse_args()
    whisper_cpp = WhisperCpp(arguments.whisper_cpp)
    ref = Reference(download(), whisper_cpp.sample)
    consumers = [
        ("-o ggml,coreml", WHISPER_CPP, partial(with_whisper_cpp, whisper_cpp)),
        ("-o coreml --for whisperkit", WHISPERKIT, partial(with_whisperkit, arguments.whisperkit)),
    ]
    results = [
        holds(arguments.wgc, f"{target} {options}", transcribe, ref)
        for target, variants, transcribe in consumers
        for options in variants
    ]
    print(f"{results.count(True)} passed, {results.count(False)} failed")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
