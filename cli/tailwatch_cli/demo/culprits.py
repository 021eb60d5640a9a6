"""The processes that cause faults: `python culprits.py NAME ARGUMENTS_AS_JSON`.

Each prints an empty line once it is at work, or else why it cannot be. It undoes what it did and
ends when its input closes, which also happens when its owner gets `kill -9`.
"""

import ctypes
import fcntl
import json
import mmap
import os
import random
import select
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

STREAM_BYTES = 128 << 20  # Far more than any cache.
CGROUPS = Path("/sys/fs/cgroup/cpu")
STEP_BACK = 15  # In niceness: a thirtieth of the weight.
MOST_SHARES = 262_144
PROCESS_MADVISE, MADV_PAGEOUT = (
    440,
    21,
)  # The same on every architecture that Python has wheels for.


def rounds(gap_s: float = 0) -> Iterator[None]:
    """Say that the fault has begun, and go on until it is time to stop."""
    print(flush=True)
    while not select.select([sys.stdin], [], [], gap_s)[0]:
        yield


@contextmanager
def confined(pids: list[int], cores: set[int], niceness: int = 0) -> Iterator[None]:
    def move(pid: int, to: set[int], priority: int) -> None:
        with suppress(ProcessLookupError, FileNotFoundError):
            for thread in (int(each.name) for each in Path(f"/proc/{pid}/task").iterdir()):
                os.sched_setaffinity(thread, to)
                os.setpriority(os.PRIO_PROCESS, thread, priority)

    with ExitStack() as undo:
        for pid in pids:
            usual = os.getpriority(os.PRIO_PROCESS, pid)
            undo.callback(move, pid, os.sched_getaffinity(pid), usual)
            move(pid, cores, usual + niceness)
        yield


def crowd(pid: int, rivals: int, apart: bool) -> None:
    """Confine a process to one core, and put busy loops there.

    Linux can share CPU by session. Rivals that are `apart` have one each, and drive all else off
    the core. Otherwise they and their victim step back, so that all else can still use it.
    """
    niceness = 0 if apart or not _can_undo_niceness() else STEP_BACK
    core, leader = max(os.sched_getaffinity(pid)), os.getpid()
    with ExitStack() as undo:
        for _ in range(rivals):
            if not (rival := os.fork()):
                try:
                    if apart:
                        os.setsid()
                    os.nice(niceness)
                    os.sched_setaffinity(0, {core})
                    while os.getppid() == leader:
                        sum(range(100_000))
                finally:
                    os._exit(0)
            undo.callback(os.waitpid, rival, 0)
            undo.callback(os.kill, rival, signal.SIGKILL)
        with confined([pid], {core}, niceness):
            for _ in rounds(60):
                pass


def pause(pid: int, paused_s: float, running_s: float) -> None:
    for _ in rounds(running_s):
        os.kill(pid, signal.SIGSTOP)
        try:
            time.sleep(paused_s)
        finally:
            os.kill(pid, signal.SIGCONT)


def quota(pids: list[int], quota_us: int, period_us: int) -> None:
    """Share a CPU quota with processes, in a new cgroup (version 1), and use it up early.

    A quota that is merely near what they need would slow them either not at all or without end.
    """

    def move(pid: int, to: Path) -> None:
        with suppress(ProcessLookupError):
            (to / "cgroup.procs").write_text(str(pid))

    with ExitStack() as undo:
        group = _cgroup_of(pids[0]) / f"tailwatch-{os.getppid()}-{os.getpid()}"
        group.mkdir()
        undo.callback(group.rmdir)
        (group / "cpu.shares").write_text(str(MOST_SHARES))  # Only the quota holds them back.
        (group / "cpu.cfs_period_us").write_text(str(period_us))
        (group / "cpu.cfs_quota_us").write_text(str(quota_us))
        for pid in (*pids, os.getpid()):
            undo.callback(move, pid, _cgroup_of(pid))
            move(pid, group)
        undo.callback((group / "cpu.cfs_quota_us").write_text, "-1")
        for _ in rounds():
            sum(range(10_000))


def stream(pids: list[int], busy_ratio: float) -> None:
    """Stream through memory on one core. Victims come first on the others, to lack no CPU."""
    import numpy as np

    *others, core = sorted(os.sched_getaffinity(0))
    if not others:
        raise OSError("it needs two cores")
    os.sched_setaffinity(0, {core})
    numbers = np.ones(STREAM_BYTES // 8)
    with confined(pids, set(others), -STEP_BACK if _can_undo_niceness() else 0):
        for _ in rounds():
            began_s = time.monotonic()
            numbers += 1
            if busy_ratio < 1:
                time.sleep((time.monotonic() - began_s) * (1 / busy_ratio - 1))


def reclaim(pids: list[int], file_name: str, size_bytes: int, gap_s: float) -> None:
    """Have the kernel evict pages of a mapped file, as it does when memory is short."""
    libc, ranges = ctypes.CDLL(None, use_errno=True), []
    for pid in pids:
        maps = Path(f"/proc/{pid}/maps").read_text().splitlines()
        start = next(int(line.partition("-")[0], 16) for line in maps if file_name in line)
        ranges.append((os.pidfd_open(pid), (ctypes.c_size_t * 2)(start, size_bytes)))

    def evict() -> None:
        for process, pages in ranges:
            if (
                libc.syscall(PROCESS_MADVISE, process, pages, ctypes.c_size_t(1), MADV_PAGEOUT, 0)
                < 0
            ):
                raise OSError(f"process_madvise: {os.strerror(ctypes.get_errno())}")

    evict()
    for _ in rounds(gap_s):
        evict()


def hold(path: str, held_s: float, free_s: float) -> None:
    with Path(path).open() as file:
        for _ in rounds(free_s):
            fcntl.flock(file, fcntl.LOCK_EX)
            time.sleep(held_s * random.uniform(0.7, 1.3))
            fcntl.flock(file, fcntl.LOCK_UN)


def flood(folder: str, writers: int, size_bytes: int) -> None:
    """Write past the cache, again and again, to files that have no name and so cannot be left."""
    block = mmap.mmap(-1, size_bytes)  # Aligned, as direct I/O must be.
    block.write(os.urandom(1 << 16) * (size_bytes >> 16))

    def write(file: int) -> None:
        while True:
            os.pwrite(file, block, 0)

    for _ in range(writers):
        file = os.open(folder, os.O_TMPFILE | os.O_WRONLY | os.O_DIRECT | os.O_DSYNC)
        threading.Thread(target=write, args=(file,), daemon=True).start()
    for _ in rounds(60):
        pass


def _can_undo_niceness() -> bool:
    """Root in a container often cannot."""
    usual = os.nice(0)
    try:
        os.nice(-1)
    except PermissionError:
        return False
    os.setpriority(os.PRIO_PROCESS, 0, usual)
    return True


def _cgroup_of(pid: int) -> Path:
    for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if "cpu" in controllers.split(","):
            return CGROUPS / path.lstrip("/")
    raise OSError("it needs the cpu controller of cgroup version 1")


CULPRITS: list[Callable[..., None]] = [crowd, pause, quota, stream, reclaim, hold, flood]

if __name__ == "__main__":
    os.setpgid(0, 0)  # A signal to its owner's whole group must leave it to clean up.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        next(each for each in CULPRITS if each.__name__ == sys.argv[1])(*json.loads(sys.argv[2]))
    except OSError as error:
        with suppress(BrokenPipeError):
            print(error, flush=True)
