"""What wgc's printed script uses of MIGraphX's Python module, on ONNX Runtime. The real one needs an AMD GPU."""

from types import SimpleNamespace

import numpy as np
import onnxruntime


class Program:
    def __init__(self, path: str) -> None:
        self._path = path

    def compile(self, target: str) -> None:
        self._session = onnxruntime.InferenceSession(self._path)

    def get_parameter_shapes(self) -> dict[str, SimpleNamespace]:
        return {port.name: SimpleNamespace(lens=port.shape.copy) for port in self._session.get_inputs()}

    def run(self, feed: dict[str, np.ndarray]) -> list[np.ndarray]:
        if strided := [name for name, array in feed.items() if not array.flags.c_contiguous]:
            raise RuntimeError(f"MIGraphX refuses inputs that are not contiguous: {strided}")
        return list(self._session.run(None, feed))


def parse_onnx(path: str) -> Program:
    return Program(path)


def get_target(name: str) -> str:
    return name
