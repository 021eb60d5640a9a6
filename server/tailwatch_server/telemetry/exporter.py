"""The process that encodes telemetry and posts it to the collector."""

import logging
import queue
import socket
import threading
import time
from contextlib import suppress

import httpx

from tailwatch.config import Serve
from tailwatch.conventions import NS_PER_S
from tailwatch.network import is_loopback
from tailwatch_server.telemetry.gauges import ReplicaGauges
from tailwatch_server.telemetry.otlp import encode_gauges, encode_traces
from tailwatch_server.telemetry.records import Identity, Report
from tailwatch_server.workers import receive

TRACES, METRICS = "/v1/traces", "/v1/metrics"
# A little under a second, so that jitter does not skip to the report after the one that is due.
GAUGES_EVERY_NS = 0.9 * NS_PER_S
# A minute of exports, and about 50 MB at the sampling budget. Past it the oldest are dropped.
MAX_EXPORTS = 180
RETRY_S = 1
RETRYABLE = {429, 502, 503, 504}

log = logging.getLogger("tailwatch")


def run_exporter(channel: socket.socket, identity: Identity, settings: Serve) -> None:
    sender = Sender(settings)
    gauges = ReplicaGauges()
    for report in receive(channel, Report):
        now_ns, unix_ns = time.monotonic_ns(), time.time_ns()
        if report.records:
            sender.offer(TRACES, encode_traces(identity, report, unix_ns - now_ns))
        due = now_ns - gauges.read_ns >= GAUGES_EVERY_NS
        if due and (readings := gauges.read(report.replica_pids, now_ns)):
            sender.offer(METRICS, encode_gauges(identity, readings, unix_ns))
    sender.finish()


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
        self._exports: queue.Queue[tuple[str, bytes]] = queue.Queue(MAX_EXPORTS)
        self._problems: dict[str, str | None] = {}
        self._finishing = False
        threading.Thread(target=self._send_all, daemon=True).start()

    def offer(self, path: str, body: bytes) -> None:
        if self._exports.full():
            with suppress(queue.Empty):
                self._exports.get_nowait()
                self._exports.task_done()
        self._exports.put((path, body))

    def finish(self) -> None:
        """Give what is left one try each."""
        self._finishing = True
        self._exports.join()

    def _send_all(self) -> None:
        while True:
            path, body = self._exports.get()
            while not self._post(path, body) and not self._finishing:
                time.sleep(RETRY_S)
            self._exports.task_done()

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
