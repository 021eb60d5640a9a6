"""Child processes that never outlive their parent."""

import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterable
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
