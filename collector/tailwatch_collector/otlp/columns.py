"""Whole columns of OTLP data at once: protobuf to Arrow, and Arrow to hex and JSON text.

ptars decodes protobuf straight into Arrow. It is given OTLP's own schema, except that resources,
scopes and attributes stay undecoded bytes: they repeat, so each distinct one is decoded once.
"""

import binascii
from collections.abc import Callable
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf.descriptor import FileDescriptor
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from opentelemetry.proto.common.v1 import common_pb2
from opentelemetry.proto.trace.v1 import trace_pb2
from ptars import HandlerPool

from tailwatch_collector.otlp import privacy
from tailwatch_collector.otlp.attributes import Attributes, to_json


def _decoder(file: FileDescriptor, root: str, opaque: set[str]) -> Callable[[pa.Array], Any]:
    """A decoder of the message `root` that leaves the message types in `opaque` as bytes."""
    schema = FileDescriptorProto.FromString(file.serialized_pb)
    schema.ClearField("dependency")
    messages = list(schema.message_type)
    for message in messages:
        messages.extend(message.nested_type)
        for field in message.field:
            if field.type_name.rpartition(".")[2] in opaque:
                field.type = FieldDescriptorProto.TYPE_BYTES
                field.ClearField("type_name")
    trimmed = DescriptorPool().AddSerializedFile(schema.SerializeToString())
    handler = HandlerPool([trimmed]).get_for_message(trimmed.message_types_by_name[root])
    return handler.array_to_record_batch  # type: ignore[no-any-return]


# Give these only bytes that protobuf itself has written: ptars panics on some damaged input.
decode_traces = _decoder(
    trace_pb2.DESCRIPTOR, "TracesData", {"Resource", "InstrumentationScope", "KeyValue"}
)
_decode_pairs = _decoder(common_pb2.DESCRIPTOR, "KeyValue", {"ArrayValue", "KeyValueList"})

# Arrow converts a Python value anew in every call, which costs more than a small call itself.
EMPTY, COMMA, QUOTE = pa.scalar(""), pa.scalar(","), pa.scalar('"')


def concat(*parts: pa.Array | pa.Scalar | str) -> pa.Array:
    return pc.binary_join_element_wise(
        *(pa.scalar(part, pa.string()) if isinstance(part, str) else part for part in parts), EMPTY
    )


def map_distinct(values: pa.Array, function: Callable[[Any], Any], kind: pa.DataType) -> pa.Array:
    """Apply a Python function to a column, calling it once for each distinct value."""
    encoded = values.dictionary_encode(null_encoding="encode")
    results = [function(value) for value in encoded.dictionary.to_pylist()]
    return pa.array(results, kind).take(encoded.indices)


def to_hex(values: pa.Array) -> pa.Array:
    _, offsets, data = values.buffers()
    doubled = np.frombuffer(offsets, np.int32)[values.offset :][: len(values) + 1] * 2
    text = binascii.hexlify(data or b"")
    return pa.StringArray.from_buffers(len(values), pa.py_buffer(doubled), pa.py_buffer(text))


def join_lists(lists: pa.Array, items: pa.Array, brackets: str) -> pa.Array:
    """For each list, its `items` (text for each flattened element; null for none) as JSON."""
    owners = pc.list_parent_indices(lists).to_numpy()
    if items.null_count:
        owners, items = owners[to_mask(items.is_valid())], items.drop_null()
    offsets = np.zeros(len(lists) + 1, np.int32)
    np.cumsum(np.bincount(owners, minlength=len(lists)), out=offsets[1:])
    joined = pc.binary_join(pa.ListArray.from_arrays(offsets, items), COMMA)
    return concat(brackets[0], joined, brackets[1])


def to_mask(flags: pa.Array) -> np.ndarray:
    return np.asarray(flags.to_numpy(zero_copy_only=False))


def attribute_objects(lists: pa.Array, attributes: Attributes) -> pa.Array:
    """A JSON object for each list of serialized key-value pairs."""
    encoded = lists.flatten().dictionary_encode()
    if not len(encoded):
        return pa.repeat(pa.scalar("{}", pa.string()), len(lists))
    pairs = _decode_pairs(encoded.dictionary)
    keys = pairs["key"].dictionary_encode()
    names = keys.dictionary.to_pylist()
    labels = [f"{to_json(name)}:" if attributes.keeps(name) else None for name in names]
    urls = np.array([name in privacy.URL_KEYS for name in names])[keys.indices]
    values = _values(encoded.dictionary, pairs["value"], urls, attributes)
    members = concat(pa.array(labels, pa.string()).take(keys.indices), values)

    picks = encoded.indices.to_numpy()
    slots = pc.list_parent_indices(lists).to_numpy() * len(names) + keys.indices.to_numpy()[picks]
    order = np.argsort(slots, kind="stable")
    overridden = np.zeros(len(picks), bool)
    overridden[order[:-1]] = np.diff(slots[order]) == 0
    return join_lists(lists, members.take(pa.array(picks, mask=overridden)), "{}")


def _values(raw: pa.Array, values: pa.Array, urls: np.ndarray, attributes: Attributes) -> pa.Array:
    """Values as JSON. Arrow writes the plain ones, and `attributes` all that may need changes."""
    fields = dict(zip(values.type.names, values.flatten(), strict=True))
    strings, doubles = fields["string_value"], fields["double_value"]
    awkward = pc.or_(pc.match_substring_regex(strings, r'["\\\x00-\x1f?@]'), pa.array(urls))
    texts = pc.coalesce(
        concat(QUOTE, pc.if_else(awkward, pa.scalar(None, pa.string()), strings), QUOTE),
        fields["int_value"].cast(pa.string()),
        fields["bool_value"].cast(pa.string()),
    )
    numbers = doubles.to_numpy(zero_copy_only=False)
    if (finite := np.isfinite(numbers)).any():
        # Arrow would print 25.0 as 25, which reads back as an integer.
        printed = orjson.dumps(numbers[finite], option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]
        split = pc.split_pattern(pa.array([printed], pa.string()), ",").flatten()
        texts = pc.replace_with_mask(texts, pa.array(finite), split)
    if texts.null_count:
        rest = map(common_pb2.KeyValue.FromString, raw.filter(texts.is_null()).to_pylist())
        written = [to_json(attributes.value(pair.key, pair.value)) for pair in rest]
        texts = pc.replace_with_mask(texts, texts.is_null(), pa.array(written, pa.string()))
    return texts
