"""Services and their telemetry."""

from datetime import datetime
from urllib.parse import quote

from tailwatch import api
from tailwatch.client.connection import Connection, T
from tailwatch.explore import Heatmap, Trace


class Services(Connection):
    def services(self) -> list[api.Service]:
        """The most troubled first."""
        return self._call(list[api.Service], "/services")

    def latency(
        self,
        service: str,
        start: datetime | None = None,
        end: datetime | None = None,
        environment: str | None = None,
    ) -> api.LatencySeries:
        """Percentiles over time; by default, over the last 15 minutes."""
        return self._over_time(api.LatencySeries, "/latency", service, start, end, environment)

    def resources(
        self,
        service: str,
        start: datetime | None = None,
        end: datetime | None = None,
        environment: str | None = None,
    ) -> list[api.MetricSeries]:
        """CPU, memory, run-queue and GPU readings of the service's replicas and hosts."""
        return self._over_time(
            list[api.MetricSeries], "/resources", service, start, end, environment
        )

    def heatmap(
        self,
        service: str,
        start: datetime | None = None,
        end: datetime | None = None,
        environment: str | None = None,
    ) -> Heatmap:
        """Requests by time and duration."""
        return self._over_time(Heatmap, "/heatmap", service, start, end, environment)

    def trace(self, trace_id: str) -> Trace:
        return self._call(Trace, f"/traces/{quote(trace_id, safe='')}")

    def _over_time(self, result: type[T], path: str, *window: object) -> T:
        names = "service", "start", "end", "environment"
        return self._call(result, path, **dict(zip(names, window, strict=True)))
