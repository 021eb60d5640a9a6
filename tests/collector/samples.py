"""Exports that several tests share."""

from opentelemetry.proto.metrics.v1.metrics_pb2 import Metric

from tests.support import otlp

WHEN = {"start_time_unix_nano": 1_700_000_000 * 10**9, "time_unix_nano": 1_700_000_010 * 10**9}


def every_metric_type(**origin):
    def one(name, kind, point, **fields):
        return Metric(name=name, **{kind: {"data_points": [WHEN | point], **fields}})

    totals = {"count": 6, "sum": 6.5}
    exemplar = {"as_double": 1.5, "trace_id": b"\xab" * 16, "span_id": b"\xcd" * 8}
    buckets = {"explicit_bounds": [1], "bucket_counts": [2, 4], "exemplars": [exemplar], "max": 2}
    exponential = {"scale": 2, "zero_count": 1, "positive": {"offset": -1, "bucket_counts": [2, 3]}}
    quantiles = {"quantile_values": [{"quantile": 0.99, "value": 1.4}]}
    return otlp.metrics(
        one("depth", "gauge", {"as_int": 0, "attributes": otlp.pairs({"queue": "high"})}),
        one("served", "sum", {"as_double": 60}, aggregation_temporality=1, is_monotonic=True),
        one("latency", "histogram", totals | buckets, aggregation_temporality=2),
        one("fine", "exponential_histogram", totals | exponential, aggregation_temporality=1),
        one("old", "summary", totals | quantiles),
        **origin,
    )
