"""Reads the probes on a timer, and sends their readings as OTLP like any other sender."""

import socket
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData, ScopeMetrics

from tailwatch.errors import UserError
from tailwatch_collector.agent.gpu import Gpus
from tailwatch_collector.agent.host import CpuAndMemory, RunQueue
from tailwatch_collector.agent.reading import Reading

SERVICE = "tailwatch-agent"
SAMPLE_EVERY_S = 2.0
SAMPLES_PER_EXPORT = 2  # Storing an export costs far more than taking a sample.


class Sampler:
    def __init__(self, send: Callable[[bytes], object]) -> None:
        """`send` takes a protobuf metrics export, and raises UserError if it is refused."""
        self._send = send
        self._stopping = threading.Event()
        # A daemon, since a call into a failing GPU driver may never return.
        self._thread = threading.Thread(target=self._run, name="sampler", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stopping.set()
        self._thread.join(1)

    def _run(self) -> None:
        probes = (CpuAndMemory(), RunQueue(), Gpus())
        origin = _pairs({"service.name": SERVICE, "host.name": socket.gethostname()})
        while not self._stopping.is_set():
            export = MetricsData()
            scope = export.resource_metrics.add(resource={"attributes": origin}).scope_metrics.add()
            for sample in range(SAMPLES_PER_EXPORT):
                if sample and self._stopping.wait(SAMPLE_EVERY_S):
                    break
                now_ns = time.time_ns()
                for probe in probes:
                    for reading in probe.read():
                        _add(scope, reading, now_ns)
            with suppress(UserError):  # The gap in the gauges is then the truth: not recorded.
                self._send(export.SerializeToString())
            self._stopping.wait(SAMPLE_EVERY_S)


def _add(scope: ScopeMetrics, reading: Reading, now_ns: int) -> None:
    scope.metrics.add(name=reading.metric, unit=reading.unit).gauge.data_points.add(
        time_unix_nano=now_ns, as_double=reading.value, attributes=_pairs(reading.attributes)
    )


def _pairs(attributes: Mapping[str, str]) -> list[KeyValue]:
    return [
        KeyValue(key=key, value=AnyValue(string_value=text)) for key, text in attributes.items()
    ]
