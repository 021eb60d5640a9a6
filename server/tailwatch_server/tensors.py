"""Tensors between JSON and NumPy."""

import math
from types import GenericAlias
from typing import Any

import msgspec
import numpy as np
import orjson
from numpy.typing import NDArray

from tailwatch_server.protocol import BadRequest, TensorSpec

Array = NDArray[Any]

# The protocol's datatype: ONNX's name for it, NumPy's type, and the type of a JSON value.
DATATYPES: dict[str, tuple[str, type, Any]] = {
    "BOOL": ("bool", np.bool_, bool),
    "UINT8": ("uint8", np.uint8, int),
    "UINT16": ("uint16", np.uint16, int),
    "UINT32": ("uint32", np.uint32, int),
    "UINT64": ("uint64", np.uint64, int),
    "INT8": ("int8", np.int8, int),
    "INT16": ("int16", np.int16, int),
    "INT32": ("int32", np.int32, int),
    "INT64": ("int64", np.int64, int),
    "FP16": ("float16", np.float16, float),
    "FP32": ("float", np.float32, float),
    "FP64": ("double", np.float64, float),
    "BYTES": ("string", np.object_, str),
}

_decoders: dict[tuple[Any, int], msgspec.json.Decoder[Any]] = {}


def from_json(data: memoryview, shape: list[int], spec: TensorSpec) -> Array:
    """Read row-major data that is flat, or nested as its shape is."""
    _, dtype, scalar = DATATYPES[spec.datatype]
    try:
        try:
            values = _decoder(scalar, 1).decode(data)
        except msgspec.ValidationError:
            if len(shape) == 1 or not bytes(data[1:64]).lstrip().startswith(b"["):
                raise
            values = _decoder(scalar, len(shape)).decode(data)
        array: Array = np.array(values, dtype)
    except (msgspec.DecodeError, ValueError, OverflowError) as error:
        raise BadRequest(f"Input {spec.name!r} has bad {spec.datatype} data: {error}") from None
    if array.size != math.prod(shape) or (array.ndim > 1 and list(array.shape) != shape):
        raise BadRequest(
            f"Input {spec.name!r} has data of the shape {list(array.shape)}, which does not "
            f"fill the shape {shape}."
        )
    return array.reshape(shape)


def to_json(
    model: str, version: str, id: str | None, outputs: list[tuple[TensorSpec, Array]]
) -> bytes:
    reply: dict[str, Any] = {"model_name": model, "model_version": version}
    if id is not None:
        reply["id"] = id
    reply["outputs"] = [
        {
            "name": spec.name,
            "datatype": spec.datatype,
            "shape": array.shape,
            "data": array.ravel().tolist() if spec.datatype == "BYTES" else array.ravel(),
        }
        for spec, array in outputs
    ]
    return orjson.dumps(reply, option=orjson.OPT_SERIALIZE_NUMPY)


def _decoder(scalar: Any, depth: int) -> msgspec.json.Decoder[Any]:
    if (scalar, depth) not in _decoders:
        kind = scalar
        for _ in range(depth):
            kind = GenericAlias(list, kind)
        _decoders[scalar, depth] = msgspec.json.Decoder(kind)
    return _decoders[scalar, depth]
