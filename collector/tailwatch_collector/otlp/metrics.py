"""Metric exports as rows of the metrics table: one for each point, of any type."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from opentelemetry.proto.metrics.v1 import metrics_pb2

from tailwatch_collector.otlp import limits
from tailwatch_collector.otlp.admission import within_sizes
from tailwatch_collector.otlp.attributes import Attributes, json_number, to_json
from tailwatch_collector.otlp.decoded import MAX_NS, Decoded, Rejections
from tailwatch_collector.otlp.signals import points_of
from tailwatch_store.schema import METRICS

COLUMNS = METRICS.columns.remove(0)
TEMPORALITIES = {1: "delta", 2: "cumulative"}
SCALES = range(-10, 21)  # What SDKs use. Past these, bucket bounds overflow or all read the same.

Row = dict[str, Any]


class _BadPoint(Exception):
    pass


def decode_metrics(bodies: Sequence[bytes], attributes: Attributes) -> Decoded:
    rows: list[Row] = []
    rejections = [Rejections() for _ in bodies]
    export_of = []
    for export, body in enumerate(bodies):
        for resource in metrics_pb2.MetricsData.FromString(body).resource_metrics:
            origin = attributes.origin(resource.resource)
            origin["resource"] = to_json(attributes.labels(resource.resource.attributes))
            for scope in resource.scope_metrics:
                for metric in scope.metrics:
                    shared = {**origin, "scope": scope.scope.name, **_describe(metric)}
                    for point in points_of(metric):
                        try:
                            rows.append(shared | _point(metric, point, attributes))
                            export_of.append(export)
                        except _BadPoint as reason:
                            rejections[export][str(reason)] += 1
    table = pa.Table.from_pylist(rows, COLUMNS)
    return within_sizes(Decoded(table, rejections, np.array(export_of, int)))


def _describe(metric: metrics_pb2.Metric) -> Row:
    kind = metric.WhichOneof("data")
    row: Row = {"name": metric.name, "unit": metric.unit, "type": kind}
    if kind in ("sum", "histogram", "exponential_histogram"):
        row["temporality"] = TEMPORALITIES.get(getattr(metric, kind).aggregation_temporality)
    if kind == "sum":
        row["monotonic"] = metric.sum.is_monotonic
    if kind == "summary":
        row["temporality"] = "cumulative"
    return row


def _point(metric: metrics_pb2.Metric, point: Any, attributes: Attributes) -> Row:
    if not metric.name:
        raise _BadPoint("the metric has no name")
    if not point.time_unix_nano:
        raise _BadPoint("the time is missing")
    if max(point.time_unix_nano, point.start_time_unix_nano) > MAX_NS:
        raise _BadPoint("the time is after the year 2262")
    if len(point.attributes) > limits.MAX_ATTRIBUTES:
        raise _BadPoint(limits.TOO_MANY_ATTRIBUTES)
    exemplars = [_exemplar(exemplar, attributes) for exemplar in getattr(point, "exemplars", ())]
    row = {
        "time_ns": point.time_unix_nano,
        "start_ns": point.start_time_unix_nano or None,
        "attributes": to_json(attributes.labels(point.attributes)),
        "exemplars": to_json(exemplars),
    }
    if point.flags & metrics_pb2.DATA_POINT_FLAGS_NO_RECORDED_VALUE_MASK:
        return row
    return row | _MEASURES[type(point)](point)


def _number(point: metrics_pb2.NumberDataPoint) -> Row:
    kind = point.WhichOneof("value")
    if kind is None:
        raise _BadPoint("the point has no value")
    return {"value": _finite(float(getattr(point, kind)))}


def _histogram(point: metrics_pb2.HistogramDataPoint) -> Row:
    bounds, counts = list(point.explicit_bounds), _counts(point.bucket_counts)
    if len(counts) != len(bounds) + 1 and (counts or bounds):
        raise _BadPoint("a histogram needs one more bucket count than bounds")
    if any(map(math.isnan, bounds)) or bounds != sorted(bounds):
        raise _BadPoint("a histogram's bounds must rise")
    return _totals(point) | {"bounds": bounds, "bucket_counts": counts}


def _exponential(point: metrics_pb2.ExponentialHistogramDataPoint) -> Row:
    if point.scale not in SCALES:
        raise _BadPoint("an exponential histogram's scale must be from -10 to 20")
    return _totals(point) | {
        "scale": point.scale,
        "zero_count": _counts([point.zero_count])[0],
        "zero_threshold": _finite(point.zero_threshold),
        "positive_offset": point.positive.offset,
        "positive_counts": _counts(point.positive.bucket_counts),
        "negative_offset": point.negative.offset,
        "negative_counts": _counts(point.negative.bucket_counts),
    }


def _summary(point: metrics_pb2.SummaryDataPoint) -> Row:
    return {
        "count": _counts([point.count])[0],
        "sum": _finite(point.sum),
        "quantiles": [_finite(at.quantile) for at in point.quantile_values],
        "quantile_values": [_finite(at.value) for at in point.quantile_values],
    }


_MEASURES: dict[type, Callable[[Any], Row]] = {
    metrics_pb2.NumberDataPoint: _number,
    metrics_pb2.HistogramDataPoint: _histogram,
    metrics_pb2.ExponentialHistogramDataPoint: _exponential,
    metrics_pb2.SummaryDataPoint: _summary,
}


def _totals(point: Any) -> Row:
    given = filter(point.HasField, ("sum", "min", "max"))
    return {"count": _counts([point.count])[0]} | {
        name: _finite(getattr(point, name)) for name in given
    }


def _exemplar(exemplar: metrics_pb2.Exemplar, attributes: Attributes) -> Row:
    kind = exemplar.WhichOneof("value")
    return {
        "time_ns": exemplar.time_unix_nano,
        "value": json_number(getattr(exemplar, kind)) if kind else None,
        "trace_id": exemplar.trace_id.hex(),
        "span_id": exemplar.span_id.hex(),
        "attributes": attributes.read(exemplar.filtered_attributes),
    }


def _counts(counts: Sequence[int]) -> list[int]:
    if max(counts, default=0) >= 2**63:
        raise _BadPoint("a count is 2^63 or more")
    return list(counts)


def _finite(number: float) -> float | None:
    """One NaN would turn every mean that includes it into NaN; SQL skips a null."""
    return number if math.isfinite(number) else None
