"""Tensors between NumPy and the protocol's two layouts: JSON, and raw little-endian bytes."""

import math
import struct
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain, starmap
from types import GenericAlias
from typing import Any, NamedTuple

import msgspec
import numpy as np
import orjson
from numpy.typing import NDArray

from tailwatch_server.protocol import ANY, BadRequest, Shape, TensorSpec

Array = NDArray[Any]


class Datatype(NamedTuple):
    onnx: str
    dtype: type
    scalar: Any  # The type of a JSON value.
    item_bytes: int  # For BYTES, those of the length before each item.
    contents: str  # Its field among gRPC's typed contents.


DATATYPES = {
    "BOOL": Datatype("bool", np.bool_, bool, 1, "bool_contents"),
    "UINT8": Datatype("uint8", np.uint8, int, 1, "uint_contents"),
    "UINT16": Datatype("uint16", np.uint16, int, 2, "uint_contents"),
    "UINT32": Datatype("uint32", np.uint32, int, 4, "uint_contents"),
    "UINT64": Datatype("uint64", np.uint64, int, 8, "uint64_contents"),
    "INT8": Datatype("int8", np.int8, int, 1, "int_contents"),
    "INT16": Datatype("int16", np.int16, int, 2, "int_contents"),
    "INT32": Datatype("int32", np.int32, int, 4, "int_contents"),
    "INT64": Datatype("int64", np.int64, int, 8, "int64_contents"),
    "FP16": Datatype("float16", np.float16, float, 2, ""),
    "FP32": Datatype("float", np.float32, float, 4, "fp32_contents"),
    "FP64": Datatype("double", np.float64, float, 8, "fp64_contents"),
    "BYTES": Datatype("string", np.object_, str, 4, "bytes_contents"),
}

_LENGTH = struct.Struct("<I")


def from_json(data: memoryview, shape: Shape, spec: TensorSpec) -> Array:
    """Read row-major data that is flat, or nested as its shape is."""
    kind = DATATYPES[spec.datatype]
    try:
        try:
            values = _decoder(kind.scalar, 1).decode(data)
        except msgspec.ValidationError:
            if len(shape) == 1 or not _is_nested(data):
                raise
            values = _decoder(kind.scalar, len(shape)).decode(data)
        with np.errstate(over="raise"):
            array: Array = np.array(values, kind.dtype)
    except (msgspec.DecodeError, ValueError, ArithmeticError) as error:
        raise BadRequest(f"Input {spec.name!r} has bad {spec.datatype} data: {error}") from None
    if array.size != math.prod(shape) or (array.ndim > 1 and array.shape != shape):
        raise BadRequest(
            f"Input {spec.name!r} has data of the shape {list(array.shape)}, which does not "
            f"fill the shape {list(shape)}."
        )
    if kind.scalar is str and not all(isinstance(item, str) for item in array.flat):
        raise BadRequest(f"Input {spec.name!r} has rows of unequal lengths.")
    return array.reshape(shape)


def from_raw(data: memoryview, shape: Shape, spec: TensorSpec) -> Array:
    """The length of `data` has been checked, except for BYTES."""
    if spec.datatype == "BOOL":
        return np.asarray(np.frombuffer(data, np.uint8).reshape(shape) != 0)
    if spec.datatype != "BYTES":
        # The copy is aligned and writable, which a slice of a message is not.
        return np.frombuffer(data, DATATYPES[spec.datatype].dtype).reshape(shape).copy()
    items: list[bytes] = []
    at, count = 0, math.prod(shape)
    while len(items) < count and at + _LENGTH.size <= len(data):
        start = at + _LENGTH.size
        at = start + _LENGTH.unpack_from(data, at)[0]
        items.append(bytes(data[start:at]))
    if len(items) != count or at != len(data):
        raise BadRequest(
            f"Input {spec.name!r} must be {count} items, each after its length in 4 bytes."
        )
    return np.array(items, np.object_).reshape(shape)


