"""The machine's CPU use, memory use and run-queue delay."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from tailwatch.conventions import Metric
from tailwatch_collector.agent.reading import Reading

MAX_THREADS = 1000  # Each is a file to read. With more, the pressure file has to do.

Waits = dict[str, int]  # Nanoseconds spent waiting for a core so far, by core or by thread.


class CpuAndMemory:
    def __init__(self) -> None:
        self._last: tuple[float, float] | None = None

    def read(self) -> Iterator[Reading]:
        with suppress(OSError):
            times = psutil.cpu_times()._asdict()
            # Linux counts a guest's time under `user` too.
            total_s = sum(seconds for state, seconds in times.items() if "guest" not in state)
            idle_s = times["idle"] + times.get("iowait", 0)
            last, self._last = self._last, (total_s, idle_s)
            if last and total_s > last[0]:
                busy = 1 - (idle_s - last[1]) / (total_s - last[0])
                yield Reading(Metric.HOST_CPU, min(max(busy, 0), 1))
        with suppress(OSError):
            memory = psutil.virtual_memory()
            yield Reading(Metric.HOST_MEMORY, 1 - memory.available / memory.total)


class RunQueue:
    """Seconds that threads waited for a core, per second, from the best source the kernel has.

    `schedstat` is exact. `tasks` covers the threads that this process can see. `pressure` is the
    share of time in which at least one thread waited, so it never passes 1.
    """

    def __init__(self, proc: Path = Path("/proc")) -> None:
        self._proc = proc
        self._last: tuple[str, Waits, int] | None = None

    def read(self) -> Iterator[Reading]:
        last, self._last = self._last, self._measure()
        if last and self._last and last[0] == self._last[0]:
            source, waits, now_ns = self._last
            waited_ns = sum(max(ns - last[1].get(key, 0), 0) for key, ns in waits.items())
            delay = waited_ns / (now_ns - last[2])
            yield Reading(Metric.HOST_RUN_QUEUE, delay, {"source": source}, "s/s")

    def _measure(self) -> tuple[str, Waits, int] | None:
        sources = {"schedstat": self._cores, "tasks": self._threads, "pressure": self._pressure}
        for source, read in sources.items():
            with suppress(OSError, ValueError, IndexError):
                waits = read()
                if any(waits.values()):  # A kernel that does not keep count shows only zeros.
                    return source, waits, time.monotonic_ns()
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
        some = (self._proc / "pressure/cpu").read_text().splitlines()[0]
        return {"some": int(some.rpartition("total=")[2]) * 1000}
