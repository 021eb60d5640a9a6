"""Runs a replay in a process of its own. In a thread, it would hold up detection and pages."""

import multiprocessing
import os
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from tailwatch.children import kill_with_descendants, start_child
from tailwatch.errors import Unavailable, UserError

T = TypeVar("T")

LONGEST_S = 240
LONGEST_WAIT_S = 30
NICENESS = 10

_places = threading.Semaphore(2)


def apart(function: Callable[..., T], *arguments: Any) -> T:
    """`function(*arguments)`, such as `apart(predict, record, changes)`."""
    if not _places.acquire(timeout=LONGEST_WAIT_S):
        raise Unavailable("Two other replays are running. Try again when they have ended.")
    try:
        ours, theirs = multiprocessing.Pipe()
        with ours:
            with theirs:
                child = start_child("replay", _work, theirs)
            try:
                ours.send((function, arguments))
                if not ours.poll(LONGEST_S):
                    raise UserError(f"The replay took over {LONGEST_S} s. Ask for less.")
                result: T | UserError = ours.recv()
            except (EOFError, ConnectionError):
                raise Unavailable("The replay's process died. The log may say why.") from None
            finally:
                kill_with_descendants(child)
    finally:
        _places.release()
    if isinstance(result, UserError):
        raise result
    return result


def _work(pipe: Connection) -> None:
    os.nice(NICENESS)
    function, arguments = pipe.recv()
    try:
        pipe.send(function(*arguments))
    except UserError as error:
        pipe.send(error)
