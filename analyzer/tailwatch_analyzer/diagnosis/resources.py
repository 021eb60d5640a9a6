"""What the gauges under a service did. A gauge that is absent proves nothing."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from tailwatch.api import Evidence
from tailwatch.conventions import NS_PER_S, Metric
from tailwatch_analyzer.diagnosis.evidence import against_normal, figure
from tailwatch_analyzer.diagnosis.scene import Contrast, Scene

# A gauge that is read once a minute shows a spike only afterwards.
SPARSE_REACH_NS = 90 * NS_PER_S
SPARSE_NS = 30 * NS_PER_S
DENSE_READINGS = 3
RANGE_READINGS = 10  # Fewer normal readings show a level, but no range.


class Label(NamedTuple):
    what: str
    unit: str = "%"
    per_unit: float = 1


LABELS = {
    Metric.REPLICA_CPU: Label("CPU use", "cores"),
    Metric.REPLICA_RUN_QUEUE: Label("time spent waiting for a core"),
    Metric.REPLICA_LOCK_WAIT: Label("time spent waiting for a lock"),
    Metric.REPLICA_DISK_WAIT: Label("time spent waiting for the disk"),
    Metric.REPLICA_STOPPED: Label("time spent stopped or frozen"),
    Metric.REPLICA_MAJOR_FAULTS: Label("the rate of major page faults", "/s"),
    Metric.REPLICA_WAITING: Label("the number of waiting requests", ""),
    Metric.REPLICA_KV_CACHE: Label("KV-cache use"),
    Metric.CONTAINER_CPU: Label("CPU use against its limit"),
    Metric.CONTAINER_THROTTLED: Label("CPU throttling"),
    Metric.HOST_CPU: Label("CPU use"),
    Metric.HOST_RUN_QUEUE: Label("the number of tasks that wait for a core", ""),
    Metric.HOST_STEAL: Label("CPU time taken by the hypervisor"),
    Metric.HOST_CPU_PRESSURE: Label("time in which a task waited for a core"),
    Metric.HOST_MEMORY: Label("memory use"),
    Metric.HOST_MEMORY_PRESSURE: Label("time in which a task waited for memory"),
    Metric.HOST_REFAULTS: Label("the rate at which evicted pages are read again", "/s"),
    Metric.HOST_MEMORY_BANDWIDTH: Label("memory traffic", "GB/s", 1e9),
    Metric.HOST_MEMORY_SPEED: Label("the speed of reading memory", "GB/s", 1e9),
    Metric.HOST_IO_PRESSURE: Label("time in which a task waited for I/O"),
    Metric.HOST_DISK_LATENCY: Label("disk latency", "ms", 1e-3),
    Metric.HOST_RETRANSMITS: Label("the rate of TCP retransmits", "/s"),
    Metric.GPU: Label("GPU use"),
    Metric.GPU_MEMORY: Label("GPU memory use"),
    Metric.GPU_PROCESSES: Label("the number of processes on the GPU", ""),
    Metric.GPU_CLOCK: Label("the GPU's clock", "MHz", 1e6),
    Metric.GPU_THROTTLED: Label("time throttled by power or heat"),
    Metric.GPU_TEMPERATURE: Label("the GPU's temperature", "°C"),
    Metric.GPU_POWER: Label("the GPU's power", "W"),
}
# These are 0 between stalls, so a median would miss them.
INTERMITTENT = frozenset({
    *(Metric.REPLICA_RUN_QUEUE, Metric.REPLICA_LOCK_WAIT, Metric.REPLICA_DISK_WAIT),
    *(Metric.REPLICA_STOPPED, Metric.CONTAINER_THROTTLED),
    *(Metric.GPU_THROTTLED, Metric.REPLICA_CPU),
})  # fmt: skip


@dataclass(frozen=True)
class Reading:
    """One gauge of one replica, host or device. What is not known of normal times is NaN."""

    metric: Metric
    place: str
    device: str
    replicas: int  # How many of the scene's it bears on.
    during: float
    normal: float
    low: float  # The p10 and p90 of normal times.
    high: float
    samples: int
    apart: bool = False  # It is of a replica, and rose far more than on any other.

    @property
    def rise(self) -> float:
        return self.during - self.normal

    @property
    def evidence(self) -> Evidence:
        what, unit, per_unit = LABELS[self.metric]
        what = f"{what.removeprefix('the ')} on {self.place} {self.device}".strip()
        return figure(what, self.normal / per_unit, self.during / per_unit, unit, self.samples)

    @property
    def fact(self) -> str:
        return f"{LABELS[self.metric].what} is {against_normal(self.evidence)}"


class Gauges:
    def __init__(self, rows: Contrast, end_ns: int) -> None:
        self.rows, self._end_ns = rows, end_ns
        self._during = rows.during.groupby("name").indices
        self._normal = rows.normal.groupby("name").indices
        self._read: dict[Metric, list[Reading]] = {}

    def all(self, metric: Metric) -> list[Reading]:
        if metric not in self._read:
            self._read[metric] = self._readings(metric) if metric in self._during else []
        return self._read[metric]

    def risen(self, metric: Metric, by: float, to: float = 0) -> Reading | None:
        """The one that rose most, of those that left their usual range by so much."""
        found = (r for r in self.all(metric) if r.rise >= by and r.during >= max(to, r.high))
        most = max(found, key=lambda reading: reading.rise, default=None)
        others = [each.rise for each in self.all(metric) if each is not most]
        if most and others and metric.startswith("process.") and most.rise > 3 * max(others):
            return replace(most, apart=True)
        return most

    def fallen(self, metric: Metric, by_factor: float) -> Reading | None:
        found = (r for r in self.all(metric) if 0 < r.during <= min(r.normal / by_factor, r.low))
        return min(found, key=lambda reading: reading.during / reading.normal, default=None)

    def beside(self, other: Reading, *metrics: Metric) -> list[Reading]:
        """Those of the same replica, host or device."""
        found = (each for metric in metrics for each in self.all(metric))
        return [r for r in found if (r.place, r.device) == (other.place, other.device)]

    def _readings(self, metric: Metric) -> list[Reading]:
        now = self.rows.during.iloc[self._during[metric]]
        past = self.rows.normal.iloc[self._normal.get(metric, [])]
        values, past_values = now["value"].to_numpy(float), past["value"].to_numpy(float)
        times_ns, served = now["time_ns"].to_numpy(), now["replicas"].to_numpy()
        pasts = past.groupby(["place", "device"]).indices
        middle = np.mean if metric in INTERMITTENT else np.median
        found = []
        for line, at in now.groupby(["place", "device"]).indices.items():
            during = values[at][times_ns[at] <= self._end_ns]
            if len(during) >= DENSE_READINGS and np.median(np.diff(times_ns[at])) < SPARSE_NS:
                level = middle(during)
            else:
                level = np.quantile(values[at][: len(during) + 1], 0.75, method="higher")
            # A new pod has no past of its own, but its predecessors had one.
            before = past_values[pasts[line]] if line in pasts else past_values
            which = [50, 10, 90] if len(before) >= RANGE_READINGS else [50] * 3
            usual = np.percentile(before, which) if len(before) else [np.nan] * 3
            place, device = line
            figures = map(float, (level, *usual))
            found.append(
                Reading(metric, place, device, len(served[at[0]]), *figures, max(len(during), 1))  # type: ignore[call-arg,arg-type]
            )
        return found


def is_from_histograms(scene: Scene, service: str) -> bool:
    traces = scene.requests.where(service=service).during["trace_id"]
    return len(traces) > 0 and bool((traces == "").all())


def gauges_of(scene: Scene, service: str, instance: str | None, hosts: Collection[str]) -> Gauges:
    """Those of one replica, or of all. Normal ones include those of its predecessors."""

    def bearing(rows: pd.DataFrame, instance: str | None) -> pd.DataFrame:
        codes, distinct = rows["replicas"].factorize()
        serves = [any(s == service and instance in (None, i) for s, i in e) for e in distinct]
        return rows[np.array(serves, bool)[codes]]

    during = bearing(scene.gauges.during, instance)
    # A replica that has moved keeps its name, but its old host does not bear on it.
    during = during[~during["name"].str.startswith("system.") | during["place"].isin(hosts)]
    return Gauges(Contrast(bearing(scene.gauges.normal, None), during), scene.end_ns)
