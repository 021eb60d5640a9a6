"""Forwards exports to the collector. A sender is answered only once the collector has answered."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor

from tailwatch.errors import Unavailable
from tailwatch_collector.agent.upstream import Upstream
from tailwatch_collector.otlp.decoded import Rejections
from tailwatch_collector.otlp.signals import Export

CONNECTIONS = 16
MAX_EXPORTS, MAX_BYTES = 256, 16 << 20  # One export alone may be larger.


class Relay:
    def __init__(self, upstream: Upstream) -> None:
        self._upstream = upstream
        self._pool = ThreadPoolExecutor(CONNECTIONS, "relay")
        self._lock = threading.Lock()
        self._held: dict[Future[Rejections], int] = {}  # With their sizes.

    def submit(self, export: Export) -> Future[Rejections]:
        size_bytes = len(export.body)
        with self._lock:
            is_full = sum(self._held.values()) + size_bytes > MAX_BYTES
            if self._held and (is_full or len(self._held) >= MAX_EXPORTS):
                raise Unavailable("The agent has too much waiting for the collector. Try again.")
            answer = self._pool.submit(self._upstream.post, export.signal, export.body)
            self._held[answer] = size_bytes
        answer.add_done_callback(self._release)
        return answer

    def is_ready(self) -> bool:
        """Even with the collector down: the agent goes on sampling, and a restart cures nothing."""
        return True

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _release(self, answer: Future[Rejections]) -> None:
        with self._lock:
            del self._held[answer]