def to_raw(array: Array) -> bytes:
    if array.dtype != np.object_:
        return array.tobytes()
    return b"".join(_LENGTH.pack(len(item)) + item for item in as_bytes(array).flat)


def to_json(array: Array) -> bytes:
    flat = as_text(array).ravel().tolist() if array.dtype == np.object_ else array.ravel()
    return orjson.dumps(flat, option=orjson.OPT_SERIALIZE_NUMPY)


def as_text(array: Array) -> Array:
    """Raises `UnicodeDecodeError`."""
    items = [item.decode() if isinstance(item, bytes) else item for item in array.flat]
    return np.array(items, np.object_).reshape(array.shape)


def as_bytes(array: Array) -> Array:
    items = [item.encode() if isinstance(item, str) else item for item in array.flat]
    return np.array(items, np.object_).reshape(array.shape)


def convert(value: Any, datatype: str) -> Array:
    """Make an array of that datatype, or raise `ValueError` if values would not survive it."""
    kind = DATATYPES[datatype]
    if kind.scalar is str:
        array = np.asarray(value, np.object_)
        if not all(isinstance(item, str | bytes) for item in array.flat):
            raise ValueError("they are not all strings")
        return as_bytes(array)
    array = np.asarray(value)
    if array.dtype == kind.dtype:
        return array
    if array.dtype.kind not in "biuf":
        raise ValueError("they are not all numbers")
    with np.errstate(all="ignore"):
        converted: Array = array.astype(kind.dtype)
    if kind.scalar is not float and not np.array_equal(converted, array):
        raise ValueError(f"they are not all within {datatype}")
    return converted


def feature_to_raw(value: Any, spec: TensorSpec, rows: int) -> tuple[Shape, bytes]:
    try:
        if value is None:
            raise ValueError("there are none")
        array = convert(value, spec.datatype)
        if array.ndim < len(spec.shape):
            array = array.reshape((1,) * (len(spec.shape) - array.ndim) + array.shape)
        elif spec.shape == [ANY] and len(array) not in (1, rows):
            raise ValueError(f"there are {len(array)}, for {rows} rows")
    except ValueError as error:
        raise BadRequest(f"Cannot use the stored features {spec.name!r}: {error}.", 502) from None
    if spec.shape[:1] == [ANY] and len(array) == 1:
        array = array.repeat(rows, axis=0)
    return array.shape, to_raw(array)


def rows_from_json(parts: Sequence[memoryview], shape: Shape, spec: TensorSpec) -> Array | None:
    """Read many tensors of numbers and of one shape as one batch. None if any is unusual."""
    kind = DATATYPES[spec.datatype]
    if kind.scalar is str:
        return None
    lists: Iterable[list[Any]]
    try:
        if len(shape) == 2 and _is_nested(parts[0]):
            tables = list(map(_decoder(kind.scalar, 2).decode, parts))
            if set(map(len, tables)) != {shape[0]}:
                return None
            lists, count = chain.from_iterable(tables), shape[1]
        else:
            lists, count = map(_decoder(kind.scalar, 1).decode, parts), math.prod(shape)
        packed = bytearray().join(starmap(_packer(kind.dtype, count).pack, lists))
    except (msgspec.DecodeError, struct.error, OverflowError):
        return None
    array: Array = np.frombuffer(packed, kind.dtype).reshape(len(parts) * shape[0], *shape[1:])
    # JSON has no infinity, so that is a value too large for the datatype.
    return None if kind.scalar is float and np.count_nonzero(np.isinf(array)) else array


def _is_nested(data: memoryview) -> bool:
    return bytes(data[1:64]).lstrip().startswith(b"[")


@lru_cache(256)
def _packer(dtype: type, count: int) -> struct.Struct:
    """It takes Python's numbers several times as fast as NumPy does."""
    return struct.Struct(f"{count}{np.dtype(dtype).char}")


@lru_cache(256)
def _decoder(scalar: Any, depth: int) -> msgspec.json.Decoder[Any]:
    kind = scalar
    for _ in range(depth):
        kind = GenericAlias(list, kind)
    return msgspec.json.Decoder(kind)
