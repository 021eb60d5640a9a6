"""The server's one handle on telemetry.

telemetry = Telemetry(socket.gethostname(), port, settings)
task = asyncio.create_task(telemetry.run())  # Always: /metrics needs it without --otlp too.
recorder = telemetry.watch("fraud", driver.status)  # `status` gives a `facts.Status`.
recorder.batch(batch := BatchRecord(telemetry.instance("replica-1"), …))
recorder.request(Record(…))
Response(telemetry.metrics(), media_type=METRICS_TYPE)  # GET /metrics
"""

import asyncio
import time
from collections.abc import Callable

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from tailwatch.config import Serve
from tailwatch_server.telemetry.exporter import run_exporter
from tailwatch_server.telemetry.exposition import Page
from tailwatch_server.telemetry.facts import Status
from tailwatch_server.telemetry.recorder import Recorder
from tailwatch_server.telemetry.reports import Node, Report
from tailwatch_server.workers import Worker

METRICS_TYPE = CONTENT_TYPE_PLAIN_0_0_4
# A fold holds the loop for about a microsecond a request, so under load they come more often.
FOLD_EVERY_S, BUSY_FOLD_EVERY_S, RECORDS_A_FOLD = 0.2, 0.04, 400
MAX_UNSENT_BYTES = 16 << 20  # Past this the exporter is stuck, and new reports are dropped.
LAST_EXPORT_S = 2


class Telemetry:
    def __init__(self, host: str, port: int, settings: Serve) -> None:
        self._node = Node(host, port)
        self._recorders: dict[str, Recorder] = {}
        self._exporter = (
            Worker("exporter", run_exporter, self._node, settings) if settings.otlp else None
        )

    def instance(self, name: str) -> str:
        """The `service.instance.id` of a replica, such as `replica-1`. It outlasts a restart."""
        return self._node.instance(name)

    def watch(self, model: str, status: Callable[[], Status]) -> Recorder:
        """One recorder serves all of a model's versions. The model's name is its service's."""
        self._recorders[model] = Recorder(model, status)
        return self._recorders[model]

    def forget(self, model: str) -> None:
        """The model has been unloaded, and its last request has ended."""
        self._fold()
        del self._recorders[model]

    def metrics(self) -> bytes:
        self._fold()
        return generate_latest(Page(self._recorders.values(), time.monotonic_ns()))

    async def run(self) -> None:
        """Count and report until cancelled, and once more then."""
        exporter = self._exporter
        running = asyncio.ensure_future(
            exporter.keep_running(LAST_EXPORT_S) if exporter else asyncio.Event().wait()
        )
        try:
            wait_s = FOLD_EVERY_S
            while not running.done():
                await asyncio.sleep(wait_s)
                wait_s *= RECORDS_A_FOLD / (1 + sum(r.pending for r in self._recorders.values()))
                wait_s = min(max(wait_s, BUSY_FOLD_EVERY_S), FOLD_EVERY_S)
                self._fold()
            running.result()
        finally:
            self._fold()
            running.cancel()
            await asyncio.wait([running])

    def _fold(self) -> None:
        now_ns = time.monotonic_ns()
        for recorder in self._recorders.values():
            recorder.fold(now_ns, self._send if self._exporter else None)

    def _send(self, report: Report) -> bool:
        exporter = self._exporter
        if not exporter or not exporter.pid or exporter.unsent_bytes() > MAX_UNSENT_BYTES:
            return False
        exporter.send(report)
        return True
