"""The one thread that commits. It takes exports in groups, since a commit has a fixed cost."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

from tailwatch.config import Collector
from tailwatch.errors import Unavailable
from tailwatch_collector.otlp import counters
from tailwatch_collector.otlp.admission import Cardinality
from tailwatch_collector.otlp.attributes import Attributes
from tailwatch_collector.otlp.decoded import Decoded, Rejections
from tailwatch_collector.otlp.errors import TooLarge
from tailwatch_collector.otlp.metrics import decode_metrics
from tailwatch_collector.otlp.signals import METRICS, TRACES, Export
from tailwatch_collector.otlp.spans import decode_spans
from tailwatch_store.hot import HotStore
from tailwatch_store.repeats import SERIES

# Unpaced, a trickle of small exports would spend a whole core on commits.
PACE_S = 0.05
ENOUGH_ITEMS = 2048  # With this many waiting, the fixed cost no longer matters.
GROUP_ITEMS, GROUP_BYTES = 16_384, 32 << 20
UNREADY_S = 5  # How long a storage fault counts, if no later commit shows that it is over.
SERVICE = ("environment", "namespace", "service")

log = logging.getLogger("tailwatch")


@dataclass(frozen=True)
class _Waiting:
    export: Export
    outcome: Future[Rejections] = field(default_factory=Future)


class Writer:
    def __init__(self, hot: HotStore, settings: Collector, on_commit: Callable[[], None]) -> None:
        self._hot = hot
        self._attributes = Attributes(settings.keep_sensitive, hot.folder.read_key())
        self._sample_rates = settings.sample_rates
        self._services = Cardinality(SERVICE, settings.max_services, "services", "max_services")
        self._series = Cardinality(SERIES, settings.max_series, "metric series", "max_series")
        self._capacity_bytes = settings.max_queue_bytes
        self._on_commit = on_commit
        self._changed = threading.Condition()
        self._queue: deque[_Waiting] = deque()
        self._queued_items = 0
        self._held_bytes = 0  # Queued, or being committed.
        self._closing = False
        self._fault_at_s: float | None = None
        counters.QUEUE_BYTES.labels("commit").set_function(lambda: self._held_bytes)
        counters.QUEUE_CAPACITY_BYTES.labels("commit").set(self._capacity_bytes)
        self._thread = threading.Thread(target=self._run, name="writer")
        self._thread.start()

    def submit(self, export: Export) -> Future[Rejections]:
        """Queue an export. The future is done once it is durable."""
        if export.size_bytes > self._capacity_bytes:
            raise TooLarge(
                f"These {export.items} items, each with its resource, would take "
                f"{export.size_bytes} bytes, and the queue holds {self._capacity_bytes}. "
                "Send smaller batches."
            )
        waiting = _Waiting(export)
        waiting.outcome.set_running_or_notify_cancel()  # A sender that hangs up cancels nothing.
        with self._changed:
            if self._closing:
                raise Unavailable("The collector is stopping. Try again.")
            if self._held_bytes + export.size_bytes > self._capacity_bytes:
                raise Unavailable("The collector's queue is full. Try again.")
            self._queue.append(waiting)
            self._queued_items += export.items
            self._held_bytes += export.size_bytes
            if len(self._queue) == 1 or self._queued_items >= ENOUGH_ITEMS:
                self._changed.notify()
        return waiting.outcome

    def is_ready(self) -> bool:
        fault_at_s = self._fault_at_s
        recovered = fault_at_s is None or time.monotonic() - fault_at_s > UNREADY_S
        return recovered and not self._closing

    def close(self) -> None:
        """Refuse new exports, and commit those that are queued."""
        with self._changed:
            self._closing = True
            self._changed.notify()
        self._thread.join()

    def _run(self) -> None:
        due_s = 0.0
        while group := self._take(due_s):
            due_s = time.monotonic() + PACE_S
            self._settle(group)
            with self._changed:
                self._held_bytes -= sum(waiting.export.size_bytes for waiting in group)
            del group

    def _take(self, due_s: float) -> list[_Waiting]:
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._closing)
            self._changed.wait_for(
                lambda: self._queued_items >= ENOUGH_ITEMS or self._closing,
                due_s - time.monotonic(),
            )
            group: list[_Waiting] = []
            items = size_bytes = 0
            while self._queue and items < GROUP_ITEMS and size_bytes < GROUP_BYTES:
                group.append(self._queue.popleft())
                items += group[-1].export.items
                size_bytes += group[-1].export.size_bytes
            self._queued_items -= items
            return group

    def _settle(self, group: Sequence[_Waiting]) -> None:
        try:
            rejections = self._commit([waiting.export for waiting in group])
        except Unavailable as fault:
            if self._fault_at_s is None:
                log.error("%s Senders are told to retry.", fault)
            self._fault_at_s = time.monotonic()
            for waiting in group:
                waiting.outcome.set_exception(Unavailable(f"{fault} Try again."))
        except BaseException as bug:  # A panic in ptars is not an Exception.
            if len(group) == 1:
                failure = RuntimeError("The export could not be decoded.")
                failure.__cause__ = bug
                group[0].outcome.set_exception(failure)
                return
            for waiting in group:  # One export must not take the others down with it.
                self._settle([waiting])
        else:
            if self._fault_at_s is not None:
                log.info("Telemetry is being stored again.")
            self._fault_at_s = None
            for waiting, rejected in zip(group, rejections, strict=True):
                waiting.outcome.set_result(rejected)

    def _commit(self, exports: Sequence[Export]) -> list[Rejections]:
        rows = {}
        rejections: dict[int, Rejections] = {}
        for signal, decode in ((TRACES, self._spans), (METRICS, self._points)):
            bodies = {at: each.body for at, each in enumerate(exports) if each.signal is signal}
            if bodies and signal.table:
                decoded = decode(list(bodies.values()))
                rows[signal.table] = decoded.rows
                rejections.update(zip(bodies, decoded.rejections, strict=True))
        if any(map(len, rows.values())):
            self._hot.commit(rows)
            self._on_commit()
        return [rejections[at] for at in range(len(exports))]

    def _spans(self, bodies: Sequence[bytes]) -> Decoded:
        decoded = decode_spans(bodies, self._attributes, self._sample_rates)
        return self._services.admit(decoded, time.monotonic())

    def _points(self, bodies: Sequence[bytes]) -> Decoded:
        decoded = self._services.admit(decode_metrics(bodies, self._attributes), time.monotonic())
        return self._series.admit(decoded, time.monotonic())
