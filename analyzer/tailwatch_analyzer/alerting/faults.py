"""Remembers which of the analyzer's jobs keep failing."""

import logging
from dataclasses import dataclass

from tailwatch.errors import Unavailable

# A job that is started afresh after each fault can work for half a minute before it fails again.
OVER_AFTER_S = 60
LASTING_S = 30
LASTING_COUNT = 3

log = logging.getLogger("tailwatch")


@dataclass(frozen=True)
class Streak:
    first_s: float
    last_s: float
    count: int
    error: str

    @property
    def lasting(self) -> bool:
        return self.count >= LASTING_COUNT and self.last_s - self.first_s >= LASTING_S


def extended(streak: Streak | None, error: str, now_s: float) -> Streak:
    return Streak(
        streak.first_s if streak else now_s, now_s, streak.count + 1 if streak else 1, error
    )


class Faults:
    def __init__(self) -> None:
        self._streaks: dict[str, Streak] = {}

    def note(self, job: str, error: Exception, now_s: float) -> None:
        before = self.current(now_s).get(job)
        # A database's further lines hold its statement and the values in it.
        text = f"{type(error).__name__}: {error}".splitlines()[0][:200].rstrip(". ")
        self._streaks[job] = extended(before, text, now_s)
        if not before or before.error != text or before.last_s // 60 != now_s // 60:
            is_bug = not isinstance(error, OSError | Unavailable)
            message = "The analyzer's %s failed, and will be tried again: %s"
            log.error(message, job, text, exc_info=error if is_bug else None)

    def current(self, now_s: float) -> dict[str, Streak]:
        streaks = self._streaks.copy().items()
        return {job: each for job, each in streaks if abs(now_s - each.last_s) < OVER_AFTER_S}
