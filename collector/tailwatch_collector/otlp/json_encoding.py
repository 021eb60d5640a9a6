"""OTLP/JSON to protobuf, so that everything after it handles one encoding.

protobuf's own `json_format` cannot be used: OTLP writes ids in hex, and it reads them as base64
without complaint.
"""

import base64
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import orjson
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import EncodeError, Message

from tailwatch_collector.otlp.errors import Malformed
from tailwatch_collector.otlp.json_traces import UNUSUAL, traces_to_protobuf
from tailwatch_collector.otlp.swelling import check_json

ID_FIELDS = {"trace_id", "span_id", "parent_span_id"}
NOT_AN_ID = b"?"  # Has the wrong length, so only the span that holds it is rejected.
# Escapes that are in order, and else half of a surrogate pair.
_ESCAPES = re.compile(r"(\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w)|\\ud[89a-f]\w\w", re.IGNORECASE)

Convert = Callable[[Any], Any]
_converters: dict[str, Convert] = {}


class _BadField(Exception):
    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.path: list[str] = []


def json_to_protobuf(body: bytes, kind: type[Message]) -> bytes:
    check_json(body)
    if "resource_spans" in kind.DESCRIPTOR.fields_by_name:
        with suppress(Malformed, *UNUSUAL):
            return traces_to_protobuf(body, convert_any)
    return convert_any(body or b"{}", kind)


def convert_any(body: bytes, kind: type[Message]) -> bytes:
    try:
        fields = _message(kind.DESCRIPTOR)(_load(body))
        return bytes(kind(**fields).SerializeToString())
    except _BadField as bad:
        where = ".".join(reversed(bad.path))[-200:]
        raise Malformed(f"The body is not OTLP/JSON: {where}: {bad.problem[:200]}.") from None
    except (RecursionError, EncodeError):
        raise Malformed("The body is not OTLP/JSON: it is nested too deeply.") from None
    except (ValueError, TypeError, OverflowError) as error:
        raise Malformed(f"The body is not OTLP/JSON: {str(error)[:200]}.") from None


def _load(body: bytes) -> Any:
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError:
        # An SDK that shortens a value may cut a character in two. That must not cost the batch.
        text = body.decode("utf-8-sig", errors="replace")
        return orjson.loads(_ESCAPES.sub(lambda found: found[1] or "\ufffd", text))


def _message(descriptor: Descriptor) -> Convert:
    """A function from a JSON object to the keyword arguments of that message's constructor."""
    if descriptor.full_name in _converters:
        return _converters[descriptor.full_name]
    fields: dict[str, tuple[str, Convert]] = {}

    def convert(value: Any) -> dict[str, Any]:
        if type(value) is not dict:
            raise TypeError("expected an object")
        converted = {}
        for key, item in value.items():
            if item is not None and (field := fields.get(key)):
                try:
                    converted[field[0]] = field[1](item)
                except (ValueError, TypeError, _BadField) as error:
                    bad = error if isinstance(error, _BadField) else _BadField(str(error))
                    bad.path.append(key)
                    raise bad from None
        if "int_value" in converted and not -(2**63) <= converted["int_value"] < 2**63:
            # JavaScript has one type of number, and its SDK calls any whole one an integer.
            converted["double_value"] = float(converted.pop("int_value"))
        return converted

    _converters[descriptor.full_name] = convert  # Before its fields, since values can nest.
    for field in descriptor.fields:
        one = _single(field)
        entry = (field.name, _repeated(one) if field.is_repeated else one)
        fields[field.json_name] = fields[field.name] = entry
    return convert


def prepare(*kinds: type[Message]) -> None:
    """Build the converters now: two threads must not see one that is half built."""
    for kind in kinds:
        _message(kind.DESCRIPTOR)


def _single(field: FieldDescriptor) -> Convert:
    match field.type:
        case FieldDescriptor.TYPE_MESSAGE:
            return _message(field.message_type)
        case FieldDescriptor.TYPE_STRING:
            return _exactly(str, "a string")
        case FieldDescriptor.TYPE_BOOL:
            return _exactly(bool, "true or false")
        case FieldDescriptor.TYPE_BYTES:
            return _hex if field.name in ID_FIELDS else _base64
        case FieldDescriptor.TYPE_DOUBLE:
            return float
        case FieldDescriptor.TYPE_ENUM:
            names = {value.name: value.number for value in field.enum_type.values}
            return lambda value: names[value] if value in names else _integer(value)
    return _integer


def _repeated(one: Convert) -> Convert:
    is_list = _exactly(list, "an array")
    return lambda values: [one(value) for value in is_list(values)]


def _exactly(kind: type, description: str) -> Convert:
    def check(value: Any) -> Any:
        if type(value) is not kind:
            raise TypeError(f"expected {description}")
        return value

    return check


def _integer(value: Any) -> int:
    if type(value) is bool or (type(value) is float and not value.is_integer()):
        raise TypeError("expected an integer")
    return int(value)


def _hex(text: str) -> bytes:
    try:
        return bytes.fromhex(text)
    except ValueError:
        return NOT_AN_ID


def _base64(text: str) -> bytes:
    return base64.urlsafe_b64decode(text + "==")  # Takes both alphabets, with or without padding.
