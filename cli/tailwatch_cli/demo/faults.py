"""Real faults. They act on processes only, so telemetry has to discover them."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import psutil

from tailwatch.errors import UserError

# The kernel favours a process that mostly sleeps, as a replica does, so one rival barely delays
# it. This many leave it less of the core than it needs.
RIVALS = 16
PAUSED_S, RUNNING_S = 0.06, 0.005

# Both end by themselves when the process that started them is gone, even by `kill -9`.
SPIN = """
import os, sys
while os.getppid() == int(sys.argv[1]):
    sum(range(100_000))
"""
THROTTLE = f"""
import contextlib, os, signal, sys, time
parent, victim = map(int, sys.argv[1:])
with contextlib.suppress(ProcessLookupError):
    while os.getppid() == parent:
        os.kill(victim, signal.SIGSTOP)
        time.sleep({PAUSED_S})
        os.kill(victim, signal.SIGCONT)
        time.sleep({RUNNING_S})
"""


@contextmanager
def steal_cpu(pid: int) -> Iterator[None]:
    """Take CPU from one process for the length of the block, as a noisy neighbour would.

    The process is confined to one core and busy loops are put on that core. The kernel moves all
    else to the other cores, so there should be at least two. No privilege is needed.

    Where there is no CPU affinity (macOS), busy loops would slow every process alike. There the
    process is stopped and continued in turn, as a CPU quota would do, which slows it as much but
    is not run-queue delay.
    """
    if not psutil.pid_exists(pid):
        raise UserError(f"There is no process {pid}. Read the replica's pid again.")
    with ExitStack() as undo:
        if sys.platform == "linux":
            cores = os.sched_getaffinity(pid)
            undo.callback(_confine, pid, cores)
            _confine(pid, {max(cores)})
            for _ in range(RIVALS):
                _confine(_start(undo, SPIN), {max(cores)})
        else:
            undo.callback(_resume, pid)
            _start(undo, THROTTLE, pid)
        yield


def _start(undo: ExitStack, script: str, *arguments: int) -> int:
    command = [sys.executable, "-I", "-S", "-c", script, *map(str, (os.getpid(), *arguments))]
    # Linux can share CPU by session. In ours, the rivals would use up the share of the whole demo.
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
    undo.callback(process.wait)
    undo.callback(process.kill)
    return process.pid


def _confine(pid: int, cores: set[int]) -> None:
    with suppress(psutil.NoSuchProcess, ProcessLookupError):
        for thread in psutil.Process(pid).threads():
            os.sched_setaffinity(thread.id, cores)


def _resume(pid: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGCONT)
