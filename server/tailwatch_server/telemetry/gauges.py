"""Each replica's gauges: where its time goes, its memory and age, and what waits for it."""

import threading
import time

from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData

from tailwatch.conventions import Metric
from tailwatch_server.telemetry.processes import Process
from tailwatch_server.telemetry.reports import FRONT, Node, Report
from tailwatch_server.telemetry.spans import SCOPE, resource

LOOK_EVERY_S = 0.047  # Not a round number, which periodic work could stay in step with.
UNITS = {
    Metric.REPLICA_WAITING: "{request}",
    Metric.REPLICA_MAJOR_FAULTS: "{fault}/s",
    Metric.REPLICA_MEMORY: "By",
    Metric.REPLICA_AGE: "s",
}


class ReplicaGauges:
    def __init__(self) -> None:
        self.read_ns = 0
        self._processes: dict[int, Process] = {}
        self._looking: threading.Thread | None = None

    def read(self, pids: list[int | None], now_ns: int) -> dict[int, dict[Metric, float]]:
        """Rates since the last reading, by replica. What cannot be read is left out."""
        known = self._processes
        self._processes = {pid: known.get(pid) or Process(pid) for pid in pids if pid}
        self.read_ns = now_ns
        if self._processes and not (self._looking and self._looking.is_alive()):
            self._looking = threading.Thread(target=self._look, name="replica states", daemon=True)
            self._looking.start()
        return {i: self._processes[pid].read(now_ns) for i, pid in enumerate(pids) if pid}

    def encode(self, node: Node, reports: list[Report], now_ns: int, unix_ns: int) -> bytes:
        replicas = [(report.model, replica) for report in reports for replica in report.replicas]
        rates = self.read([replica.pid for _, replica in replicas], now_ns)
        readings = {
            (model, replica.instance): {
                Metric.REPLICA_WAITING: replica.waiting,
                Metric.REPLICA_READY: replica.ready,
                **rates.get(index, {}),
            }
            for index, (model, replica) in enumerate(replicas)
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
                gauge = scope.metrics.add(name=name, unit=UNITS.get(name, "1")).gauge
                gauge.data_points.add(time_unix_nano=unix_ns, as_double=value)
        return bytes(metrics.SerializeToString())

    def _look(self) -> None:
        while True:
            time.sleep(LOOK_EVERY_S)
            if not [process for process in self._processes.values() if process.look()]:
                return
