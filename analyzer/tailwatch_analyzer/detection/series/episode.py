"""One stretch of trouble: what kind it is, when it has got worse and when it is over."""

from dataclasses import dataclass, field
from itertools import pairwise

from tailwatch_analyzer.detection.series.alert import Alert, Kind
from tailwatch_analyzer.detection.series.ranges import LEAST_CHANGE, Ranges
from tailwatch_analyzer.detection.series.units import DAY_S, HOUR_S

SPIKE_S = HOUR_S  # What lasts longer is a shift.
QUIET_S = 600
FICKLE_QUIET_S = HOUR_S  # For trouble that is faint, or has come back once already.
QUIET_SHARE = 0.25  # Of the episode's length: a lull says less the longer it has lasted.
LONGEST_QUIET_S = 6 * HOUR_S
DRIFT_DAYS = 2
# A shift that goes on growing so is a drift. Two days could be the end of a weekend.
GROWTH_DAYS, DRIFT_A_DAY = 3, 0.02


@dataclass
class Episode:
    sign: int
    kind: str
    onset_s: int
    raised_s: int
    usual_period: list[int]
    is_fickle: bool
    lasting: str = Kind.SHIFT  # What a spike is if it lasts: a drift, if it came on top of one.
    level: float = 0.0
    usual: float = 0.0
    last_s: int = 0  # Of the latest point beyond a limit.
    calm_s: int = 0  # Seen since then. A gap is not calm.
    # How far from usual the points went, on `day` and on the day before.
    day: int = 0
    furthest: float = 0.0
    furthest_before: float = 0.0
    total: float = 0.0  # Of the day's points, without their season.
    points: int = 0
    means: list[float] = field(default_factory=list)  # Of the last days.

    @property
    def alert(self) -> Alert:
        from_s, to_s = self.usual_period
        return Alert(
            Kind(self.kind), self.onset_s, self.raised_s, self.level, self.usual, (from_s, to_s)
        )

    @property
    def quiet_s(self) -> float:
        least = FICKLE_QUIET_S if self.is_fickle else QUIET_S
        return min(max(QUIET_SHARE * (self.last_s - self.onset_s), least), LONGEST_QUIET_S)

    def is_outdone(self, time_s: int, distance: float, usual: float, reach: float) -> bool:
        """Whether a point is a spike even by the standards of this episode."""
        furthest = max(self.furthest, self.furthest_before)
        height = abs(usual + self.sign * furthest)
        growth = abs(self.level / self.usual) if self.means and self.usual else 1
        room = max(reach * growth, LEAST_CHANGE * height)
        return time_s - self.raised_s > SPIKE_S and distance > furthest + room

    def go_on(self, time_s: int, point: float, average: float, usual: float) -> None:
        """Take a point that is beyond a limit."""
        if self.kind == Kind.SPIKE and time_s - self.onset_s > SPIKE_S:
            self.kind = self.lasting
        if self.kind != Kind.SPIKE:
            self.level, self.usual = average, usual
        elif not self.last_s or self.sign * (point - self.level) > 0:
            self.level, self.usual = point, usual
        self.last_s, self.calm_s = time_s, 0

    def note(self, time_s: int, distance: float, flat_distance: float) -> None:
        """Take any point."""
        if (day := (time_s - self.raised_s) // DAY_S) != self.day:
            self.day, self.furthest, self.furthest_before = day, 0.0, self.furthest
            self.means = [*self.means[-GROWTH_DAYS:], self.total / self.points]
            self.total, self.points = 0.0, 0
            growth = [after - before for before, after in pairwise(self.means)]
            if len(growth) == GROWTH_DAYS and min(growth) > DRIFT_A_DAY * abs(self.usual):
                self.kind = Kind.DRIFT
        self.furthest = max(self.furthest, distance)
        self.total += flat_distance
        self.points += 1


def drift_onset_s(ranges: Ranges, sign: int, distance: float) -> int | None:
    """When the climb began, if the last days had come a quarter of this distance already."""
    if ranges.trend and ranges.trend[0] == sign and ranges.day - ranges.trend[2] <= DRIFT_DAYS:
        return ranges.trend[1]
    climbed = [sign * (level - ranges.usual) for level in ranges.levels]
    if len(climbed) <= DRIFT_DAYS or climbed[-1] < distance / 4 or min(climbed[-DRIFT_DAYS:]) <= 0:
        return None
    at = len(climbed) - DRIFT_DAYS
    while at > 1 and climbed[at - 1] > min(climbed[max(at - 3, 0) : at - 1]) + distance / 20:
        at -= 1
    return ranges.start_s(ranges.days[at])
