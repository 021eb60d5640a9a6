"""Two threads behind the writer: one seals commits into the tables, one keeps the tables tidy.

They are apart so that a long merge never delays fresh data.
"""

import logging
import threading
import time
from collections.abc import Callable

from tailwatch_store.hot import HotStore

SEAL_EVERY_S = 1.0
MAINTAIN_EVERY_S = 4.0
LOG_EVERY_S = 60

log = logging.getLogger("tailwatch")


class Upkeep:
    def __init__(self, hot: HotStore) -> None:
        self._hot = hot
        self._stopping = threading.Event()
        self._unsealed = threading.Event()
        self._unsealed.set()  # A crash may have left rows behind.
        self._logged_s: dict[str, float] = {}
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
        while self._unsealed.wait() and not self._stopping.is_set():
            self._unsealed.clear()
            due_s = time.monotonic() + SEAL_EVERY_S
            if not self._attempt("seal new rows", self._hot.seal):
                self._unsealed.set()
            if self._stopping.wait(due_s - time.monotonic()):
                return

    def _maintain(self) -> None:
        while not self._stopping.wait(MAINTAIN_EVERY_S):
            for name, table in self._hot.tables.items():
                self._attempt(f"compact {name}", table.maintain)

    def _attempt(self, job: str, work: Callable[[], None]) -> bool:
        """Both jobs are safe to repeat, so a fault such as a full disk only delays them."""
        try:
            work()
        except Exception as error:
            if time.monotonic() >= self._logged_s.get(job, -LOG_EVERY_S) + LOG_EVERY_S:
                self._logged_s[job] = time.monotonic()
                message = "Cannot %s, and will try again: %s"
                log.error(message, job, error, exc_info=not isinstance(error, OSError))
            return False
        return True
