"""What the hour of the day and of the week adds to a series.

    an hour's mean = level + daily[hour of day] + weekly[hour of week] + events[hour of week]

This is additive Holt-Winters with two seasons, on hourly means, so it takes any step, and zeros.
An hour's error is clipped before it is learned, or one spike would be expected back tomorrow. What
is clipped at the same hour of two weeks running, such as a Sunday's batch job, is a weekly event.
"""

from dataclasses import dataclass, field
from math import copysign
from statistics import fmean

from tailwatch_analyzer.detection.series.units import HOUR_S, short

DAY, WEEK = 24, 168  # Hours.
DAILY_GAIN = 0.1
WEEKLY_GAIN = 0.5
LEVEL_HOURS = 48
SCATTER_HOURS = 72
CLIP = 3.0  # Times the mean error.
LEAST_EVENT = 0.1  # Of the level.


@dataclass
class Seasons:
    daily: list[float] = field(default_factory=lambda: [0] * DAY)
    days_seen: list[int] = field(default_factory=lambda: [0] * DAY)
    weekly: list[float] = field(default_factory=lambda: [0] * WEEK)
    # By the hour of the week, as text because JSON has no other keys.
    events: dict[str, float] = field(default_factory=dict)
    surprises: dict[str, float] = field(default_factory=dict)  # Seen once so far.
    level: float = 0.0
    centre: float = 0.0  # The mean of `daily`.
    overall: float = 0.0  # The mean of all hours of the week.
    scatter: float = 0.0
    errors: int = 0
    # The hour in progress.
    hour: int = 0
    total: float = 0.0
    points: int = 0
    alerted: bool = False

    def event(self, time_s: int) -> float:
        return self.events.get(str(time_s // HOUR_S % WEEK), 0.0) if self.events else 0.0

    def offset(self, time_s: int) -> float | None:
        """Without events. None until some hour of the day, and this one, has come round again."""
        hour = time_s // HOUR_S
        if not self.days_seen[hour % DAY] or not (self.errors or self.days_seen[self.hour % DAY]):
            return None
        return self.daily[hour % DAY] - self.centre + self.weekly[hour % WEEK]

    def ratio(self, time_s: int) -> float:
        offset = self.offset(time_s)
        if offset is None or self.overall <= 0:
            return 1.0
        usual = self.level + self.centre + offset + self.event(time_s)
        return usual / self.overall if usual > 0 else 1.0

    def turn_to(self, time_s: int) -> None:
        if time_s // HOUR_S != self.hour:
            if self.points:
                self._learn(self.total / self.points)
            self.hour, self.total, self.points, self.alerted = time_s // HOUR_S, 0.0, 0, False

    def add(self, value: float, alerted: bool) -> None:
        """`value` is without its event. An alerted hour can only become a weekly event."""
        self.total += value
        self.points += 1
        self.alerted |= alerted

    def scale(self, ratio: float) -> None:
        for hours in (self.daily, self.weekly):
            hours[:] = [short(each * ratio) for each in hours]
        self.events = {hour: short(each * ratio) for hour, each in self.events.items()}
        self.surprises, self.total, self.points = {}, 0.0, 0
        self.scatter *= ratio
        self.level *= ratio
        self._sum_up()

    def _learn(self, mean: float) -> None:
        of_day, of_week = self.hour % DAY, self.hour % WEEK
        if self.days_seen[of_day]:
            error = mean - self.level - self.daily[of_day] - self.weekly[of_week]
            if self._is_event(str(of_week), error) or self.alerted:
                self._sum_up()
                return
            error = self._clipped(error)
            gain = max(1 / (self.days_seen[of_day] + 1), DAILY_GAIN)
            self.level += error / LEVEL_HOURS
            self.daily[of_day] = short(self.daily[of_day] + gain * error)
            self.weekly[of_week] = short(self.weekly[of_week] + WEEKLY_GAIN * (1 - gain) * error)
        elif self.alerted:
            return
        else:
            self.daily[of_day] = short(mean - self.level)
        self.days_seen[of_day] += 1
        self._sum_up()

    def _is_event(self, hour: str, error: float) -> bool:
        before = self.surprises.pop(hour, 0.0)
        least = LEAST_EVENT * abs(self.overall)
        if abs(error) <= max(CLIP * self.scatter, least):
            return False
        if before * error <= 0:
            self.surprises[hour] = short(error)
            return False
        size = self.events.pop(hour, 0.0) + min(before, error, key=abs)
        if abs(size) > least:
            self.events[hour] = short(size)
        return True

    def _clipped(self, error: float) -> float:
        self.errors += 1
        size = min(abs(error), CLIP * self.scatter) if self.errors > DAY / 2 else abs(error)
        # A little of what was cut off counts, so that a scatter of zero can grow.
        seen = size + (abs(error) - size) / DAY
        self.scatter += (seen - self.scatter) / min(self.errors, SCATTER_HOURS)
        return copysign(size, error)

    def _sum_up(self) -> None:
        known = [each for each, days in zip(self.daily, self.days_seen, strict=True) if days]
        self.centre = fmean(known or [0])
        by_week = (sum(self.weekly) + sum(self.events.values())) / WEEK
        self.overall = self.level + self.centre + by_week
