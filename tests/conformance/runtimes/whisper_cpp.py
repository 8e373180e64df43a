"""whisper.cpp's own programs, as `install-whisper-cpp` builds them."""

import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

# With one thread, since its threads spin while they wait for each other.
GREEDY = "--no-timestamps --no-fallback --beam-size 1 --best-of 1 --threads 1 --no-gpu".split()


class Transcript(NamedTuple):
    """`encoder` is what ran the encoder: "ggml", "OpenVINO" or "Core ML"."""

    text: str
    encoder: str


class WhisperCppError(RuntimeError):
    """The message holds what whisper.cpp printed."""


class WhisperCpp:
    def __init__(self, folder: Path) -> None:
        self._programs = folder / "bin"
        self.sample = folder / "jfk.wav"

    def transcribe(self, model: Path, clip: Path, *options: str) -> Transcript:
        """Uses the encoder beside `model`, if there is one. Links keep the cache that it leaves out of that folder."""
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            for path in model.parent.iterdir():
                (folder / path.name).symlink_to(path.absolute())
            output = ["--output-txt", "--output-file", folder / "transcript"]
            log = self._run("whisper-cli", "--model", folder / model.name, "--file", clip, *output, *GREEDY, *options)
            # After this fault it decodes whatever is in its buffer, and exits with 0.
            if "inference execution routine: exception" in log:
                raise WhisperCppError(log)
            loaded = re.search(r"(OpenVINO|Core ML) model loaded", log)
            return Transcript((folder / "transcript.txt").read_text("utf-8").strip(), loaded[1] if loaded else "ggml")

    def quantize(self, model: Path, out: Path, kind: str) -> None:
        self._run("whisper-quantize", model, out, kind)

    def _run(self, program: str, *arguments: object) -> str:
        command = [str(word) for word in (self._programs / program, *arguments)]
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
        if done.returncode != 0:
            raise WhisperCppError(f"{done.stdout}\n{program} exited with {done.returncode}")
        return done.stdout
