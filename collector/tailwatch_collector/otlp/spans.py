"""Trace exports as rows of the spans table."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from opentelemetry.proto.common.v1.common_pb2 import InstrumentationScope
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import Status

from tailwatch.conventions import NS_PER_S
from tailwatch_collector.otlp import limits, privacy
from tailwatch_collector.otlp.admission import within_sizes
from tailwatch_collector.otlp.attributes import ORIGIN, Attributes, to_json
from tailwatch_collector.otlp.columns import (
    attribute_objects,
    concat,
    decode_traces,
    join_lists,
    map_distinct,
    to_hex,
    to_mask,
)
from tailwatch_collector.otlp.decoded import MAX_NS, Decoded, Rejections
from tailwatch_store.schema import REAL, SPANS, TEXT

COLUMNS = SPANS.columns.remove(0)
KINDS = {2: "server", 3: "client", 4: "producer", 5: "consumer"}
MAX_DURATION_DAYS = 30  # Longer is a start in the wrong unit or from an unset clock.
CACHED_RESOURCE_BYTES = 8192

_ORIGIN = pa.struct(dict.fromkeys([*ORIGIN, "resource"], TEXT) | {"weight": REAL})
_CONTENT_EVENTS = pa.array(privacy.CONTENT_EVENTS)
_NO_TEXT = pa.scalar(None, TEXT)
_THRESHOLD = re.compile(r"(?:^|,)\s*ot=(?:[^,]*;)?th:([0-9a-f]{1,14})\s*(?:[;,]|$)")


def decode_spans(
    bodies: Sequence[bytes], attributes: Attributes, sample_rates: Mapping[str, float] | None = None
) -> Decoded:
    exports = decode_traces(pa.array(bodies, pa.binary()))["resource_spans"]
    resources = exports.flatten()
    scopes = resources.field("scope_spans").flatten()
    spans = scopes.field("spans").flatten()
    rejections = [Rejections() for _ in bodies]
    if not len(spans):
        return Decoded(COLUMNS.empty_table(), rejections, np.empty(0, int))
    scope_of = pc.list_parent_indices(scopes.field("spans"))
    resource_of = pc.list_parent_indices(resources.field("scope_spans")).take(scope_of)
    export_of = pc.list_parent_indices(exports).take(resource_of).to_numpy()

    bad = np.zeros(len(spans), bool)
    for reason, faulty in _faults(spans).items():
        for export, count in Counter(export_of[faulty & ~bad].tolist()).items():
            rejections[export][reason] = count
        bad |= faulty
    if bad.all():
        return Decoded(COLUMNS.empty_table(), rejections, np.empty(0, int))
    if bad.any():
        spans, scope_of, resource_of = (of.filter(~bad) for of in (spans, scope_of, resource_of))

    def origin(raw: bytes | None) -> dict[str, object]:
        read = _origin if len(raw or b"") <= CACHED_RESOURCE_BYTES else _origin.__wrapped__
        found = read(attributes, raw or b"")
        return {**found, "weight": 1 / _configured_rate(found, sample_rates or {})}

    origins = map_distinct(resources.field("resource"), origin, _ORIGIN).take(resource_of)
    scope_names = map_distinct(
        scopes.field("scope"), lambda raw: InstrumentationScope.FromString(raw or b"").name, TEXT
    )
    columns = {
        **_own_columns(spans, attributes),
        **{name: origins.field(name) for name in _ORIGIN.names},
        "scope": scope_names.take(scope_of),
        "weight": pc.coalesce(
            map_distinct(spans.field("trace_state"), sampling_weight, REAL),
            _configured_weights(spans, origins),
        ),
    }
    return within_sizes(Decoded(pa.table(columns, schema=COLUMNS), rejections, export_of[~bad]))


def sampling_weight(trace_state: str) -> float | None:
    """2^56 / (2^56 - T), where `ot=th:T` is the sampler's rejection threshold, if it is there."""
    found = _THRESHOLD.search(trace_state)
    return 2**56 / (2**56 - int(found[1].ljust(14, "0"), 16)) if found else None


@lru_cache(maxsize=2048)
def _origin(attributes: Attributes, resource: bytes) -> Mapping[str, str]:
    """A sender describes itself anew in every export."""
    return attributes.origin(Resource.FromString(resource))


def _configured_rate(origin: Mapping[str, str], rates: Mapping[str, float]) -> float:
    return rates.get(f"{origin['namespace']}/{origin['service']}", rates.get(origin["service"], 1))


def _configured_weights(spans: pa.StructArray, origins: pa.StructArray) -> pa.Array:
    """A service's rate holds for the traces that it began. In the others, its caller decided."""
    weights = origins.field("weight")
    if (weights.to_numpy() == 1).all():
        return weights
    service = (origins.field(name) for name in ("namespace", "service"))
    traces = pc.binary_join_element_wise(to_hex(spans.field("trace_id")), *service, "/")
    begun = traces.filter(_is_not_id(spans.field("parent_span_id"), 8))
    return pc.if_else(pc.is_in(traces, begun), weights, 1.0)


