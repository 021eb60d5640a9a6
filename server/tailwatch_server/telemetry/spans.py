"""Sampled requests as spans."""

import random
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache

from opentelemetry.proto.common.v1.common_pb2 import AnyValue, InstrumentationScope, KeyValue
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import ScopeSpans, Span, Status, TracesData

from tailwatch.conventions import NS_PER_MS, Attribute, Stage
from tailwatch_server.telemetry.facts import Record
from tailwatch_server.telemetry.reports import FRONT, Node, Report

SCOPE = InstrumentationScope(name="tailwatch.serve")
TRACEPARENT = re.compile(
    rb"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-[0-9a-f]{2}"
)
RANDOMNESS = 1 << 56  # A trace is sampled when the last 56 bits of its id reach the threshold.
GRPC_METHOD = "inference.GRPCInferenceService/ModelInfer"
INTERNAL = Span.SPAN_KIND_INTERNAL
WAKING_NS = 200_000  # A request that lay unread for longer has queued for a busy front.

Value = str | int | float | bool | bytes


class Traces:
    """One export, as it is built. `TracesData` is the same on the wire as an export request."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._front = node.instance(FRONT)
        self._data = TracesData()
        self._scopes: dict[tuple[str, str], ScopeSpans] = {}

    def encode(self) -> bytes:
        return bytes(self._data.SerializeToString())

    def add_requests(self, report: Report, unix_offset_ns: int) -> Iterator[Record]:
        """Yields each when it has been added."""
        for records, chance in report.sampled:
            threshold = round((1 - chance) * RANDOMNESS)
            state = "ot=th:" + (f"{threshold:014x}".rstrip("0") or "0")
            for record in records:
                self._add_request(report, record, threshold, state, unix_offset_ns)
                yield record

    def add_note(
        self, model: str, name: str, start_ns: int, end_ns: int, values: Mapping[str, Value]
    ) -> None:
        """A span that is no request: it is internal, and its parent is never sent."""
        self._scope(model, self._front).spans.add(
            trace_id=random.randbytes(16),
            span_id=random.randbytes(8),
            parent_span_id=random.randbytes(8),
            trace_state="ot=th:0",
            name=name,
            kind=INTERNAL,
            start_time_unix_nano=start_ns,
            end_time_unix_nano=end_ns,
            attributes=[_attribute(key, value) for key, value in values.items()],
        )

    def _add_request(
        self, report: Report, record: Record, threshold: int, state: str, offset_ns: int
    ) -> None:
        batch = record.batch
        add = self._scope(report.model, batch.instance if batch else self._front).spans.add
        trace_id, parent_id = _context(record.traceparent, threshold)
        span_id, start_ns = random.randbytes(8), record.began_ns
        request = add(
            trace_id=trace_id,
            span_id=span_id,
            parent_span_id=parent_id,
            trace_state=state,
            start_time_unix_nano=start_ns + offset_ns,
            end_time_unix_nano=record.ended_ns + offset_ns,
        )
        request.MergeFromString(_description(report, record))
        for stage, end_ns in _stages(record):
            # A stage starts where the last one ended, so no time is lost or counted twice.
            if (end_ns := min(end_ns, record.ended_ns)) > start_ns:
                add(
                    trace_id=trace_id,
                    span_id=random.randbytes(8),
                    parent_span_id=span_id,
                    trace_state=state,
                    name=stage,
                    kind=INTERNAL,
                    start_time_unix_nano=start_ns + offset_ns,
                    end_time_unix_nano=end_ns + offset_ns,
                )
                start_ns = end_ns

    def _scope(self, model: str, instance: str) -> ScopeSpans:
        if (model, instance) not in self._scopes:
            group = self._data.resource_spans.add(resource=resource(self._node, model, instance))
            self._scopes[model, instance] = group.scope_spans.add(scope=SCOPE)
        return self._scopes[model, instance]


def resource(node: Node, model: str, instance: str) -> Resource:
    names = {"service.name": model, "service.instance.id": instance, "host.name": node.host}
    return Resource(attributes=[_attribute(key, value) for key, value in names.items()])


def _stages(record: Record) -> Iterator[tuple[Stage, int]]:
    """Each stage and its end."""
    yield Stage.NETWORK, record.received_ns
    if record.read_ns - record.received_ns > WAKING_NS:
        yield Stage.QUEUE, record.read_ns
    yield Stage.FEATURES if record.cache else Stage.ROUTING, record.arrived_ns or record.ended_ns
    if batch := record.batch:
        yield Stage.QUEUE, batch.started_ns - batch.network_ns
        yield Stage.NETWORK, batch.started_ns
        yield Stage.PREPROCESS, batch.preprocessed_ns
        yield Stage.MODEL, batch.computed_ns
        yield Stage.POSTPROCESS, batch.postprocessed_ns
        yield Stage.SERIALIZE, record.ended_ns
    else:
        yield Stage.QUEUE, record.ended_ns


def _description(report: Report, record: Record) -> bytes:
    """Part of a span on the wire. Messages that are written one after another merge."""
    values = (
        (Attribute.MODEL_VERSION, record.version or None),
        (Attribute.STATUS_CODE, record.status),
        (Attribute.ROUTING, report.routing),
        (Attribute.QUEUE_DEPTH, record.queue_depth),
        (Attribute.BATCH_SIZE, record.batch.rows if record.batch else None),
        (Attribute.INPUT_BYTES, record.body_bytes),
        (Attribute.INPUT_ROWS, record.rows or None),
        (Attribute.INPUT_VALUES, record.values or None),
        (Attribute.PRIORITY, record.priority),
        (Attribute.DEADLINE_MS, (record.timeout_ns or report.deadline_ns) / NS_PER_MS),
        (Attribute.CACHE_RESULT, record.cache),
        (Attribute.FALLBACK, record.fallback),
        (Attribute.HEDGED, record.hedged or None),
        ("error.type", record.failure),
    )
    head = _head(report.model, record.grpc, bool(record.failure))
    return b"".join([head, *[_encoded(key, value) for key, value in values if value is not None]])


@lru_cache(1024)
def _head(model: str, grpc: bool, failed: bool) -> bytes:
    route = f"/v2/models/{model}/infer"
    values: dict[str, str] = {Attribute.MODEL: model, Attribute.ROUTE: route}
    values |= {"rpc.system.name": "grpc"} if grpc else {"http.request.method": "POST"}
    span = Span(
        name=GRPC_METHOD if grpc else f"POST {route}",
        kind=Span.SPAN_KIND_SERVER,
        attributes=[_attribute(key, value) for key, value in values.items()],
        status=Status(code=Status.STATUS_CODE_ERROR) if failed else None,
    )
    return bytes(span.SerializeToString())


@lru_cache(16_384, typed=True)
def _encoded(key: str, value: Value) -> bytes:
    return bytes(Span(attributes=[_attribute(key, value)]).SerializeToString())


def _attribute(key: str, value: Value) -> KeyValue:
    field = {bool: "bool", int: "int", float: "double", bytes: "bytes"}.get(type(value), "string")
    wrapped = AnyValue()
    setattr(wrapped, f"{field}_value", value)
    return KeyValue(key=key, value=wrapped)


def _context(traceparent: bytes | None, threshold: int) -> tuple[bytes, bytes]:
    """The trace's id and the parent span's."""
    if traceparent and (match := TRACEPARENT.match(traceparent)):
        return bytes.fromhex(match[1].decode()), bytes.fromhex(match[2].decode())
    return random.randbytes(9) + random.randrange(threshold, RANDOMNESS).to_bytes(7), b""
