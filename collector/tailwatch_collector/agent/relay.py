"""Forwards exports to the collector. A sender is answered only once the collector has answered."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor

from tailwatch.errors import Unavailable
from tailwatch_collector.agent.upstream import Upstream
from tailwatch_collector.otlp.decoded import Rejections
from tailwatch_collector.otlp.signals import Export

CONNECTIONS = 16
MAX_EXPORTS, MAX_BYTES = 256, 16 << 20  # One export alone may be larger.
HOST_KEYS = {"host.name", "k8s.node.name"}


class Relay:
    def __init__(self, upstream: Upstream, host_name: str | None = None) -> None:
        """`host_name` is for senders that name no host, if they are sure to be on this one."""
        self._upstream, self._host_name = upstream, host_name
        self._pool = ThreadPoolExecutor(CONNECTIONS, "relay")
        self._lock = threading.Lock()
        self._held: dict[Future[Rejections], int] = {}  # With their sizes.

    def submit(self, export: Export) -> Future[Rejections]:
        size_bytes = len(export.body)
        with self._lock:
            is_full = sum(self._held.values()) + size_bytes > MAX_BYTES
            if self._held and (is_full or len(self._held) >= MAX_EXPORTS):
                raise Unavailable("The agent has too much waiting for the collector. Try again.")
            answer = self._pool.submit(self._forward, export)
            self._held[answer] = size_bytes
        answer.add_done_callback(self._release)
        return answer

    def is_ready(self) -> bool:
        """Even with the collector down: the agent goes on sampling, and a restart cures nothing."""
        return True

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _forward(self, export: Export) -> Rejections:
        body = _with_host(export, self._host_name) if self._host_name else export.body
        return self._upstream.post(export.signal, body)

    def _release(self, answer: Future[Rejections]) -> None:
        with self._lock:
            del self._held[answer]


def _with_host(export: Export, host_name: str) -> bytes:
    """Without a host, requests cannot be joined to this machine's samples."""
    request = export.signal.request.FromString(export.body)
    nameless = [
        group.resource
        for _, groups in request.ListFields()
        for group in groups
        if HOST_KEYS.isdisjoint(each.key for each in group.resource.attributes)
    ]
    for resource in nameless:
        resource.attributes.add(key="host.name", value={"string_value": host_name})
    return request.SerializeToString() if nameless else export.body
