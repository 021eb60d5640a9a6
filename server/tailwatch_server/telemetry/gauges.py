"""Each replica's CPU use, its wait for a core, and the requests that wait for it."""

from pathlib import Path

from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData

from tailwatch.conventions import Metric
from tailwatch_server.telemetry.reports import FRONT, Node, Report
from tailwatch_server.telemetry.spans import SCOPE, resource


class ReplicaGauges:
    def __init__(self) -> None:
        self.read_ns = 0
        self._totals: dict[int, tuple[int, int]] = {}

    def read(self, pids: list[int | None], now_ns: int) -> dict[int, dict[Metric, float]]:
        """Rates since the last reading, by replica. One that cannot be read is left out."""
        before, elapsed_ns = self._totals, now_ns - self.read_ns
        self._totals = {pid: totals for pid in pids if pid and (totals := _schedstat(pid))}
        self.read_ns = now_ns
        readings = {}
        for replica, pid in enumerate(pids):
            if pid and pid in before and pid in self._totals:
                ran_ns, waited_ns = self._totals[pid]
                # A thread that ends takes its totals with it.
                readings[replica] = {
                    Metric.REPLICA_CPU: max(0, ran_ns - before[pid][0]) / elapsed_ns,
                    Metric.REPLICA_RUN_QUEUE: max(0, waited_ns - before[pid][1]) / elapsed_ns,
                }
        return readings

    def encode(self, node: Node, reports: list[Report], now_ns: int, unix_ns: int) -> bytes:
        replicas = [(report.model, replica) for report in reports for replica in report.replicas]
        rates = self.read([replica.pid for _, replica in replicas], now_ns)
        readings = {
            (model, replica.instance): {Metric.REPLICA_WAITING: replica.waiting, **rates.get(i, {})}
            for i, (model, replica) in enumerate(replicas)
        }
        for report in reports:
            # What waits for any replica is the front's, so the instances add up to the queue.
            shared = report.waiting - sum(replica.waiting for replica in report.replicas)
            readings[report.model, node.instance(FRONT)] = {Metric.REPLICA_WAITING: shared}
        metrics = MetricsData()
        for (model, instance), values in readings.items():
            group = metrics.resource_metrics.add(resource=resource(node, model, instance))
            scope = group.scope_metrics.add(scope=SCOPE)
            for name, value in values.items():
                unit = "{request}" if name is Metric.REPLICA_WAITING else "1"
                gauge = scope.metrics.add(name=name, unit=unit).gauge
                gauge.data_points.add(time_unix_nano=unix_ns, as_double=value)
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
