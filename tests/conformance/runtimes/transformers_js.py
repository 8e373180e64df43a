"""transformers.js, as `install` fetches it: in Node, and in headless Chromium on WebAssembly."""

from __future__ import annotations

import functools
import json
import queue
import subprocess
import tempfile
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import numpy as np

SCRIPT = Path(__file__).with_name("transcribe.mjs")
TIMEOUT_SECONDS = 300
IN_NODE = """
import * as library from "@huggingface/transformers";
import { readFileSync } from "node:fs";
const [script, job] = process.argv.slice(1);
library.env.allowRemoteModels = false;
const { transcribe } = await import(script);
console.log(JSON.stringify(await transcribe(library, JSON.parse(job), new Uint8Array(readFileSync(0)).buffer)));
"""
PAGE = """<!doctype html><script type="module">
import * as library from "/node_modules/@huggingface/transformers/dist/transformers.js";
import { transcribe } from "/transcribe.mjs";
Object.assign(library.env, { allowRemoteModels: false, allowLocalModels: true, localModelPath: "/" });
library.env.useBrowserCache = false;
library.env.backends.onnx.wasm.wasmPaths = "/node_modules/onnxruntime-web/dist/";
const [job, audio] = [await (await fetch("/job.json")).json(), await (await fetch("/audio")).arrayBuffer()];
const result = await transcribe(library, job, audio).catch((error) => ({ error: String(error) }));
await fetch("/", { method: "POST", body: JSON.stringify(result) });
</script>"""
CHROMIUM = "chromium --headless --no-sandbox --disable-gpu --no-first-run --disable-background-networking".split()


class TransformersJs:
    """Each method gives the pipeline's result, with the `seconds` of each turn."""

    def __init__(self, installed: Path) -> None:
        self._installed = installed

    def in_node(self, folder: Path, dtype: str, audio: np.ndarray, turns: int = 1, **options: Any) -> Any:
        job = json.dumps({"model": str(folder), "dtype": dtype, "turns": turns, "options": options})
        command = ["node", "--input-type=module", "--eval", IN_NODE, SCRIPT.as_uri(), job]
        done = subprocess.run(command, cwd=self._installed, input=audio.tobytes(), stdout=subprocess.PIPE, check=True)
        return json.loads(done.stdout.splitlines()[-1])

    def in_chromium(self, folder: Path, dtype: str, audio: np.ndarray, turns: int = 1, **options: Any) -> Any:
        results: queue.Queue[bytes] = queue.Queue()

        class Handler(SimpleHTTPRequestHandler):
            def do_POST(self) -> None:
                results.put(self.rfile.read(int(self.headers["Content-Length"])))

        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            site = Path(scratch)
            links = {"model": folder, "node_modules": self._installed / "node_modules", SCRIPT.name: SCRIPT}
            for name, target in links.items():
                (site / name).symlink_to(target.absolute())
            job = {"model": "model", "dtype": dtype, "turns": turns, "options": options}
            (site / "job.json").write_text(json.dumps(job))
            (site / "index.html").write_text(PAGE)
            (site / "audio").write_bytes(audio.tobytes())
            with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=scratch)) as server:
                threading.Thread(target=server.serve_forever, daemon=True).start()
                address = f"http://127.0.0.1:{server.server_port}/"
                # Without a debugging port, headless Chromium ends once the page has loaded.
                command = [*CHROMIUM, "--remote-debugging-port=0", f"--user-data-dir={site / 'profile'}", address]
                with subprocess.Popen(command) as browser:
                    try:
                        return json.loads(results.get(timeout=TIMEOUT_SECONDS))
                    finally:
                        browser.terminate()
                        server.shutdown()
