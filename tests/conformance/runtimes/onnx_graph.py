"""An ONNX file that onnx's checker accepts, run by ONNX Runtime."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime

Feed = dict[str, np.ndarray]


class Graph:
    """Called with named arrays, and gives named arrays."""

    def __init__(self, path: Path) -> None:
        onnx.checker.check_model(path, full_check=True)
        self.path, self._session = path, onnxruntime.InferenceSession(str(path))
        self.shapes: dict[str, list[int]] = {port.name: port.shape for port in self._session.get_inputs()}
        self.outputs: list[str] = [port.name for port in self._session.get_outputs()]

    def __call__(self, feed: Feed) -> Feed:
        return dict(zip(self.outputs, self._session.run(None, feed)))


def padded_feed(decoder: Graph, tokens: list[int], hidden: np.ndarray, prefix: str = "decoder_") -> Feed:
    """What the decoder without a cache takes: every position at once, with the unused ones masked."""
    ids = np.zeros(decoder.shapes[f"{prefix}input_ids"], np.int64)
    ids[0, : len(tokens)] = tokens
    mask = (np.arange(ids.shape[1]) < len(tokens))[None].astype(np.int64)
    return {f"{prefix}input_ids": ids, f"{prefix}attention_mask": mask, "encoder_hidden_states": hidden}


def run_uncached(folder: Path, mel: np.ndarray, tokens: list[int], prefix: str = "decoder_") -> list[np.ndarray]:
    """The encoder's output, and the logits after each token."""
    hidden = Graph(folder / "encoder_model.onnx")({"input_features": mel})["last_hidden_state"]
    decoder = Graph(folder / "decoder_model.onnx")
    return [hidden, decoder(padded_feed(decoder, tokens, hidden, prefix))["logits"][0, : len(tokens)]]


def first_caches(folder: Path, step: Graph, hidden: np.ndarray) -> Feed:
    """The cross-attention's keys and values, with zeros for the self-attention's."""
    cross = Graph(folder / "cross_kv.onnx")({"encoder_hidden_states": hidden})
    dtype = cross["cross_key.0"].dtype
    return cross | {name: np.zeros(shape, dtype) for name, shape in step.shapes.items() if name.startswith("self_")}


def step_feed(caches: Feed, token: int, position: int) -> Feed:
    return caches | {"token": np.array([[token]], np.int32), "position": np.array([position], np.int32)}
