"""Run a Core ML package on the CPU, so that wgc's output can be checked without a Mac.

    model = CoreMLModel("encoder.mlpackage")  # raises PackageError if it is malformed
    features = model.predict({"logmel_data": mel})["output"]

Each op computes in float32 and its result is rounded to the dtype the package
declares, so float16 rounding and overflow between ops show up. What happens inside
an op on Apple hardware (accumulator width, approximated activations) is not
modelled, and nothing here tells which ops the Neural Engine would take.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .coreml_kernels import KERNELS, Array, as_tensor
from .coreml_package import load_package
from .coreml_values import Op, Operand, TensorSpec, numpy_dtype


class ExecutionError(Exception):
    """A prediction could not be carried out."""


def _widen(x: Array) -> Any:
    """Convert a stored value to the form kernels compute with."""
    if x.dtype == np.float16:
        return as_tensor(x).float().numpy()
    return x.item() if x.dtype.kind == "U" else x


def _narrow(x: Array, dtype: str) -> Array:
    """Round a kernel's result to its declared dtype."""
    if dtype == "float16" and x.dtype == np.float32:
        return as_tensor(x).half().numpy()
    return x.astype(numpy_dtype(dtype), copy=False)


class CoreMLModel:
    """A checked .mlpackage. `inputs` and `outputs` map names to `TensorSpec`s.

    After `predict`, `overflows` names the ops that made an infinity or a NaN out of
    finite operands. Check it: later ops often turn an infinity back into a number.
    """

    def __init__(self, path: str | Path) -> None:
        program = load_package(path)
        unknown = sorted({op.type for op in program.ops} - KERNELS.keys())
        if unknown:
            raise ExecutionError(f"valid Core ML ops, but not implemented here: {', '.join(unknown)}")
        self.inputs, self.outputs = program.inputs, program.outputs
        self.overflows: list[str] = []
        self._ops = program.ops
        self._weights: dict[str, Array] = {}
        self._steps: list[Op] = []
        for op in program.ops:
            if op.type.startswith("constexpr_"):
                self._execute(op, self._weights)
            else:
                self._steps.append(op)
        self._last_use = {operand.name: op for op in self._steps for group in op.inputs.values() for operand in group}

    def ops(self) -> list[Op]:
        """Every op but `const`, in order, with operand shapes, dtypes and constant values."""
        return list(self._ops)

    def predict(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        values = self._weights | _admit(inputs, self.inputs)
        self.overflows = []
        for op in self._steps:
            self._execute(op, values)
            for operand in (operand for group in op.inputs.values() for operand in group):
                if self._last_use[operand.name] is op and operand.name not in self.outputs:
                    values.pop(operand.name, None)
        return {name: values[name].copy() for name in self.outputs}

    def _execute(self, op: Op, values: dict[str, Array]) -> None:
        operands = {key: [_widen(_fetch(o, values)) for o in group] for key, group in op.inputs.items()}
        operands.pop("validate_indices", None)  # Indices are always validated.
        arguments = {key: group if key == "values" else group[0] for key, group in operands.items()}
        with np.errstate(all="ignore"):
            try:
                raw = KERNELS[op.type](**arguments)
            except Exception as error:
                raise ExecutionError(f"{op.type} {op.name!r}: {error}") from error
            results = [
                _narrow(np.asarray(result), output.dtype)
                for result, output in zip(raw if op.type == "split" else [raw], op.outputs, strict=True)
            ]
        for result, output in zip(results, op.outputs):
            if not output.spec.admits(result.shape):
                raise ExecutionError(f"{op.type} {op.name!r} gave shape {result.shape}, not {output.shape}")
            values[output.name] = result
        if not all(map(_finite, results)) and all(_finite(v) for g in operands.values() for v in g):
            self.overflows.append(op.name)


def _fetch(operand: Operand, values: dict[str, Array]) -> Array:
    return values[operand.name] if operand.value is None else operand.value


def _finite(x: Array | str) -> bool:
    return isinstance(x, str) or x.dtype.kind != "f" or bool(np.isfinite(x).all())


def _admit(given: Mapping[str, Array], specs: dict[str, TensorSpec]) -> dict[str, Array]:
    """Check names and shapes, and convert each array to the dtype the model declares."""
    if set(given) != set(specs):
        raise ExecutionError(f"expected inputs {sorted(specs)}, got {sorted(given)}")
    admitted = {}
    for name, spec in specs.items():
        array = np.asarray(given[name])
        if array.shape != spec.shape or not np.can_cast(array.dtype, spec.dtype, "same_kind"):
            raise ExecutionError(f"input {name!r} is {array.dtype}{list(array.shape)}, expected {spec}")
        admitted[name] = array.astype(spec.dtype)
    return admitted
