"""Gauges: each replica's CPU use, its wait for a core, and the requests that wait for it."""

from collections.abc import Iterable
from pathlib import Path

from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData

from tailwatch.conventions import Metric
from tailwatch_server.telemetry.reports import FRONT, Node, Report
from tailwatch_server.telemetry.spans import SCOPE, resource

RATES = (Metric.REPLICA_CPU, Metric.REPLICA_RUN_QUEUE)


class Gauges:
    def __init__(self, node: Node) -> None:
        self.read_ns = 0
        self._node = node
        self._totals: dict[int, tuple[int, int]] = {}

    def encode(self, reports: Iterable[Report], now_ns: int, unix_ns: int) -> bytes:
        """Rates are since the last reading. One that cannot be taken is left out."""
        before, elapsed_ns = self._totals, now_ns - self.read_ns
        self._totals, self.read_ns = {}, now_ns
        metrics = MetricsData()
        for report in reports:
            # What waits for any replica is the front's, so the instances add up to the queue.
            shared = report.waiting - sum(replica.waiting for replica in report.replicas)
            readings = {self._node.instance(FRONT): {Metric.REPLICA_WAITING: float(shared)}}
            for replica in report.replicas:
                values = readings[replica.instance] = {Metric.REPLICA_WAITING: replica.waiting}
                if (pid := replica.pid) and (totals := _schedstat(pid)):
                    self._totals[pid] = totals
                    # A thread that ends takes its totals with it.
                    for name, now, then in zip(RATES, totals, before.get(pid, ()), strict=False):
                        values[name] = max(0, now - then) / elapsed_ns
            for instance, values in readings.items():
                origin = resource(self._node, report.model, instance)
                scope = metrics.resource_metrics.add(resource=origin).scope_metrics.add(scope=SCOPE)
                for name, value in values.items():
                    gauge = scope.metrics.add(name=name, unit="1" if name in RATES else "{request}")
                    gauge.gauge.data_points.add(time_unix_nano=unix_ns, as_double=value)
        return bytes(metrics.SerializeToString())


def _schedstat(pid: int) -> tuple[int, int] | None:
    """Nanoseconds run and waited, over all threads."""
    try:
        rows = [file.read_text().split() for file in Path(f"/proc/{pid}/task").glob("*/schedstat")]
    except OSError:
        return None
    ran_ns = sum(int(row[0]) for row in rows)
    # No files, or the zeros of a kernel that does not keep these figures.
    return (ran_ns, sum(int(row[1]) for row in rows)) if ran_ns else None
