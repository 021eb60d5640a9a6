"""The fast way from OTLP/JSON traces to protobuf, for exports written as the specification says.

msgspec checks the shape, and each distinct attribute of an export is encoded once. Whatever is
unusual raises `UNUSUAL`, and is left to the general converter, which also words the errors.
"""

import struct
from collections.abc import Callable
from typing import Annotated

import msgspec
from google.protobuf.message import Message
from msgspec import Raw
from opentelemetry.proto.common.v1.common_pb2 import InstrumentationScope, KeyValue
from opentelemetry.proto.resource.v1.resource_pb2 import Resource

UNUSUAL = (msgspec.DecodeError, ValueError, struct.error, RecursionError)

General = Callable[[bytes, type[Message]], bytes]
Count = Annotated[int, msgspec.Meta(ge=0, lt=2**32)]
Enum = Annotated[int, msgspec.Meta(ge=0, lt=128)]
NOTHING = Raw(b"{}")


class _Object(msgspec.Struct, rename="camel", forbid_unknown_fields=True, gc=False):
    pass


class _Scalar(_Object):
    string_value: str | None = None
    int_value: int | str | None = None
    double_value: float | None = None
    bool_value: bool | None = None


class _Pair(_Object):
    key: str
    value: _Scalar


class _Event(_Object):
    time_unix_nano: int | str = 0
    name: str = ""
    attributes: tuple[Raw, ...] = ()
    dropped_attributes_count: Count = 0


class _Link(_Object):
    trace_id: str = ""
    span_id: str = ""
    trace_state: str = ""
    attributes: tuple[Raw, ...] = ()
    dropped_attributes_count: Count = 0
    flags: Count = 0


class _Status(_Object):
    message: str = ""
    code: Enum = 0


class _Span(_Link):
    parent_span_id: str = ""
    name: str = ""
    kind: Enum = 0
    start_time_unix_nano: int | str = 0
    end_time_unix_nano: int | str = 0
    events: tuple[_Event, ...] = ()
    dropped_events_count: Count = 0
    links: tuple[_Link, ...] = ()
    dropped_links_count: Count = 0
    status: _Status | None = None


class _ScopeSpans(_Object):
    scope: Raw = NOTHING
    spans: tuple[_Span, ...] = ()
    schema_url: str = ""


class _ResourceSpans(_Object):
    resource: Raw = NOTHING
    scope_spans: tuple[_ScopeSpans, ...] = ()
    schema_url: str = ""


class _Export(_Object):
    resource_spans: tuple[_ResourceSpans, ...] = ()


_read_export = msgspec.json.Decoder(_Export).decode
_read_pair = msgspec.json.Decoder(_Pair).decode
# Each field is a tag (its number times 8, plus its wire type) and then its value.
_span_head = struct.Struct("<BBBQBQ").pack
_fixed32, _fixed64, _double = (struct.Struct(f"<{code}").pack for code in "IQd")
_SMALL = [bytes([number]) for number in range(128)]


def traces_to_protobuf(body: bytes, general: General) -> bytes:
    pairs = [_Pairs(tag, general).__getitem__ for tag in (b"\x4a", b"\x1a", b"\x22")]
    resources = []
    for resource in _read_export(body).resource_spans:
        parts = [_nested(b"\x0a", resource.resource, Resource, general)]
        for scope in resource.scope_spans:
            named = _nested(b"\x0a", scope.scope, InstrumentationScope, general)
            spans = b"".join([_field(b"\x12", _span(span, *pairs)) for span in scope.spans])
            parts.append(_field(b"\x12", named + spans + _text(b"\x1a", scope.schema_url)))
        resources.append(_field(b"\x0a", b"".join(parts) + _text(b"\x1a", resource.schema_url)))
    return b"".join(resources)


Encode = Callable[[bytes], bytes]


def _span(span: _Span, pair: Encode, event_pair: Encode, link_pair: Encode) -> bytes:
    trace_id, span_id = bytes.fromhex(span.trace_id), bytes.fromhex(span.span_id)
    start_ns, end_ns = int(span.start_time_unix_nano), int(span.end_time_unix_nano)
    parts = [
        _span_head(0x30, span.kind, 0x39, start_ns, 0x41, end_ns),
        _field(b"\x0a", trace_id),
        _field(b"\x12", span_id),
        _field(b"\x22", bytes.fromhex(span.parent_span_id)),
        _field(b"\x2a", span.name.encode()),
        *map(pair, map(bytes, span.attributes)),
    ]
    if span.trace_state:
        parts.append(_text(b"\x1a", span.trace_state))
    if span.flags:
        parts.append(b"\x85\x01" + _fixed32(span.flags))
    if status := span.status:
        described = _text(b"\x12", status.message) + b"\x18" + _SMALL[status.code]
        parts.append(_field(b"\x7a", described))
    if span.dropped_attributes_count or span.dropped_events_count or span.dropped_links_count:
        parts.append(b"\x50" + _varint(span.dropped_attributes_count))
        parts.append(b"\x60" + _varint(span.dropped_events_count))
        parts.append(b"\x70" + _varint(span.dropped_links_count))
    for event in span.events:
        inner = [
            b"\x09" + _fixed64(int(event.time_unix_nano)),
            _text(b"\x12", event.name),
            *map(event_pair, map(bytes, event.attributes)),
            b"\x20" + _varint(event.dropped_attributes_count),
        ]
        parts.append(_field(b"\x5a", b"".join(inner)))
    for link in span.links:
        inner = [
            _field(b"\x0a", bytes.fromhex(link.trace_id)),
            _field(b"\x12", bytes.fromhex(link.span_id)),
            _text(b"\x1a", link.trace_state),
            *map(link_pair, map(bytes, link.attributes)),
            b"\x28" + _varint(link.dropped_attributes_count),
            b"\x35" + _fixed32(link.flags),
        ]
        parts.append(_field(b"\x6a", b"".join(inner)))
    return b"".join(parts)


class _Pairs(dict[bytes, bytes]):
    """From the JSON text of an attribute to its protobuf field."""

    def __init__(self, tag: bytes, general: General) -> None:
        self._tag, self._general = tag, general

    def __missing__(self, text: bytes) -> bytes:
        try:
            pair = _read_pair(text)
            encoded = _field(b"\x0a", pair.key.encode()) + _field(b"\x12", _scalar(pair.value))
        except msgspec.ValidationError:  # An array, a map or bytes.
            encoded = self._general(text, KeyValue)
        field = self[text] = _field(self._tag, encoded)
        return field


def _scalar(value: _Scalar) -> bytes:
    if value.string_value is not None:
        return _field(b"\x0a", value.string_value.encode())
    if value.int_value is not None:
        if not -(2**63) <= (number := int(value.int_value)) < 2**63:
            raise ValueError("out of range")
        return b"\x18" + _varint(number % 2**64)
    if value.double_value is not None:
        return b"\x21" + _double(value.double_value)
    return b"" if value.bool_value is None else b"\x10" + _SMALL[value.bool_value]


def _nested(tag: bytes, text: Raw, kind: type[Message], general: General) -> bytes:
    return b"" if text is NOTHING else _field(tag, general(bytes(text), kind))


def _text(tag: bytes, text: str) -> bytes:
    return _field(tag, text.encode()) if text else b""


def _field(tag: bytes, payload: bytes) -> bytes:
    size = len(payload)
    return tag + (_SMALL[size] if size < 128 else _varint(size)) + payload


def _varint(number: int) -> bytes:
    digits = bytearray()
    while number > 127:
        digits.append(number & 127 | 128)
        number >>= 7
    digits.append(number)
    return bytes(digits)
