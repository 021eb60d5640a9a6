"""Child processes that never outlive their parent."""

import fcntl
import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from multiprocessing.process import BaseProcess
from typing import Any

from tailwatch.errors import UserError

STOP_GRACE_S = 10

log = logging.getLogger("tailwatch")


def start_child(name: str, target: Callable[..., object], *args: Any) -> BaseProcess:
    """Run `target(*args)` in a fresh interpreter. Sockets among the arguments are passed on.

    The child gets SIGTERM when its parent ends, even by `kill -9`. Ctrl-C does not reach it, so
    the parent decides the order in which its children stop.
    """
    context = multiprocessing.get_context("spawn")
    child = context.Process(target=_run, args=(target, args), name=name)
    child.start()
    return child


def stop_children(children: Iterable[BaseProcess]) -> None:
    """Stop each in turn: SIGTERM, and SIGKILL if it has not ended after the grace period."""
    for child in children:
        child.terminate()
        child.join(STOP_GRACE_S)
        child.kill()
        child.join()


def kill_with_descendants(child: BaseProcess) -> None:
    """SIGKILL for the child, and for all that it started and that stayed in its process group."""
    assert child.pid
    child.kill()
    with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group of zombies.
        os.killpg(child.pid, signal.SIGKILL)
    child.join()


def live_as_long_as_parent() -> None:
    """For a child with nothing to save: it ignores SIGTERM, and its group dies with the parent.

    systemd sends SIGTERM to every process at once, while the parent still needs this one.
    """
    # Not SIG_IGN, which the programs that it runs would inherit.
    signal.signal(signal.SIGTERM, lambda *_: None)
    signal.siginterrupt(signal.SIGTERM, False)
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    if sys.platform == "linux":
        # The kernel sends the signal when the parent's end of this pipe closes, so it needs no
        # GIL. PR_SET_PDEATHSIG would reach one process only, and follows a thread of the parent.
        parent = multiprocessing.parent_process()
        assert parent is not None
        pipe = parent.sentinel
        fcntl.fcntl(pipe, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(pipe, fcntl.F_SETFL, fcntl.fcntl(pipe, fcntl.F_GETFL) | os.O_ASYNC)
        if not parent.is_alive():
            raise SystemExit(1)


def start_logging() -> None:
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    log.setLevel(logging.INFO)


def _run(target: Callable[..., object], args: tuple[Any, ...]) -> None:
    # Leaving the terminal's process group is what keeps Ctrl-C away: servers such as uvicorn
    # install their own SIGINT handlers. A new session would also change CPU shares on Linux.
    os.setpgid(0, 0)
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    start_logging()
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        target(*args)
    except UserError as error:
        log.error("%s", error)
        raise SystemExit(1) from None


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)
    threading.Event().wait(STOP_GRACE_S)
    os._exit(1)
