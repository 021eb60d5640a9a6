"""What Linux tells of one process, without its help, so it works while that one is stuck."""

import os
import re
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from tailwatch.conventions import NS_PER_S, Metric

# The kernel functions in which a thread waits for a futex, a file lock, a semaphore or a mutex.
LOCKED = re.compile(rb"futex|^(__)?(locks_|flock|fcntl_setlk|posix_lock)|sys_flock|sem|mutex")
FROZEN = b"__refrigerator", b"do_freezer_trap"
WAITS = (Metric.REPLICA_LOCK_WAIT, Metric.REPLICA_DISK_WAIT, Metric.REPLICA_STOPPED)
# Fields of /proc/PID/stat, counted from the state.
MAJOR_FAULTS, STARTED, RESIDENT = 9, 19, 21
UNREADABLE = (OSError, ValueError, LookupError)


class Process:
    def __init__(self, pid: int, root: Path = Path("/")) -> None:
        self._folder = f"{root}/proc/{pid}"
        self._main = f"{self._folder}/task/{pid}"
        self._cgroups = root / "sys/fs/cgroup"
        self._looks: list[Metric | None] = []
        self._totals: dict[tuple[Metric, str], tuple[float, float]] = {}

    def look(self) -> bool:
        """Note what its main thread waits for at this moment. False if it cannot be seen."""
        try:
            state, place = _stat(self._main)[0], b""
            with suppress(FileNotFoundError):  # A kernel without symbols.
                place = _read(f"{self._main}/wchan")
        except UNREADABLE:
            return False
        if state in b"Tt" or place in FROZEN:
            self._looks.append(Metric.REPLICA_STOPPED)
        elif LOCKED.search(place):
            self._looks.append(Metric.REPLICA_LOCK_WAIT)
        else:
            self._looks.append(Metric.REPLICA_DISK_WAIT if state == b"D" else None)
        return True

    def read(self, now_ns: int) -> dict[Metric, float]:
        """Rates and shares are since the last call."""
        values: dict[Metric, float] = {}
        before, totals = self._totals, {}
        with suppress(*UNREADABLE):
            stat = _stat(self._folder)
            started_s = int(stat[STARTED]) / os.sysconf("SC_CLK_TCK")
            values[Metric.REPLICA_AGE] = max(0, time.clock_gettime(time.CLOCK_BOOTTIME) - started_s)
            values[Metric.REPLICA_MEMORY] = int(stat[RESIDENT]) * os.sysconf("SC_PAGE_SIZE")
            faults = int(stat[MAJOR_FAULTS])
            totals[Metric.REPLICA_MAJOR_FAULTS, ""] = (float(faults), now_ns / NS_PER_S)
        with suppress(*UNREADABLE):
            ran_ns, waited_ns = self._scheduled_ns()
            if ran_ns:  # A kernel that does not keep these figures shows zeros.
                totals[Metric.REPLICA_CPU, ""] = (ran_ns, now_ns)
                totals[Metric.REPLICA_RUN_QUEUE, ""] = (waited_ns, now_ns)
        with suppress(*UNREADABLE):
            group, throttled, periods = self._throttling()
            if periods:
                totals[Metric.CONTAINER_THROTTLED, group] = (throttled, periods)
        self._totals = totals
        for key in totals.keys() & before.keys():
            amount, per = (now - then for now, then in zip(totals[key], before[key], strict=True))
            # A thread that ends takes its totals with it, and an idle cgroup counts no periods.
            values[key[0]] = max(0, amount) / per if per > 0 else 0
        looks, self._looks = self._looks, []
        if looks:
            counts = Counter(looks)
            values |= {wait: counts[wait] / counts.total() for wait in WAITS}
        return values

    def _scheduled_ns(self) -> tuple[int, int]:
        """Time run and waited, over all threads."""
        tasks = Path(self._folder, "task").iterdir()
        rows = [_read(f"{task}/schedstat").split() for task in tasks]
        return sum(int(row[0]) for row in rows), sum(int(row[1]) for row in rows)

    def _throttling(self) -> tuple[str, int, int]:
        """The nearest cgroup that has had a quota, its throttled periods, and all its periods."""
        text = os.fsdecode(_read(f"{self._folder}/cgroup"))
        lines = (line.split(":", 2) for line in text.splitlines())
        paths = {name: path for _, names, path in lines for name in names.split(",")}
        top = self._cgroups / "cpu" if "cpu" in paths else self._cgroups
        # In a container the path may be the host's, while the top folder is the container's own.
        own = Path(paths.get("cpu") or paths[""]).relative_to("/")
        for group in (own, *own.parents):
            with suppress(*UNREADABLE):
                stat = dict(map(bytes.split, _read(f"{top / group}/cpu.stat").splitlines()))
                if periods := int(stat[b"nr_periods"]):
                    return str(group), int(stat[b"nr_throttled"]), periods
        return "", 0, 0


def _stat(folder: str) -> list[bytes]:
    return _read(f"{folder}/stat").rpartition(b")")[2].split()  # The name may hold anything.


def _read(path: str) -> bytes:
    """With plain `os` calls: a buffered file costs several times more."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, 4096)
    finally:
        os.close(descriptor)
