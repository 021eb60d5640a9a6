"""Two threads behind the writer: one seals commits into the tables, one keeps the tables tidy.

They are apart so that a long merge never delays fresh data.
"""

import logging
import threading
import time
from collections.abc import Callable

from prometheus_client import generate_latest

from tailwatch_collector.otlp import counters
from tailwatch_collector.otlp.signals import SIGNALS
from tailwatch_store import inbox
from tailwatch_store.folder import Folder
from tailwatch_store.hot import MAX_UNSEALED_BYTES, HotStore
from tailwatch_store.vitals import write_vitals

SEAL_EVERY_S = 1.0
LOOK_EVERY_S = 0.5  # At the inbox.
MAINTAIN_EVERY_S = 4.0
LOG_EVERY_S = 60

log = logging.getLogger("tailwatch")


class Upkeep:
    def __init__(self, hot: HotStore, folder: Folder) -> None:
        self._hot = hot
        self._folder = folder
        self._stopping = threading.Event()
        self._unsealed = threading.Event()
        self._unsealed.set()  # A crash may have left rows behind.
        self._logged_s: dict[str, float] = {}
        self._vitals = b""
        counters.QUEUE_BYTES.labels("seal").set_function(lambda: hot.unsealed_bytes)
        counters.QUEUE_CAPACITY_BYTES.labels("seal").set(MAX_UNSEALED_BYTES)
        self._sealer = threading.Thread(target=self._seal, name="sealer")
        self._sealer.start()
        self._maintainer = threading.Thread(target=self._maintain, name="maintainer")
        self._maintainer.start()

    def note_commit(self) -> None:
        self._unsealed.set()

    def close(self) -> None:
        """Seal what is left. Call it after the last commit."""
        self._stopping.set()
        self._unsealed.set()
        self._sealer.join()
        self._attempt("seal new rows", self._hot.seal)
        self._maintainer.join()

    def _seal(self) -> None:
        while not self._stopping.is_set():
            due_s = 0.0
            if self._unsealed.wait(LOOK_EVERY_S):
                self._unsealed.clear()
                due_s = time.monotonic() + SEAL_EVERY_S
                if not self._attempt("seal new rows", self._hot.seal):
                    self._unsealed.set()
            self._attempt("adopt imported rows", self._adopt)
            self._attempt("write the collector's counters", self._report)
            self._stopping.wait(due_s - time.monotonic())

    def _adopt(self) -> None:
        for path in inbox.waiting(self._folder):
            if not self._stopping.is_set():
                inbox.adopt(self._hot, path)
                self._hot.seal()  # A long import must not hold live data back.

    def _report(self) -> None:
        for signal in SIGNALS:
            if signal.table:
                counters.DUPLICATES.labels(signal.name).inc(self._hot.repeated.pop(signal.table, 0))
        if (text := generate_latest(counters.REGISTRY)) != self._vitals:
            write_vitals(self._folder, text)
            self._vitals = text

    def _maintain(self) -> None:
        while not self._stopping.wait(MAINTAIN_EVERY_S):
            for name, table in self._hot.tables.items():
                self._attempt(f"compact {name}", table.maintain)
            self._attempt("tidy the inbox", lambda: inbox.sweep(self._folder))

    def _attempt(self, job: str, work: Callable[[], None]) -> bool:
        """Every job is safe to repeat, so a fault such as a full disk only delays it."""
        try:
            work()
        except Exception as error:
            if time.monotonic() >= self._logged_s.get(job, -LOG_EVERY_S) + LOG_EVERY_S:
                self._logged_s[job] = time.monotonic()
                message = "Cannot %s, and will try again: %s"
                log.error(message, job, error, exc_info=not isinstance(error, OSError))
            return False
        return True
