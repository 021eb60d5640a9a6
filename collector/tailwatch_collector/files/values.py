"""Protobuf, written a piece at a time. Fields that are joined end to end make a message."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from opentelemetry.proto.common.v1.common_pb2 import KeyValue

from tailwatch_collector.otlp.columns import map_distinct

MAX_DEPTH = 16
NOTHING = pa.scalar(b"", pa.binary())


def key_values(attributes: Mapping[str, Any], number: int) -> bytes:
    """JSON values as the repeated KeyValue field with that number."""
    return b"".join(
        [
            (_pair.__wrapped__ if type(value) in (list, dict) else _pair)(number, key, value)
            for key, value in attributes.items()
        ]
    )


@lru_cache(maxsize=8192, typed=True)
def _pair(number: int, key: str, value: Any) -> bytes:
    pair = KeyValue(key=key, value=_any_value(value, 0)).SerializeToString()
    return _opening(number, len(pair)) + bytes(pair)


def _any_value(value: Any, depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
    match value:
        case None:
            return {}
        case bool():
            return {"bool_value": value}
        case int() if -(2**63) <= value < 2**63:
            return {"int_value": value}
        case float():
            return {"double_value": value}
        case list():
            return {"array_value": {"values": [_any_value(item, depth + 1) for item in value]}}
        case dict():
            pairs = [{"key": k, "value": _any_value(v, depth + 1)} for k, v in value.items()]
            return {"kvlist_value": {"values": pairs}}
    return {"string_value": str(value)}


def _opening(number: int, size_bytes: int) -> bytes:
    opening = bytearray([number << 3 | 2])
    while size_bytes > 0x7F:
        opening.append(size_bytes & 0x7F | 0x80)
        size_bytes >>= 7
    return bytes([*opening, size_bytes])


def joined(*parts: pa.Array | pa.Scalar) -> pa.Array:
    """A part that is null adds nothing."""
    return pc.binary_join_element_wise(*parts, NOTHING, null_handling="replace")


def side_by_side(columns: Sequence[pa.Array]) -> pa.Array:
    """Bytes that are equal for two rows only if they are in every column."""
    return pc.binary_join_element_wise(*columns, pa.scalar(b"\0\xff"), null_handling="replace")


def sized(number: int, payloads: pa.Array) -> pa.Array:
    """A column of strings, bytes or messages as the field with that number, which is below 16."""
    payloads = payloads.cast(pa.binary())
    openings = map_distinct(
        pc.binary_length(payloads),
        lambda size: b"" if size is None else _opening(number, size),
        pa.binary(),
    )
    return joined(openings, payloads)


def fixed64(number: int, values: np.ndarray) -> pa.Array:
    return joined(pa.scalar(bytes([number << 3 | 1])), as_binary(values.astype("<u8")))


def as_binary(rows: np.ndarray) -> pa.Array:
    """Each row of an array as its bytes."""
    kind = pa.binary(rows.nbytes // len(rows))
    data = pa.py_buffer(np.ascontiguousarray(rows))
    return pa.Array.from_buffers(kind, len(rows), [None, data]).cast(pa.binary())
