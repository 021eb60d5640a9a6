"""The samples that the collector has not taken yet."""

import logging
import threading
from collections import deque
from collections.abc import Callable

from tailwatch.access import Denied
from tailwatch.errors import Unavailable, UserError
from tailwatch_collector.otlp.decoded import Rejections

RETRY_S = 2
POST_BYTES = 256 << 10  # Exports that are joined end to end make one export.
LAST_TRY_S = 3

log = logging.getLogger("tailwatch")


class Backlog:
    """Sends in order from a thread. When it is full, the oldest samples are dropped."""

    def __init__(self, post: Callable[[bytes], Rejections], capacity_bytes: int) -> None:
        self._post, self._capacity_bytes = post, capacity_bytes
        self._exports: deque[bytes] = deque()
        self._size_bytes = 0
        self._changed = threading.Condition()
        self._closing = False
        self._said: set[str] = set()
        self._thread = threading.Thread(target=self._run, name="backlog", daemon=True)
        self._thread.start()

    def offer(self, export: bytes) -> None:
        with self._changed:
            self._exports.append(export)
            self._size_bytes += len(export)
            while self._size_bytes > self._capacity_bytes and len(self._exports) > 1:
                self._size_bytes -= len(self._exports.popleft())
                self._say("The oldest samples are dropped, to stay in agent.max_buffer_bytes.")
            self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify()
        self._thread.join(LAST_TRY_S)

    def _run(self) -> None:
        while body := self._take():
            while not self._settle(body):
                with self._changed:
                    if self._changed.wait_for(lambda: self._closing, RETRY_S):
                        return

    def _take(self) -> bytes:
        body = bytearray()
        with self._changed:
            self._changed.wait_for(lambda: self._size_bytes or self._closing)
            while self._exports and len(body) < POST_BYTES:
                body += self._exports.popleft()
            self._size_bytes -= len(body)
        return bytes(body)

    def _settle(self, body: bytes) -> bool:
        try:
            for why in self._post(body):
                self._say(f"The collector rejects some samples: {why}.")
        except (Unavailable, Denied):  # A token may yet be added at the collector.
            return False
        except UserError as error:
            self._say(f"The collector refuses samples: {error}")
        return True

    def _say(self, problem: str) -> None:
        if problem not in self._said and len(self._said) < 100:
            self._said.add(problem)
            log.warning("%s", problem)
