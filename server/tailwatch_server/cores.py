"""How the front and its replicas share a single core."""

import os
import sys
from contextlib import suppress


def take_turns_on_one_core() -> None:
    """If this process has one core, let whatever runs there finish before it does.

    By default a process that wakes takes the core. Each request would then interrupt the model,
    and each batch would begin before the front had written the replies to the last one.
    """
    if sys.platform == "linux" and len(os.sched_getaffinity(0)) == 1:
        with suppress(PermissionError):  # Some sandboxes forbid it, which costs only speed.
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
