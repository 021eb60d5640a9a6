"""The machine's CPU use, steal, memory use and speed, and run-queue delay."""

import os
import statistics
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from tailwatch.conventions import NS_PER_S, Metric
from tailwatch_collector.agent.reading import Counters, Missing, Reading

MAX_THREADS = 1000  # Each is a file to read. With more, the pressure file has to do.
PROBE_PARTS, PROBE_PART_BYTES = 4, 1 << 20  # More than the cache that a core has to itself.

Waits = dict[str, int]  # Nanoseconds spent waiting for a core so far, by core or by thread.


class Cpu:
    def __init__(self) -> None:
        self._counters = Counters[Metric]()

    def read(self, now_ns: int) -> Iterator[Reading | Missing]:
        try:
            times = psutil.cpu_times()._asdict()
        except OSError as error:
            yield Missing((Metric.HOST_CPU, Metric.HOST_STEAL), str(error))
            return
        # Linux counts a guest's time under `user` too.
        total_s = sum(seconds for state, seconds in times.items() if "guest" not in state)
        totals = {Metric.HOST_CPU: (total_s - times["idle"] - times.get("iowait", 0), total_s)}
        if "steal" in times:
            totals[Metric.HOST_STEAL] = (times["steal"], total_s)
        else:
            yield Missing((Metric.HOST_STEAL,), "only Linux counts it")
        for metric, (part_s, whole_s) in self._counters.advance(totals).items():
            if whole_s:
                yield Reading(metric, min(part_s / whole_s, 1))


class Memory:
    def read(self, now_ns: int) -> Iterator[Reading | Missing]:
        try:
            memory = psutil.virtual_memory()
            yield Reading(Metric.HOST_MEMORY, 1 - memory.available / memory.total)
        except OSError as error:
            yield Missing((Metric.HOST_MEMORY,), str(error))


class MemorySpeed:
    """Times a read of memory in CPU time, so that waiting for a core does not count."""

    def __init__(self) -> None:
        self._parts = [b"\1" * PROBE_PART_BYTES for _ in range(PROBE_PARTS)]

    def read(self, now_ns: int) -> Iterator[Reading | Missing]:
        took_ns = []
        for part in self._parts:
            began_ns = time.thread_time_ns()
            part.find(0)
            took_ns.append(time.thread_time_ns() - began_ns)
        if usual_ns := statistics.median(took_ns):  # An interrupt spoils only one part.
            speed = PROBE_PART_BYTES * NS_PER_S / usual_ns
            yield Reading(Metric.HOST_MEMORY_SPEED, speed, unit="By/s")
        else:
            yield Missing((Metric.HOST_MEMORY_SPEED,), "the CPU clock is too coarse")


class RunQueue:
    """Seconds that threads waited for a core, per second, from the best source the kernel has.

    `schedstat` is exact. `tasks` covers the threads that this process can see. `pressure` is the
    share of time in which at least one thread waited, so it never passes 1.
    """

    def __init__(self, root: Path) -> None:
        self._proc = root / "proc"
        self._last: tuple[str, Waits, int] | None = None

    def read(self, now_ns: int) -> Iterator[Reading | Missing]:
        last, self._last = self._last, self._measure(now_ns)
        if not self._last:
            yield Missing((Metric.HOST_RUN_QUEUE,), "the kernel keeps no scheduler statistics")
        elif last and last[0] == self._last[0]:
            source, waits, _ = self._last
            waited_ns = sum(max(ns - last[1].get(key, 0), 0) for key, ns in waits.items())
            delay = waited_ns / (now_ns - last[2])
            yield Reading(Metric.HOST_RUN_QUEUE, delay, {"source": source}, "s/s")

    def _measure(self, now_ns: int) -> tuple[str, Waits, int] | None:
        sources = {"schedstat": self._cores, "tasks": self._threads, "pressure": self._pressure}
        for source, read in sources.items():
            with suppress(OSError, ValueError, IndexError):
                waits = read()
                if any(waits.values()):  # A kernel that does not keep count shows only zeros.
                    return source, waits, now_ns
        return None

    def _cores(self) -> Waits:
        lines = map(str.split, (self._proc / "schedstat").read_text().splitlines())
        return {fields[0]: int(fields[8]) for fields in lines if fields[0].startswith("cpu")}

    def _threads(self) -> Waits:
        # Plain `os` calls: with pathlib and buffered files this loop costs several times more.
        files: list[str] = []
        for pid in filter(str.isdigit, os.listdir(self._proc)):  # noqa: PTH208
            tasks = f"{self._proc}/{pid}/task"
            with suppress(OSError):  # It has ended since it was listed.
                files += [f"{tasks}/{tid}/schedstat" for tid in os.listdir(tasks)]  # noqa: PTH208
            if len(files) > MAX_THREADS:
                return {}
        waits = {}
        for file in files:
            with suppress(OSError, IndexError):
                descriptor = os.open(file, os.O_RDONLY)
                try:
                    waits[file] = int(os.read(descriptor, 128).split()[1])
                finally:
                    os.close(descriptor)
        return waits

    def _pressure(self) -> Waits:
        return {"some": stalled_ns(self._proc / "pressure/cpu")}


def stalled_ns(pressure: Path) -> int:
    """How long at least one task has stalled. The file's own averages would hide a spike."""
    some = pressure.read_text().splitlines()[0]
    return int(some.rpartition("total=")[2]) * 1000
