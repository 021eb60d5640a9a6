"""The three OTLP signals, and the checks that an export passes before it is queued."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from google.protobuf.message import DecodeError, Message
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as metrics
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as traces

from tailwatch_collector.otlp.decoded import Rejections
from tailwatch_collector.otlp.errors import Malformed
from tailwatch_collector.otlp.swelling import check_protobuf

ROW_BYTES = 128  # What a row takes in memory even if it is sent empty.


@dataclass(frozen=True)
class Signal:
    name: str
    grpc_service: str
    request: type[Message]
    response: type[Message]
    rejected_field: str
    # For each run of items: how many there are, and the bytes that each of their rows repeats.
    runs: Callable[[Any], Iterator[tuple[int, int]]]
    table: str | None  # None if the signal is not kept.

    @property
    def http_path(self) -> str:
        return f"/v1/{self.name}"

    def reply(self, rejections: Rejections) -> Message:
        if not rejections:
            return self.response()
        reasons = "; ".join(f"{count} rejected: {why}" for why, count in rejections.items())
        partial = {self.rejected_field: rejections.total(), "error_message": f"{reasons}."}
        return self.response(partial_success=partial)


@dataclass(frozen=True)
class Export:
    signal: Signal
    body: bytes  # Protobuf, as protobuf itself writes it.
    items: int
    size_bytes: int  # An estimate of its rows in memory.


def parse_export(signal: Signal, body: bytes) -> Export:
    check_protobuf(body, signal.request.DESCRIPTOR)
    try:
        request = signal.request.FromString(body)
    except DecodeError:
        raise Malformed(
            f"The body is not a protobuf {signal.request.DESCRIPTOR.name}: it is damaged, of "
            "another signal, nested too deeply, or holds text that is not UTF-8."
        ) from None
    # Written anew, it is safe for ptars.
    request.DiscardUnknownFields()
    body = request.SerializeToString()
    runs = list(signal.runs(request))
    return Export(
        signal,
        body,
        sum(count for count, _ in runs),
        len(body) + sum(count * (ROW_BYTES + shared_bytes) for count, shared_bytes in runs),
    )


def points_of(metric: Any) -> Sequence[Any]:
    kind = metric.WhichOneof("data")
    return getattr(metric, kind).data_points if kind else ()


def _span_runs(request: traces.ExportTraceServiceRequest) -> Iterator[tuple[int, int]]:
    for resource in request.resource_spans:
        resource_bytes = resource.resource.ByteSize()
        for scope in resource.scope_spans:
            yield len(scope.spans), resource_bytes + len(scope.scope.name)


def _point_runs(request: metrics.ExportMetricsServiceRequest) -> Iterator[tuple[int, int]]:
    for resource in request.resource_metrics:
        resource_bytes = resource.resource.ByteSize()
        for scope in resource.scope_metrics:
            for metric in scope.metrics:
                names_bytes = len(scope.scope.name) + len(metric.name) + len(metric.unit)
                yield len(points_of(metric)), resource_bytes + names_bytes


def _log_runs(request: logs.ExportLogsServiceRequest) -> Iterator[tuple[int, int]]:
    for resource in request.resource_logs:
        for scope in resource.scope_logs:
            yield len(scope.log_records), 0


TRACES = Signal(
    "traces",
    "opentelemetry.proto.collector.trace.v1.TraceService",
    traces.ExportTraceServiceRequest,
    traces.ExportTraceServiceResponse,
    "rejected_spans",
    _span_runs,
    "spans",
)
METRICS = Signal(
    "metrics",
    "opentelemetry.proto.collector.metrics.v1.MetricsService",
    metrics.ExportMetricsServiceRequest,
    metrics.ExportMetricsServiceResponse,
    "rejected_data_points",
    _point_runs,
    "metrics",
)
LOGS = Signal(
    "logs",
    "opentelemetry.proto.collector.logs.v1.LogsService",
    logs.ExportLogsServiceRequest,
    logs.ExportLogsServiceResponse,
    "rejected_log_records",
    _log_runs,
    None,
)
SIGNALS = (TRACES, METRICS, LOGS)
