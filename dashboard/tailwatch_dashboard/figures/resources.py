"""What replicas, hosts and GPUs did. A reading that is absent is named, and never drawn as 0."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

from tailwatch import api
from tailwatch.conventions import Metric
from tailwatch_dashboard.figures.timeline import (
    BLUE,
    GREEN,
    GREY,
    RED,
    SKY,
    Json,
    Panel,
    instant,
    label,
)

COLOURS = (BLUE, GREEN, SKY, GREY)
MOST_LINES = 4
MOST_NAME_CHARS = 20
GAP_STEPS = 4  # A line breaks where this many readings in a row are missing.


@dataclass(frozen=True)
class Reading:
    title: str
    unit: str
    scale: float
    bounded: bool = False  # It cannot pass 100%, so its axis always ends there.


READINGS = {
    Metric.REPLICA_WAITING: Reading("Requests waiting, a stand-in for GPU queue depth", "", 1),
    Metric.REPLICA_KV_CACHE: Reading("KV cache in use", "%", 100, bounded=True),
    Metric.REPLICA_RUN_QUEUE: Reading("Replica time waiting for a core", "%", 100),
    Metric.REPLICA_CPU: Reading("Replica CPU, of one core", "%", 100),
    Metric.CONTAINER_CPU: Reading("Container CPU, of its limit", "%", 100),
    Metric.CONTAINER_THROTTLED: Reading("Container CPU throttling", "%", 100, bounded=True),
    Metric.GPU: Reading("GPU use", "%", 100, bounded=True),
    Metric.GPU_MEMORY: Reading("GPU memory", "%", 100, bounded=True),
    Metric.GPU_MEMORY_ACTIVITY: Reading("GPU memory activity", "%", 100, bounded=True),
    Metric.GPU_PROCESSES: Reading("GPU processes, a stand-in for GPU queue depth", "", 1),
    Metric.GPU_THROTTLED: Reading("GPU throttled by power or heat", "%", 100, bounded=True),
    Metric.GPU_CLOCK: Reading("GPU clock", " MHz", 1e-6),
    Metric.GPU_POWER: Reading("GPU power", " W", 1),
    Metric.GPU_TEMPERATURE: Reading("GPU temperature", " °C", 1),
    Metric.HOST_CPU: Reading("Host CPU", "%", 100, bounded=True),
    Metric.HOST_RUN_QUEUE: Reading("Host tasks waiting for a core", "", 1),
    Metric.HOST_STEAL: Reading("Host CPU taken by the hypervisor", "%", 100),
    Metric.HOST_CPU_PRESSURE: Reading("Host time stalled on CPU", "%", 100),
    Metric.HOST_MEMORY: Reading("Host memory", "%", 100, bounded=True),
    Metric.HOST_MEMORY_PRESSURE: Reading("Host time stalled on memory", "%", 100),
    Metric.HOST_MEMORY_BANDWIDTH: Reading("Host memory traffic", " GB/s", 1e-9),
    Metric.HOST_IO_PRESSURE: Reading("Host time stalled on I/O", "%", 100),
    Metric.HOST_DISK_LATENCY: Reading("Disk latency", " ms", 1000),
    Metric.HOST_RETRANSMITS: Reading("TCP retransmits", "/s", 1),
    Metric.REPLICA_LOCK_WAIT: Reading("Replica time waiting for a lock", "%", 100, bounded=True),
    Metric.REPLICA_DISK_WAIT: Reading("Replica time waiting for disk", "%", 100, bounded=True),
    Metric.REPLICA_STOPPED: Reading("Replica time stopped", "%", 100, bounded=True),
    Metric.REPLICA_MAJOR_FAULTS: Reading("Replica major page faults", "/s", 1),
    Metric.REPLICA_MEMORY: Reading("Replica memory", " MB", 1e-6),
    Metric.REPLICA_AGE: Reading("Replica age", " s", 1),
    Metric.REPLICA_READY: Reading("Replica ready", "", 1),
    Metric.HOST_MEMORY_SPEED: Reading("Host memory read speed", " GB/s", 1e-9),
    Metric.HOST_REFAULTS: Reading("Evicted pages read again", "/s", 1),
}
# Named when they are absent. Most fleets lack most of the others, and a list of all would be noise.
EXPECTED = (
    Metric.REPLICA_RUN_QUEUE,
    Metric.REPLICA_CPU,
    Metric.CONTAINER_CPU,
    Metric.HOST_CPU,
    Metric.HOST_RUN_QUEUE,
    Metric.HOST_MEMORY,
    Metric.GPU,
    Metric.GPU_MEMORY,
)


def resource_panels(series: Sequence[api.MetricSeries], suspect: str | None) -> list[Panel]:
    """`suspect` is the replica that the cause names. It is always drawn, and stands out."""
    panels = []
    for metric, reading in READINGS.items():
        found = [one for one in series if one.name == metric and one.values]
        found.sort(key=lambda one: (one.source != suspect, -max(one.values)))
        shown = sorted(found[:MOST_LINES], key=lambda one: one.source)
        if shown:
            some = f" (top {len(shown)} of {len(found)})" if len(shown) < len(found) else ""
            traces = [
                _line(one, reading, RED if one.source == suspect else colour)
                for one, colour in zip(shown, COLOURS, strict=False)
            ]
            axis: Json = {"ticksuffix": reading.unit, "hoverformat": ",.3~r"}
            if reading.bounded:
                axis |= {"range": [0, 104], "tickvals": [0, 100]}
            panels.append(Panel(reading.title + some, 52, traces, axis))
    return panels


def unavailable(series: Sequence[api.MetricSeries]) -> list[str]:
    present = {one.name for one in series if one.values}
    return [READINGS[each].title.partition(",")[0] for each in EXPECTED if each not in present]


def _line(series: api.MetricSeries, reading: Reading, colour: str) -> Json:
    steps = [later - earlier for earlier, later in pairwise(series.times)]
    longest_s = GAP_STEPS * median(step.total_seconds() for step in steps) if steps else 0
    times: list[str] = []
    values: list[float | None] = []
    for index, (time, value) in enumerate(zip(series.times, series.values, strict=True)):
        if index and steps[index - 1].total_seconds() > longest_s:
            times.append(times[-1])
            values.append(None)
        times.append(instant(time))
        values.append(round(value * reading.scale, 2))
    name = series.source
    if len(name) > MOST_NAME_CHARS:
        name = "\N{HORIZONTAL ELLIPSIS}" + name[-MOST_NAME_CHARS:]  # Pods differ at the end.
    return {
        "name": label(name),
        "x": times,
        "y": values,
        "hovertemplate": "%{y}",
        "mode": "lines" if steps else "markers",
        "line": {"color": colour, "width": 2 if colour == RED else 1.25},
    }
