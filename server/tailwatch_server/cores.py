"""How the front and its replicas share a single core."""

import ctypes
import os
import platform
import struct
import sys

from tailwatch.conventions import NS_PER_MS

# Longer than a batch under a tight deadline, and short enough for the front to keep its timers.
TURN_NS = 25 * NS_PER_MS

_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}  # Python has no function for this system call.
_SCHED_ATTR = struct.Struct("=IIQiIQQQ")  # Size, policy, flags, nice, priority, runtime, 2 unused.


def has_one_core() -> bool:
    return sys.platform == "linux" and len(os.sched_getaffinity(0)) == 1


def take_turns_on_one_core() -> None:
    """If this process has one core, let whatever runs there finish before it does.

    By default a process that wakes takes the core, and one that runs loses it after a few
    milliseconds. Each request would then interrupt the model, and a batch would hold up the
    replies to the last one. Linux grants the longer turn from 6.12 on. Some sandboxes forbid the
    call, which costs only speed.
    """
    if sys.platform == "linux" and has_one_core():
        number = _SCHED_SETATTR.get(platform.machine())
        if number and os.sched_getscheduler(0) in (os.SCHED_OTHER, os.SCHED_BATCH):
            nice = os.getpriority(os.PRIO_PROCESS, 0)
            wanted = _SCHED_ATTR.pack(_SCHED_ATTR.size, os.SCHED_BATCH, 0, nice, 0, TURN_NS, 0, 0)
            ctypes.CDLL(None).syscall(number, 0, wanted, 0)
