"""Real faults. They act on processes only, so telemetry has to discover them."""

import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

import psutil

from tailwatch.errors import UserError
from tailwatch_cli.demo import culprits

# The kernel favours a process that mostly sleeps, as a replica does, so one rival barely delays
# it. This many leave it less of the core than it needs.
RIVALS = 16
PAUSED_S, RUNNING_S = 0.06, 0.005


class Impossible(UserError):
    """This machine, or this user, cannot cause the fault."""


@contextmanager
def at_work(culprit: Callable[..., None], *arguments: object) -> Iterator[None]:
    """Run a function of `culprits` in a process of its own, for the length of the block."""
    command = [sys.executable, "-I", culprits.__file__, culprit.__name__, json.dumps(arguments)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout
        if (said := process.stdout.readline()) != b"\n":
            why = said.decode().strip() or "its process ended"
            raise Impossible(f"Cannot cause that fault here: {why}. Run it as root on Linux.")
        yield


def steal_cpu(pid: int) -> AbstractContextManager[None]:
    """Take CPU from one process for the length of the block, as a noisy neighbour would.

    The process is confined to one core and busy loops are put on that core. The kernel moves all
    else to the other cores, so there should be at least two. No privilege is needed.

    Where there is no CPU affinity (macOS), busy loops would slow every process alike. There the
    process is stopped and continued in turn, as a CPU quota would do, which slows it as much but
    is not run-queue delay.
    """
    if not psutil.pid_exists(pid):
        raise UserError(f"There is no process {pid}. Read the replica's pid again.")
    if sys.platform == "linux":
        return at_work(culprits.crowd, pid, RIVALS, True)
    return at_work(culprits.pause, pid, PAUSED_S, RUNNING_S)
