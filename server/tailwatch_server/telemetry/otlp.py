"""Records and readings as OTLP messages."""

import random
import re
from collections.abc import Iterator, Mapping

from opentelemetry.proto.common.v1.common_pb2 import AnyValue, InstrumentationScope, KeyValue
from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import ScopeSpans, Span, Status, TracesData

from tailwatch.conventions import Attribute, Metric, Stage
from tailwatch_server.telemetry.records import Identity, Record, Report

SCOPE = InstrumentationScope(name="tailwatch.serve")
TRACEPARENT = re.compile(
    rb"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-[0-9a-f]{2}"
)
RANDOMNESS = 1 << 56  # A trace is sampled when the last 56 bits of its id reach the threshold.


def encode_traces(identity: Identity, report: Report, unix_offset_ns: int) -> bytes:
    """`TracesData` is the same on the wire as an export request."""
    traces = TracesData()
    scopes: dict[int | None, ScopeSpans] = {}
    route = f"/v2/models/{identity.model}/infer"
    common = _attributes(
        {
            Attribute.MODEL: identity.model,
            Attribute.MODEL_VERSION: report.model_version,
            Attribute.ROUTE: route,
            "http.request.method": "POST",
        }
    )
    threshold = round((1 - report.kept_ratio) * RANDOMNESS)
    trace_state = "ot=th:" + (f"{threshold:014x}".rstrip("0") or "0")
    for record in report.records:
        replica = record.batch.replica if record.batch else None
        if replica not in scopes:
            group = traces.resource_spans.add(resource=_resource(identity, replica))
            scopes[replica] = group.scope_spans.add(scope=SCOPE)
        spans = scopes[replica].spans
        trace_id, parent_id = _context(record.traceparent, threshold)
        request = spans.add(
            trace_id=trace_id,
            span_id=random.randbytes(8),
            parent_span_id=parent_id,
            trace_state=trace_state,
            name=f"POST {route}",
            kind=Span.SPAN_KIND_SERVER,
            start_time_unix_nano=record.began_ns + unix_offset_ns,
            end_time_unix_nano=record.ended_ns + unix_offset_ns,
            attributes=common,
        )
        own: dict[str, str | int | None] = {
            Attribute.STATUS_CODE: record.status,
            Attribute.QUEUE_DEPTH: record.queue_depth,
            Attribute.ROUTING: record.routing,
            Attribute.BATCH_SIZE: record.batch.rows if record.batch else None,
            "error.type": record.failure,
        }
        request.attributes.extend(_attributes(own))
        if record.failure:
            request.status.code = Status.STATUS_CODE_ERROR
        start_ns = record.began_ns
        for stage, end_ns in _stages(record):
            spans.add(
                trace_id=trace_id,
                span_id=random.randbytes(8),
                parent_span_id=request.span_id,
                trace_state=trace_state,
                name=stage.value,
                kind=Span.SPAN_KIND_INTERNAL,
                start_time_unix_nano=start_ns + unix_offset_ns,
                end_time_unix_nano=end_ns + unix_offset_ns,
            )
            start_ns = end_ns
    return bytes(traces.SerializeToString())


def encode_gauges(
    identity: Identity, readings: Mapping[int, Mapping[Metric, float]], unix_ns: int
) -> bytes:
    metrics = MetricsData()
    for replica, values in readings.items():
        group = metrics.resource_metrics.add(resource=_resource(identity, replica))
        scope = group.scope_metrics.add(scope=SCOPE)
        for name, value in values.items():
            gauge = scope.metrics.add(name=name.value, unit="1").gauge
            gauge.data_points.add(time_unix_nano=unix_ns, as_double=value)
    return bytes(metrics.SerializeToString())


def _stages(record: Record) -> Iterator[tuple[Stage, int]]:
    """Each stage and its end. A stage starts where the last one ended, so no time is lost."""
    if record.received_ns > record.began_ns:
        yield Stage.NETWORK, record.received_ns
    if batch := record.batch:
        # Up to when the replica began, not when it was sent: waiting for a core is queueing.
        yield Stage.QUEUE, batch.started_ns
        yield Stage.PREPROCESS, batch.decoded_ns
        yield Stage.MODEL, batch.computed_ns
        yield Stage.SERIALIZE, record.ended_ns
    else:
        yield Stage.QUEUE if record.failure else Stage.PREPROCESS, record.ended_ns


def _context(traceparent: bytes | None, threshold: int) -> tuple[bytes, bytes]:
    """The trace's id and the parent span's."""
    if traceparent and (match := TRACEPARENT.match(traceparent)):
        return bytes.fromhex(match[1].decode()), bytes.fromhex(match[2].decode())
    return random.randbytes(9) + random.randrange(threshold, RANDOMNESS).to_bytes(7), b""


def _resource(identity: Identity, replica: int | None) -> Resource:
    names = {
        "service.name": identity.model,
        "service.instance.id": identity.instance(replica),
        "host.name": identity.host,
    }
    return Resource(attributes=_attributes(names))


def _attributes(values: Mapping[str, str | int | None]) -> list[KeyValue]:
    return [
        KeyValue(
            key=str(key),
            value=AnyValue(int_value=value)
            if isinstance(value, int)
            else AnyValue(string_value=value),
        )
        for key, value in values.items()
        if value is not None
    ]
