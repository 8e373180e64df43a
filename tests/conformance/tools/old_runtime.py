"""Runs one output folder inside an old runtime's environment: old_runtime WAY FOLDER INPUTS.npz RESULTS.npz

That environment may have Python 3.9, and has only one of the runtimes, so each function imports its own.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np

Arrays = dict[str, Any]
F32 = {"INFERENCE_PRECISION_HINT": "f32"}
EMULATED_NPU: Arrays = {"NPU_USE_NPUW": "YES", "NPUW_DEVICES": "CPU", "NPUW_ONLINE_PIPELINE": "NONE"}


def encoder(folder: Path, given: Arrays) -> Arrays:
    try:
        from openvino import Core
    except ImportError:
        from openvino.runtime import Core
    model = Core().compile_model(str(folder / "ggml-tiny-encoder-openvino.xml"), "CPU", F32)
    return {"hidden": model([given["mel"]])[model.output("output_features")]}


def _transcribe(folder: Path, given: Arrays, device: str, settings: Arrays, searches: list[Arrays]) -> Arrays:
    from openvino_genai import WhisperPipeline

    pipeline, audio = WhisperPipeline(str(folder), device, **settings), given["audio"].tolist()
    return {"texts": [pipeline.generate(audio, language="<|en|>", max_new_tokens=96, **s).texts[0] for s in searches]}


def genai(folder: Path, given: Arrays) -> Arrays:
    """A prompt brings in the tokenizer."""
    return _transcribe(folder, given, "CPU", F32, [{}, {"return_timestamps": True}, {"initial_prompt": "A speech."}])


def npu(folder: Path, given: Arrays) -> Arrays:
    return _transcribe(folder, given, "NPU", EMULATED_NPU, [{}])


def static_npu(folder: Path, given: Arrays) -> Arrays:
    return _transcribe(folder, given, "NPU", EMULATED_NPU | {"STATIC_PIPELINE": True}, [{}])


def optimum(folder: Path, given: Arrays) -> Arrays:
    """The graphs alone, since each release of optimum asks for an ONNX Runtime of its own."""
    from runtimes.onnx_graph import Graph

    hidden = Graph(folder / "encoder_model.onnx")({"input_features": given["mel"]})["last_hidden_state"]
    tokens, step = given["tokens"][None], Graph(folder / "decoder_with_past_model.onnx")
    first = Graph(folder / "decoder_model.onnx")({"input_ids": tokens[:, :-1], "encoder_hidden_states": hidden})
    feed = {name.replace("present", "past_key_values"): array for name, array in first.items()}
    feed |= {"input_ids": tokens[:, -1:], "encoder_hidden_states": hidden}
    last = step({name: feed[name] for name in step.shapes})
    merged = Graph(folder / "decoder_model_merged.onnx")
    feed |= {"use_cache_branch": np.array([True])}
    again = merged({name: feed[name] for name in merged.shapes})
    whole = [np.concatenate([first["logits"][0], out["logits"][0]]) for out in (last, again)]
    return {"hidden": hidden, "logits": whole[0], "merged_logits": whole[1]}


def migraphx(folder: Path, given: Arrays) -> Arrays:
    from runtimes.onnx_graph import Graph, first_caches, run_uncached, step_feed

    hidden, uncached = run_uncached(folder, given["mel"], list(given["tokens"]))
    step, logits = Graph(folder / "decoder_step.onnx"), []
    caches = first_caches(folder, step, hidden)
    for position, token in enumerate(given["tokens"]):
        out = step(step_feed(caches, token, position))
        logits.append(out.pop("logits")[0])
        caches |= {name.removeprefix("new_"): array for name, array in out.items()}
    return {"hidden": hidden, "logits": np.stack(logits), "uncached_logits": uncached}


WAYS = {way.__name__: way for way in (encoder, genai, npu, static_npu, optimum, migraphx)}

if __name__ == "__main__":
    way, folder, inputs, results = sys.argv[1:]
    np.savez(results, **WAYS[way](Path(folder), dict(np.load(inputs))))
