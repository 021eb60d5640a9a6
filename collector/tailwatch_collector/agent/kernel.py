"""Gauges that are the ratio of two of Linux's running totals: pressure, disks, TCP and memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from tailwatch.conventions import NS_PER_S, Metric
from tailwatch_collector.agent.host import stalled_ns
from tailwatch_collector.agent.reading import Counters, Missing, Reading

# By device, or "" for the whole host: a total, and the total that it is divided by.
Totals = dict[str, tuple[float, float]]

PRESSURES = {
    Metric.HOST_CPU_PRESSURE: "cpu",
    Metric.HOST_MEMORY_PRESSURE: "memory",
    Metric.HOST_IO_PRESSURE: "io",
}
NOT_DISKS = ("loop", "ram", "zram", "sr", "fd")


@dataclass(frozen=True)
class Ratio:
    metric: Metric
    unit: str
    totals: Callable[[int], Totals]
    needs: str
    most: float = float("inf")
    counters: Counters[str] = field(default_factory=Counters)

    def read(self, now_ns: int) -> Iterator[Reading | Missing]:
        try:
            totals = self.totals(now_ns)
        except (OSError, ValueError, LookupError):
            totals = {}
        if not totals:
            yield Missing((self.metric,), f"needs {self.needs}")
        for device, (amount, per) in self.counters.advance(totals).items():
            if per:  # A disk that did nothing has no latency.
                labels = {"hw.id": device} if device else {}
                yield Reading(self.metric, min(amount / per, self.most), labels, self.unit)


def kernel_probes(root: Path) -> list[Ratio]:
    pressures = [
        Ratio(metric, "1", partial(_pressure, root, name), "/proc/pressure; boot with psi=1", 1)
        for metric, name in PRESSURES.items()
    ]
    return [
        *pressures,
        Ratio(Metric.HOST_DISK_LATENCY, "s", partial(_disks, root), "a disk in /proc/diskstats"),
        Ratio(Metric.HOST_RETRANSMITS, "{segment}/s", partial(_tcp, root), "/proc/net/snmp"),
        Ratio(Metric.HOST_REFAULTS, "{page}/s", partial(_refaults, root), "/proc/vmstat"),
        Ratio(
            Metric.HOST_MEMORY_BANDWIDTH,
            "By/s",
            partial(_memory_traffic, root),
            "a CPU that counts it, and resctrl mounted at /sys/fs/resctrl",
        ),
    ]


def _pressure(root: Path, name: str, now_ns: int) -> Totals:
    return {"": (stalled_ns(root / "proc/pressure" / name), now_ns)}


def _disks(root: Path, now_ns: int) -> Totals:
    # Partitions repeat their disk's operations, and only whole disks are in /sys/block.
    disks = {path.name.replace("!", "/") for path in (root / "sys/block").iterdir()}
    totals: Totals = {}
    for line in (root / "proc/diskstats").read_text().splitlines():
        _, _, name, *counts = line.split()
        if name in disks and not name.startswith(NOT_DISKS):
            reads, _, _, read_ms, writes, _, _, write_ms = map(int, counts[:8])
            totals[name] = ((read_ms + write_ms) / 1000, reads + writes)
    return totals


def _tcp(root: Path, now_ns: int) -> Totals:
    lines = (root / "proc/net/snmp").read_text().splitlines()
    names, values = (line.split() for line in lines if line.startswith("Tcp:"))
    return {"": (int(values[names.index("RetransSegs")]), now_ns / NS_PER_S)}


def _refaults(root: Path, now_ns: int) -> Totals:
    # One count before Linux 5.9, and since then one for files and one for swap.
    lines = (root / "proc/vmstat").read_text().splitlines()
    counts = [int(line.split()[1]) for line in lines if line.startswith("workingset_refault")]
    return {"": (sum(counts), now_ns / NS_PER_S)} if counts else {}


def _memory_traffic(root: Path, now_ns: int) -> Totals:
    # The top folder counts only the tasks that are in no other control group.
    patterns = ("mon_data/mon_L3_*/mbm_total_bytes", "*/mon_data/mon_L3_*/mbm_total_bytes")
    files = [file for pattern in patterns for file in (root / "sys/fs/resctrl").glob(pattern)]
    return {"": (sum(int(file.read_text()) for file in files), now_ns / NS_PER_S)} if files else {}
