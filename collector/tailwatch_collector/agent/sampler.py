"""Reads the probes on a timer, and sends their readings as OTLP like any other sender."""

import logging
import socket
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData, ScopeMetrics

from tailwatch.config.agent import Agent
from tailwatch.errors import UserError
from tailwatch_collector.agent.cgroups import Cgroups
from tailwatch_collector.agent.gpu import Gpus
from tailwatch_collector.agent.host import Cpu, Memory, MemorySpeed, RunQueue
from tailwatch_collector.agent.kernel import kernel_probes
from tailwatch_collector.agent.reading import Missing, Probe, Reading

SERVICE = "tailwatch-agent"
SAMPLE_EVERY_S = 2.0
SAMPLES_PER_EXPORT = 2  # Storing an export costs far more than taking a sample.
MAX_UNSENT_SAMPLES = 64

Sample = tuple[int, list[Reading]]  # With its time, in Unix nanoseconds.

log = logging.getLogger("tailwatch")


def host_probes(root: Path = Path("/")) -> list[Probe]:
    return [Cpu(), Memory(), MemorySpeed(), RunQueue(root), *kernel_probes(root), Cgroups(root)]


class Sampler:
    def __init__(self, send: Callable[[bytes], object], agent: Agent | None = None) -> None:
        """`send` takes a protobuf metrics export, and raises UserError if it is refused.

        With `agent`, it is that command's sampler, and also logs what is unavailable.
        """
        self._send = send
        self._level = logging.INFO if agent else logging.DEBUG
        self._origin = {"service.name": SERVICE, "host.name": socket.gethostname()}
        if agent and agent.host_name:
            self._origin["host.name"] = agent.host_name
        if agent and agent.environment:
            self._origin["deployment.environment.name"] = agent.environment
        self._samples: deque[Sample] = deque(maxlen=MAX_UNSENT_SAMPLES)
        self._said: set[object] = set()
        self._stopping = threading.Event()
        # A call into a failing GPU driver may never return, and must not stop the host's samples.
        threading.Thread(target=self._watch_gpus, name="gpu sampler", daemon=True).start()
        self._thread = threading.Thread(target=self._watch_host, name="sampler", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stopping.set()
        self._thread.join(1)

    def _watch_gpus(self) -> None:
        probes = [Gpus()]
        self._sample(probes)
        while not self._stopping.wait(SAMPLE_EVERY_S):
            self._sample(probes)

    def _watch_host(self) -> None:
        probes = host_probes()
        while not self._stopping.is_set():
            for sample in range(SAMPLES_PER_EXPORT):
                if sample and self._stopping.wait(SAMPLE_EVERY_S):
                    break
                self._sample(probes)
            samples = [self._samples.popleft() for _ in range(len(self._samples))]
            with suppress(UserError):  # The gap in the gauges is then the truth: not recorded.
                self._send(encode(samples, self._origin))
            self._stopping.wait(SAMPLE_EVERY_S)

    def _sample(self, probes: Sequence[Probe]) -> None:
        found: list[Reading | Missing] = []
        for probe in probes:
            try:
                found += probe.read(time.monotonic_ns())
            except Exception:
                if id(probe) not in self._said:
                    self._said.add(id(probe))
                    log.exception("A probe of this machine failed. The others go on.")
        if readings := [each for each in found if isinstance(each, Reading)]:
            self._samples.append((time.time_ns(), readings))
        news = defaultdict[str, list[str]](list)
        for missing in found:
            if isinstance(missing, Missing) and missing not in self._said:
                self._said.add(missing)
                news[missing.reason] += missing.metrics
        for reason, metrics in news.items():
            log.log(self._level, "Unavailable: %s (%s).", ", ".join(metrics), reason)


def encode(samples: Iterable[Sample], origin: Mapping[str, str]) -> bytes:
    export = MetricsData()
    scopes: dict[object, ScopeMetrics] = {}
    for time_ns, readings in samples:
        for reading in readings:
            if reading.owner not in scopes:
                resource = {"attributes": _pairs({**origin, **dict(reading.owner)})}
                owner = export.resource_metrics.add(resource=resource)
                scopes[reading.owner] = owner.scope_metrics.add()
            metric = scopes[reading.owner].metrics.add(name=reading.metric, unit=reading.unit)
            metric.gauge.data_points.add(
                time_unix_nano=time_ns,
                as_double=reading.value,
                attributes=_pairs(reading.attributes),
            )
    return bytes(export.SerializeToString())


def _pairs(attributes: Mapping[str, str]) -> list[KeyValue]:
    return [
        KeyValue(key=key, value=AnyValue(string_value=text)) for key, text in attributes.items()
    ]
