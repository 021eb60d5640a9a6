"""Writes scraped series as OTLP."""

import math
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any

from opentelemetry.proto.metrics.v1.metrics_pb2 import (
    AGGREGATION_TEMPORALITY_CUMULATIVE,
    MetricsData,
    ScopeMetrics,
)

from tailwatch.scraping import SCOPE
from tailwatch_collector.prometheus.exposition import Series

Pairs = Iterable[tuple[str, str]]


class Export:
    """Exports that are joined end to end are one export."""

    def __init__(self, resource: Mapping[str, str], time_ns: int) -> None:
        self._data = MetricsData()
        self._resource, self._time_ns = resource, time_ns
        self._scopes: dict[str | None, ScopeMetrics] = {}

    def to_bytes(self) -> bytes:
        return bytes(self._data.SerializeToString())

    def gauge(
        self, name: str, value: float, unit: str = "", labels: Pairs = (), pod: str | None = None
    ) -> None:
        metric = self._scope(pod).metrics.add(name=name, unit=unit)
        self._point(metric.gauge, labels).as_double = value

    def counter(self, name: str, value: float, start_ns: int, labels: Pairs = ()) -> None:
        data = self._scope().metrics.add(name=name).sum
        data.is_monotonic, data.aggregation_temporality = True, AGGREGATION_TEMPORALITY_CUMULATIVE
        self._point(data, labels, start_ns).as_double = value

    def add(self, series: Series, values: list[float], start_ns: int) -> bool:
        """False if its numbers contradict each other. A value that is not finite is left out."""
        if series.type == "histogram":
            return self._histogram(series, values, start_ns)
        if series.type == "summary":
            return self._summary(series, values, start_ns)
        if series.value is None or not math.isfinite(value := values[series.value]):
            return True
        if series.type == "counter":
            self.counter(series.name, value, start_ns, series.labels.items())
        else:
            self.gauge(series.name, value, labels=series.labels.items())
        return True

    def _histogram(self, series: Series, values: list[float], start_ns: int) -> bool:
        bounds = [bound for bound in series.parts if math.isfinite(bound)]
        total = series.parts.get(math.inf, series.count)
        if total is None:
            return False
        running = [0, *(values[series.parts[bound]] for bound in bounds), values[total]]
        if not all(low <= high < 2**63 for low, high in pairwise(running)):
            return False
        data = self._scope().metrics.add(name=series.name).histogram
        data.aggregation_temporality = AGGREGATION_TEMPORALITY_CUMULATIVE
        point = self._point(data, series.labels.items(), start_ns)
        point.count = int(running[-1])
        point.explicit_bounds.extend(bounds)
        point.bucket_counts.extend([int(high) - int(low) for low, high in pairwise(running)])
        if series.sum is not None:
            point.sum = values[series.sum]
        return True

    def _summary(self, series: Series, values: list[float], start_ns: int) -> bool:
        count = 0 if series.count is None else values[series.count]
        if not 0 <= count < 2**63:
            return False
        data = self._scope().metrics.add(name=series.name).summary
        point = self._point(data, series.labels.items(), start_ns)
        point.count, point.sum = int(count), math.nan if series.sum is None else values[series.sum]
        for quantile, position in series.parts.items():
            point.quantile_values.add(quantile=quantile, value=values[position])
        return True

    def _point(self, data: Any, labels: Pairs, start_ns: int = 0) -> Any:
        point = data.data_points.add(time_unix_nano=self._time_ns, start_time_unix_nano=start_ns)
        _fill(point.attributes, labels)
        return point

    def _scope(self, pod: str | None = None) -> ScopeMetrics:
        """`pod` replaces the exporter's own, for a GPU that the exporter says is another's."""
        if pod not in self._scopes:
            resource = self._data.resource_metrics.add()
            owner = {"k8s.pod.name": pod} if pod else {}
            _fill(resource.resource.attributes, {**self._resource, **owner}.items())
            self._scopes[pod] = resource.scope_metrics.add(scope={"name": SCOPE})
        return self._scopes[pod]


def _fill(attributes: Any, pairs: Pairs) -> None:
    for key, value in pairs:
        attributes.add(key=key).value.string_value = value
