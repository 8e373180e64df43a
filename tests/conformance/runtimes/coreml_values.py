"""The types, constants and weight blobs of a MIL program, read with every check that their format allows."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from coremltools.libmilstoragepython import _BlobStorageReader
from coremltools.proto import MIL_pb2

Message = Any  # coremltools' generated protobuf classes carry no type information.

SUB_BYTE_BITS = {"int4": 4, "uint1": 1, "uint2": 2, "uint3": 3, "uint4": 4, "uint6": 6}
# The TensorValue field that holds an inline constant of each dtype Core ML can run.
INLINE_FIELD = {
    "bool": "bools",
    "string": "strings",
    "float32": "floats",
    **dict.fromkeys(("int16", "uint16", "int32"), "ints"),
    **dict.fromkeys(("float16", "int8", "uint8", "uint32", *SUB_BYTE_BITS), "bytes"),
}
BLOB_ALIGNMENT = 64


class PackageError(Exception):
    """The package is malformed, or Core ML is not known to accept it."""


class TensorSpec(NamedTuple):
    """A tensor type. `None` in the shape is a size known only at run time."""

    shape: tuple[int | None, ...]
    dtype: str

    def fixed_shape(self) -> tuple[int, ...]:
        require(None not in self.shape, "a constant needs a fixed shape")
        return tuple(size for size in self.shape if size is not None)

    def admits(self, shape: tuple[int, ...]) -> bool:
        """Whether an array of this concrete shape can have this type."""
        return len(shape) == len(self.shape) and all(want in (None, got) for want, got in zip(self.shape, shape))


class Operand(NamedTuple):
    """An argument or result. Constants carry `value`; inline ones have an empty name."""

    name: str
    spec: TensorSpec
    value: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int | None, ...]:
        return self.spec.shape

    @property
    def dtype(self) -> str:
        return self.spec.dtype


@dataclass(frozen=True)
class Op:
    """One operation. A parameter maps to several operands only for `values`."""

    type: str
    name: str
    inputs: dict[str, tuple[Operand, ...]]
    outputs: tuple[Operand, ...]


@dataclass(frozen=True)
class Program:
    """A checked function. `const` ops appear only as the operands that use them."""

    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]
    ops: list[Op]


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise PackageError(complaint)


@contextmanager
def blame(place: str) -> Iterator[None]:
    """Report any failure, including one from Apple's code, against `place`."""
    try:
        yield
    except Exception as error:
        kind = "" if isinstance(error, PackageError) else f"{type(error).__name__}: "
        raise PackageError(f"{place}: {kind}{error}") from error


def numpy_dtype(dtype: str) -> np.dtype:
    """The numpy type that holds `dtype`; sub-byte integers get a whole byte."""
    if dtype in SUB_BYTE_BITS:
        return np.dtype(np.int8 if dtype == "int4" else np.uint8)
    return np.dtype(str if dtype == "string" else dtype)


def unpack_bits(packed: np.ndarray, width: int, count: int) -> np.ndarray:
    """Read `count` unsigned `width`-bit fields, least significant bit first."""
    require(packed.size == (count * width + 7) // 8, "packed data has the wrong length")
    bits = np.unpackbits(packed, bitorder="little")[: count * width].reshape(count, width)
    return np.packbits(bits, axis=1, bitorder="little").ravel()


class WeightFile:
    """Apple's blob reader, plus the chain and alignment checks it leaves out."""

    def __init__(self, path: Path) -> None:
        self._records: set[int] = set()
        length = path.stat().st_size
        with path.open("rb") as file:
            count, version = struct.unpack("<II", file.read(8))
            require(version == 2, f"blob format version {version}, expected 2")
            record = end = BLOB_ALIGNMENT
            for _ in range(count):
                require(record + BLOB_ALIGNMENT <= length, "fewer blobs than the header counts")
                file.seek(record)
                sentinel, _, size, start = struct.unpack("<IIQQ", file.read(24))
                require(sentinel == 0xDEADBEEF, f"no blob record at {record}")
                require(start == record + BLOB_ALIGNMENT, f"blob {record}: misplaced data")
                end = start + size
                require(end <= length, f"blob {record} runs past the end of the file")
                self._records.add(record)
                record = end + -end % BLOB_ALIGNMENT
        require(length <= record, "more data than the header's blob count covers")
        self._reader = _BlobStorageReader(str(path))

    def read(self, offset: int, dtype: str) -> np.ndarray:
        require(offset in self._records, f"offset {offset} is not the start of a blob record")
        kind = {"float16": "fp16", "float32": "float"}.get(dtype, dtype)
        return getattr(self._reader, f"read_{kind}_data")(offset).view(numpy_dtype(dtype))


def tensor_spec(value_type: Message) -> TensorSpec:
    require(value_type.WhichOneof("type") == "tensorType", "expected a tensor type")
    tensor = value_type.tensorType
    dtype = MIL_pb2.DataType.Name(tensor.dataType).lower()
    require(dtype in INLINE_FIELD, f"Core ML does not run {dtype} tensors")
    require(tensor.rank == len(tensor.dimensions), "rank disagrees with the dimensions")
    require(all(d.WhichOneof("dimension") for d in tensor.dimensions), "a dimension is unset")
    sizes = (d.constant.size if d.HasField("constant") else None for d in tensor.dimensions)
    return TensorSpec(tuple(sizes), dtype)


def inline_array(tensor: Message, dtype: str, count: int) -> np.ndarray:
    field = INLINE_FIELD[dtype]
    require(tensor.WhichOneof("value") == field, f"inline {dtype} belongs in `{field}`")
    values = getattr(tensor, field).values
    if field != "bytes":
        return np.array(list(values), numpy_dtype(dtype))
    if dtype not in SUB_BYTE_BITS:
        return np.frombuffer(values, dtype).copy()
    fields = unpack_bits(np.frombuffer(values, np.uint8), SUB_BYTE_BITS[dtype], count)
    return (fields << 4).view(np.int8) >> 4 if dtype == "int4" else fields
