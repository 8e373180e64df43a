"""Runs a target's script on each recording of a job, and saves the transcript of FILE as FILE.txt."""

import importlib.metadata
import json
import sys
import time
from pathlib import Path

import numpy

job = json.loads(Path(sys.argv[1]).read_bytes())
scope = {"numpy": numpy, **job["paths"]}
exec(job["imports"], scope)
installed = next(iter(importlib.metadata.distributions(name=job["package"])), None)
print("wgc-version:", installed.version if installed else getattr(scope.get(job["package"]), "__version__", ""))

if job["recordings"]:
    start = time.perf_counter()
    exec(job["load"], scope)
    loaded = time.perf_counter()
    print("wgc-load-seconds:", loaded - start)
    for path in job["recordings"]:
        scope["audio"] = numpy.fromfile(path, numpy.float32)
        exec(job["transcribe"], scope)
        Path(f"{path}.txt").write_bytes(scope["text"].encode(errors="replace"))
        print("transcribed", Path(path).name)
    print("wgc-seconds:", time.perf_counter() - loaded)
