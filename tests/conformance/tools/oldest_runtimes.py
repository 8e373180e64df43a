"""Runs each output for whisper-tiny in the oldest runtime that takes it, and compares with transformers."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from reference import ROOT, Reference, download, error, word_error_rate
from runtimes.whisper_cpp import WhisperCpp

GENAI = "-o openvino --for genai"


class Case(NamedTuple):
    """`way` is a function of `old_runtime`. `bound` is on the relative error, or on the share of wrong words."""

    way: str
    options: str
    package: str
    oldest: str
    bound: float


CASES = [
    Case("encoder", "-o openvino", "openvino", "2023.0.0", 1e-4),
    Case("encoder", "-o openvino --quantize int8", "openvino", "2023.0.0", 2e-2),
    Case("encoder", "-o openvino --quantize int4", "openvino", "2024.2.0", 0.18),
    Case("encoder", "-o openvino --quantize w8a8", "openvino", "2023.0.0", 6e-2),
    Case("encoder", "-o openvino --pool-silence", "openvino", "2023.0.0", 0.45),
    Case("genai", f"{GENAI} --pool-silence --quantize w8a8", "openvino-genai", "2025.1.0.0", 0),
    Case("genai", f"{GENAI} --quantize w8a8", "openvino-genai", "2025.0.0.0", 0),
    Case("optimum", "-o onnx --pool-silence", "onnxruntime", "1.12.0", 0.45),
    Case("optimum", "-o onnx --quantize w8a8", "onnxruntime", "1.22.0", 6e-2),
    *(
        Case(way, GENAI + options, "openvino-genai", oldest, 0)
        for way, oldest in [("genai", "2025.0.0.0"), ("npu", "2025.4.0.0"), ("static_npu", "2025.4.0.0")]
        for options in ["", " --quantize int8", " --quantize int4"]
    ),
    Case("optimum", "-o onnx --quantize int8", "onnxruntime", "1.22.0", 3e-2),
    Case("optimum", "-o onnx --quantize int4", "onnxruntime", "1.22.0", 0.3),
    Case("migraphx", "-o migraphx --quantize int8", "onnxruntime", "1.12.0", 3e-2),
    Case("migraphx", "-o migraphx --quantize int4", "onnxruntime", "1.17.0", 0.3),
    *(
        Case(way, f"-o {format}{options}", "onnxruntime", "1.12.0", bound)
        for way, format in [("optimum", "onnx"), ("migraphx", "migraphx")]
        for options, bound in [("", 1e-4), (" --precision f16", 6e-3)]
    ),
]


def environment(cache: Path, package: str, version: str) -> Path:
    """The Python of an environment that has this release."""
    release = tuple(int(number) for number in version.split(".")[:2])
    is_old = release < ((1, 19) if package == "onnxruntime" else (2025, 0))
    folder = cache / "oldest" / f"{package}-{version}"
    wanted = [f"{package}=={version}", "numpy<2"]
    if package == "onnxruntime":
        wanted.append("onnx==1.17.0")
    elif package == "openvino-genai":  # It accepts later patches of these, with which it cannot load.
        wanted += [f"openvino=={version.rpartition('.')[0]}", f"openvino-tokenizers=={version}"]
    python = "3.9" if is_old else "3.11"
    subprocess.run(["uv", "venv", "--quiet", "--allow-existing", "--python", python, folder], check=True)
    install = ["uv", "pip", "install", "--quiet", "--python", str(folder), "--excludes", str(cache / "excluded")]
    subprocess.run([*install, *wanted], check=True)
    return folder / "bin/python"


def holds(case: Case, python: Path, ref: Reference, scratch: Path) -> bool:
    wgc = ROOT / os.environ.get("WGC", "target/debug/wgc")
    folder, results = scratch / case.options.replace(" ", "_"), scratch / "results.npz"
    if not folder.exists():
        command: list[str | Path] = [wgc, "compile", ref.folder, "--name", "tiny", "--quiet", "--out-dir", folder]
        subprocess.run([*command, *case.options.split()], check=True)
    if subprocess.run([python, "-m", "tools.old_runtime", case.way, folder, scratch / "in.npz", results]).returncode:
        return False
    got = dict(np.load(results))
    errors = [word_error_rate(str(text), ref.text) for text in got.pop("texts", [])]
    errors += [error(array, ref.hidden if name == "hidden" else ref.logits) for name, array in got.items()]
    return all(found <= case.bound for found in errors)


def main() -> int:
    parser = argparse.ArgumentParser(prog="oldest-runtimes", description=__doc__)
    parser.add_argument("cache", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--only", default="", metavar="REGEX", help="the cases to run, such as '^npu .*int4'")
    parser.add_argument("--release", nargs="+", help="try these releases in place of the oldest")
    options = parser.parse_args()
    cases = {f"{case.way} {case.options}": case for case in CASES}
    if not (names := [name for name in cases if re.search(options.only, name)]):
        parser.error("--only matches none of:\n  " + "\n  ".join(cases))
    ref, verdicts = Reference(download(), WhisperCpp(options.cache / "whisper.cpp").sample), []
    with tempfile.TemporaryDirectory() as scratch:
        np.savez(Path(scratch) / "in.npz", mel=ref.mel, audio=ref.audio, tokens=ref.tokens)
        for name in names:
            case = cases[name]
            for release in options.release or [case.oldest]:
                verdicts.append(holds(case, environment(options.cache, case.package, release), ref, Path(scratch)))
                print(f"{'ok' if verdicts[-1] else 'FAILED'}: {name}, {case.package} {release}", flush=True)
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
