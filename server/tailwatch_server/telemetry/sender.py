"""Posts exports to the collector."""

import logging
import threading
import time
from collections import deque

import httpx

from tailwatch.config import Serve
from tailwatch.network import is_loopback

TRACES, METRICS = "/v1/traces", "/v1/metrics"
# About two minutes at the default budget, and far longer at light load. Past it the oldest go.
MAX_WAITING_BYTES = 64 << 20
RETRY_S = 1
RETRYABLE = {429, 502, 503, 504}

log = logging.getLogger("tailwatch")


class Sender:
    """Posts in order from a thread, and keeps what the collector could not take yet."""

    def __init__(self, settings: Serve) -> None:
        url = httpx.URL(str(settings.otlp))
        headers = {"content-type": "application/x-protobuf"}
        if settings.otlp_token:
            headers["authorization"] = f"Bearer {settings.otlp_token.get_secret_value()}"
        self._client = httpx.Client(
            base_url=url.copy_with(path=url.path.rstrip("/").removesuffix(TRACES)),
            headers=headers,
            timeout=10,
            trust_env=not is_loopback(url.host),
        )
        self._exports: deque[tuple[str, bytes]] = deque()
        self._waiting_bytes = 0
        self._changed = threading.Condition()
        self._problems: dict[str, str | None] = {}
        self._finishing = False
        self._thread = threading.Thread(target=self._send_all, daemon=True)
        self._thread.start()

    def offer(self, path: str, body: bytes) -> None:
        with self._changed:
            self._exports.append((path, body))
            self._waiting_bytes += len(body)
            while self._waiting_bytes > MAX_WAITING_BYTES:
                self._take()
            self._changed.notify()

    def finish(self) -> None:
        """Give what is left one try each."""
        with self._changed:
            self._finishing = True
            self._changed.notify()
        self._thread.join()

    def _take(self) -> tuple[str, bytes]:
        path, body = self._exports.popleft()
        self._waiting_bytes -= len(body)
        return path, body

    def _send_all(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._exports or self._finishing)
                if not self._exports:
                    return
                path, body = self._take()
            while not self._post(path, body) and not self._finishing:
                time.sleep(RETRY_S)

    def _post(self, path: str, body: bytes) -> bool:
        """Return whether the export is settled: taken, or refused for good."""
        try:
            response = self._client.post(path, content=body)
        except httpx.HTTPError as error:
            self._note(path, f"it does not answer ({type(error).__name__})")
            return False
        self._note(path, None if response.is_success else f"it answers {response.status_code}")
        return response.status_code not in RETRYABLE

    def _note(self, path: str, problem: str | None) -> None:
        if problem == self._problems.get(path) or self._finishing:
            return
        self._problems[path] = problem
        if problem:
            log.warning("Cannot send %s to the collector: %s. Check --otlp.", path, problem)
        else:
            log.info("The collector takes %s again.", path)
