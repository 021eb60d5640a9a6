"""Alerts when a series leaves the range that it has covered so far."""

from dataclasses import astuple
from typing import Any, Self

from tailwatch_analyzer.detection.series.alert import Alert, Kind

WARM_UP_POINTS = 36
MARGIN = 0.25


class SeriesWatch:
    def __init__(self, both_directions: bool = False) -> None:
        self._both = both_directions
        self._alert: Alert | None = None
        self._count = self._first_s = 0
        self._low = self._high = self._mean = 0.0

    @property
    def alert(self) -> Alert | None:
        return self._alert

    def observe(self, time_s: int, value: float, troubled: bool = False) -> None:
        """A troubled point is neither judged nor learned."""
        if troubled:
            return
        if not self._count:
            self._first_s, self._low, self._high = time_s, value, value
        room = MARGIN * abs(self._mean)
        is_out = value > self._high + room or (self._both and value < self._low - room)
        if is_out and self._count >= WARM_UP_POINTS:
            period = (self._first_s, time_s)
            self._alert = self._alert or Alert(
                Kind.SHIFT, time_s, time_s, value, self._mean, period
            )
            return
        self._alert = None
        self._count += 1
        self._mean += (value - self._mean) / self._count
        self._low, self._high = min(self._low, value), max(self._high, value)

    def season(self, time_s: int) -> float:
        """The usual level at that time of day and week, over the overall usual level."""
        return 1.0

    def accept(self) -> None:
        """The present level is normal from now on."""
        self._alert, self._count = None, 0

    def dump(self) -> dict[str, Any]:
        return {
            "both": self._both,
            "alert": self._alert and astuple(self._alert),
            "seen": [self._count, self._first_s, self._low, self._high, self._mean],
        }

    @classmethod
    def load(cls, state: dict[str, Any]) -> Self:
        watch = cls(state["both"])
        watch._count, watch._first_s, watch._low, watch._high, watch._mean = state["seen"]
        if state["alert"]:
            kind, onset_s, raised_s, level, usual, period = state["alert"]
            watch._alert = Alert(Kind(kind), onset_s, raised_s, level, usual, tuple(period))
        return watch
