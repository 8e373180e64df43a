"""MIL's ops in float32, written from Apple's op definitions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from .coreml_values import unpack_bits

Array = np.ndarray


def as_tensor(x: Array) -> torch.Tensor:
    return torch.from_numpy(np.require(x, requirements=["C", "W"]))


def _ints(x: Array) -> tuple[int, ...]:
    return tuple(int(v) for v in np.ravel(x))


def _along(vector: Array, axis: int | Array, rank: int) -> Array:
    """Shape a per-channel vector so that it broadcasts along `axis`."""
    if vector.ndim == 0:
        return vector
    return vector.reshape([-1 if i == int(axis) % rank else 1 for i in range(rank)])


def _conv(
    x: Array, weight: Array, strides: Array, pad_type: str, pad: Array, dilations: Array,
    groups: Array, bias: Array | None = None,
) -> Array:  # fmt: skip
    margins: Array = pad.reshape(-1, 2) if pad_type == "custom" else np.zeros((x.ndim - 2, 2), int)
    if pad_type in ("same", "same_lower"):
        size = np.array(x.shape[2:])
        reach = (np.array(weight.shape[2:]) - 1) * dilations + 1
        total = np.maximum((-(-size // strides) - 1) * strides + reach - size, 0)
        before = (total + (pad_type == "same_lower")) // 2
        margins = np.stack([before, total - before], axis=1)
    padded = as_tensor(np.pad(x, [(0, 0), (0, 0), *margins]))
    convolve = (F.conv1d, F.conv2d, F.conv3d)[x.ndim - 3]
    y = convolve(padded, as_tensor(weight), None, _ints(strides), 0, _ints(dilations), int(groups))
    return y.numpy() if bias is None else y.numpy() + _along(bias, 1, x.ndim)


def _matmul(x: Array, y: Array, transpose_x: Any = False, transpose_y: Any = False) -> Array:
    a, b = as_tensor(x), as_tensor(y)
    a = a.mT if transpose_x and a.ndim > 1 else a
    b = b.mT if transpose_y and b.ndim > 1 else b
    return (a @ b).numpy()


def _einsum(values: list[Array], equation: str) -> Array:
    # Loading has already proved `equation` to be a relabelling of the one form below.
    return torch.einsum("...chw,...whu->...chu", *map(as_tensor, values)).numpy()


def _affine(x: Array, axes: tuple[int, ...], gamma: Array | None, beta: Array | None) -> Array:
    shape = [size if i in axes else 1 for i, size in enumerate(x.shape)]
    x = x if gamma is None else x * gamma.reshape(shape)
    return x if beta is None else x + beta.reshape(shape)


def _layer_norm(x: Array, axes: Array, epsilon: Array, gamma: Array | None = None, beta: Array | None = None) -> Array:
    over = _ints(axes % x.ndim)
    centred = x - x.mean(over, keepdims=True, dtype=np.float64).astype(np.float32)
    variance = np.square(centred).mean(over, keepdims=True, dtype=np.float64)
    return _affine(centred / np.sqrt(variance + epsilon).astype(np.float32), over, gamma, beta)


def _gelu(x: Array, mode: str) -> Array:
    if mode == "SIGMOID_APPROXIMATION":
        return x / (1 + np.exp(-1.702 * x))
    return F.gelu(as_tensor(x), approximate={"EXACT": "none", "TANH_APPROXIMATION": "tanh"}[mode]).numpy()


def _softmax(x: Array, axis: int | Array) -> Array:
    return as_tensor(x).softmax(int(axis)).numpy()


def _reduction(reduce: Callable[..., Array]) -> Callable[..., Array]:
    def kernel(x: Array, keep_dims: Array, axes: Array | None = None) -> Array:
        over = None if axes is None else _ints(axes)
        return reduce(x.astype(np.float64), axis=over, keepdims=bool(keep_dims))

    return kernel


def _concat(values: list[Array], axis: Array, interleave: Array) -> Array:
    joined = np.concatenate([np.atleast_1d(v) for v in values], int(axis))
    return np.stack(values, axis % joined.ndim + 1).reshape(joined.shape) if interleave else joined


def _reshape(x: Array, shape: Array) -> Array:
    # A zero keeps the input's size on that axis, with axes matched from the right.
    return x.reshape([size or x.shape[i - len(shape)] for i, size in enumerate(_ints(shape))])


def _in_range(indices: Array, size: int | Array) -> Array:
    """Core ML leaves stray indices undefined, so they are an error here."""
    if (indices < 0).any() or (indices.astype(np.int64) >= size).any():
        raise IndexError(f"indices {indices.min()}..{indices.max()} for an axis of size {size}")
    return indices.astype(np.int64)


def _gather(x: Array, indices: Array, axis: int | Array, batch_dims: int | Array = 0) -> Array:
    axis = int(axis) % x.ndim
    if batch_dims:
        return np.stack([_gather(a, i, axis - 1, batch_dims - 1) for a, i in zip(x, indices)])
    return np.take(x, _in_range(indices, x.shape[axis]), axis)


def _split(x: Array, axis: Array, split_sizes: Array) -> list[Array]:
    return np.split(x, np.cumsum(split_sizes)[:-1], int(axis))


def _pad(x: Array, pad: Array, mode: str, constant_val: Array) -> Array:
    margins = np.pad(pad.reshape(-1, 2), [(x.ndim - pad.size // 2, 0), (0, 0)])
    if mode == "reflect":
        return np.pad(x, margins, "reflect")
    if mode == "constant":
        return np.pad(x, margins, constant_values=constant_val)
    raise NotImplementedError(f"padding in mode {mode}")


def _dequantize(quantized_data: Array, scale: Array, zero_point: Array, axis: Array) -> Array:
    shift, step = (_along(vector, axis, quantized_data.ndim) for vector in (zero_point, scale))
    return (quantized_data.astype(np.float32) - shift) * step


def _lut_to_dense(indices: Array, lut: Array, shape: Array) -> Array:
    return lut[unpack_bits(indices, lut.size.bit_length() - 1, math.prod(_ints(shape)))].reshape(_ints(shape))


def _binary(function: np.ufunc) -> Callable[..., Array]:
    return lambda x, y: function(x, y)


# The ops that wgc writes. Each kernel's parameters are named as in MIL.
KERNELS: dict[str, Callable[..., Any]] = {
    "add": _binary(np.add),
    "sub": _binary(np.subtract),
    "mul": _binary(np.multiply),
    "real_div": _binary(np.divide),
    "maximum": _binary(np.maximum),
    "minimum": _binary(np.minimum),
    "equal": _binary(np.equal),
    "less_equal": _binary(np.less_equal),
    "cast": lambda x, dtype: x,
    "erf": lambda x: as_tensor(x).erf().numpy(),
    "log": lambda x, epsilon: np.log(x + epsilon),
    "sqrt": lambda x: np.sqrt(x),
    "select": lambda cond, a, b: np.where(cond, a, b),
    "gelu": _gelu,
    "softmax": _softmax,
    "conv": _conv,
    "einsum": _einsum,
    "linear": lambda x, weight, bias: _matmul(x, weight, transpose_y=True) + bias,
    "matmul": _matmul,
    "layer_norm": _layer_norm,
    "reduce_max": _reduction(np.max),
    "reduce_mean": _reduction(np.mean),
    "concat": _concat,
    "gather": _gather,
    "pad": _pad,
    "reshape": _reshape,
    "split": _split,
    "transpose": lambda x, perm: x.transpose(_ints(perm)),
    "constexpr_affine_dequantize": _dequantize,
    "constexpr_lut_to_dense": _lut_to_dense,
}