def _faults(spans: pa.StructArray) -> dict[str, np.ndarray]:
    """The spans that cannot be stored, by the reason. A span counts under its first."""
    start_ns = spans.field("start_time_unix_nano").to_numpy()
    end_ns = spans.field("end_time_unix_nano").to_numpy()
    parent_bytes = pc.binary_length(spans.field("parent_span_id")).to_numpy()
    return {
        "the trace id must be 16 bytes (32 hex digits in JSON), not all zero": _is_not_id(
            spans.field("trace_id"), 16
        ),
        "the span id must be 8 bytes (16 hex digits in JSON), not all zero": _is_not_id(
            spans.field("span_id"), 8
        ),
        "the parent span id must be empty or 8 bytes": (parent_bytes != 0) & (parent_bytes != 8),
        "the start or end time is missing": (start_ns == 0) | (end_ns == 0),
        "the end is before the start": end_ns < start_ns,
        "the end is after the year 2262": end_ns > MAX_NS,
        f"the span is longer than {MAX_DURATION_DAYS} days": (
            end_ns - start_ns > MAX_DURATION_DAYS * 86_400 * NS_PER_S
        ),
        limits.TOO_MANY_ATTRIBUTES: _count(spans, "attributes") > limits.MAX_ATTRIBUTES,
        limits.TOO_MANY_EVENTS: _count(spans, "events") > limits.MAX_EVENTS,
        limits.TOO_MANY_LINKS: _count(spans, "links") > limits.MAX_LINKS,
    }


def _count(spans: pa.StructArray, field: str) -> np.ndarray:
    return np.asarray(np.diff(spans.field(field).offsets.to_numpy()))


def _is_not_id(ids: pa.Array, size_bytes: int) -> np.ndarray:
    zero = to_mask(pc.equal(ids, pa.scalar(bytes(size_bytes), pa.binary())))
    return np.asarray(zero | (pc.binary_length(ids).to_numpy() != size_bytes))


def _own_columns(spans: pa.StructArray, attributes: Attributes) -> dict[str, pa.Array]:
    parents = spans.field("parent_span_id")
    status = dict(
        zip(spans.field("status").type.names, spans.field("status").flatten(), strict=True)
    )
    describe = str if attributes.keep_sensitive else privacy.public_status
    return {
        "trace_id": to_hex(spans.field("trace_id")),
        "span_id": to_hex(spans.field("span_id")),
        "parent_span_id": pc.if_else(pa.array(_is_not_id(parents, 8)), _NO_TEXT, to_hex(parents)),
        "name": _names(spans.field("name"), attributes),
        "kind": map_distinct(spans.field("kind"), lambda kind: KINDS.get(kind, "internal"), TEXT),
        "start_ns": spans.field("start_time_unix_nano").view(pa.int64()),
        "end_ns": spans.field("end_time_unix_nano").view(pa.int64()),
        "failed": map_distinct(
            status["code"], lambda code: code == Status.STATUS_CODE_ERROR, pa.bool_()
        ),
        "attributes": attribute_objects(spans.field("attributes"), attributes),
        "status_message": map_distinct(status["message"], lambda text: describe(text or ""), TEXT),
        "events": _events(spans.field("events"), attributes),
        "links": _links(spans.field("links"), attributes),
    }


def _names(names: pa.Array, attributes: Attributes) -> pa.Array:
    text = bytes(names.buffers()[2] or b"")  # Few hold a URL, and this finds out at no cost.
    if attributes.keep_sensitive or not any(mark in text for mark in b"?#@"):
        return names
    return map_distinct(names, privacy.public_name, TEXT)


def _events(lists: pa.Array, attributes: Attributes) -> pa.Array:
    events = lists.flatten()
    if not len(events):
        return _empty_lists(len(lists))
    names = events.field("name")
    objects = concat(
        '{"name":',
        map_distinct(_names(names, attributes), to_json, TEXT),
        ',"time_ns":',
        events.field("time_unix_nano").cast(TEXT),
        ',"attributes":',
        attribute_objects(events.field("attributes"), attributes),
        "}",
    )
    if not attributes.keep_sensitive:
        objects = pc.if_else(pc.is_in(names, _CONTENT_EVENTS), _NO_TEXT, objects)
    return join_lists(lists, objects, "[]")


def _links(lists: pa.Array, attributes: Attributes) -> pa.Array:
    links = lists.flatten()
    if not len(links):
        return _empty_lists(len(lists))
    objects = concat(
        '{"trace_id":"',
        to_hex(links.field("trace_id")),
        '","span_id":"',
        to_hex(links.field("span_id")),
        '","attributes":',
        attribute_objects(links.field("attributes"), attributes),
        "}",
    )
    return join_lists(lists, objects, "[]")


def _empty_lists(count: int) -> pa.Array:
    return pa.repeat(pa.scalar("[]", TEXT), count)
