"""How far each view of a series goes on a normal day, and so where its limits are.

Real metrics have heavy tails, at which any number of standard deviations fires all day. This
assumes no distribution. It keeps each day's level, and each view's high and low. On either side:

    usual   = the median of the days' levels
    typical = the upper quartile of how far from `usual` the days went
    record  = the furthest that any day went, but at most RECORD_CAP x typical
    reach   = record + margin x the range's width, but at least LEAST_CHANGE x usual

Being quantiles of four weeks, `usual` and `typical` do not move with one spike or outage, and lag
so far behind a drift that it comes to the limit, where a fading mean would follow it.
"""

from dataclasses import dataclass, field
from itertools import compress, pairwise
from math import inf
from statistics import median

from tailwatch_analyzer.detection.series.units import DAY_S, short
from tailwatch_analyzer.detection.series.views import FLAT_POINT, JUDGED, POINT, Views

MEMORY_DAYS = 28
TYPICAL_QUANTILE = 0.75
RECORD_CAP = 2.0
MARGIN = 0.2
SEASON_MARGIN = 0.2  # More, for a view without its season: the season is only an estimate.
YOUNG_MARGIN = 0.5  # More, divided by the days of history: a few days do not show the whole range.
LEAST_CHANGE = 0.2
LEARNED_REACH = 1.25  # What goes past a limit is learned as having gone this many reaches.
LEARNED_SHARE = 0.1  # And at least this share of its way, lest a range near zero stay there.
SEASON_SHARE = 1 / 12  # Of the first day.
TREND_DAYS = 7
TREND_STEPS = 10  # A trend is this many of the changes from one day to the next.
WARM_UP_POINTS = 24
REVIEW_GROWTH = 1.25  # Limits are set anew each day, and whenever the history has grown so much.

UP, DOWN = 1, -1
Peaks = list[float | None]  # For each judged view its high, then its low.


def _no_peaks() -> Peaks:
    return [None] * (2 * len(JUDGED))


def place(view: int, sign: int) -> int:
    return 2 * JUDGED.index(view) + (sign == DOWN)


SIDES = tuple((view, sign) for view in JUDGED for sign in (UP, DOWN))  # In the order of Peaks.


@dataclass
class Ranges:
    usual: float = 0.0
    reaches: Peaks = field(default_factory=_no_peaks)  # From `usual` to the limit.
    typical: Peaks = field(default_factory=_no_peaks)
    # Past days, oldest first, counted from the first point.
    days: list[int] = field(default_factory=list)
    levels: list[float] = field(default_factory=list)
    peaks: list[Peaks] = field(default_factory=list)
    first_s: int = 0
    points: int = 0
    reviewed_points: int = 0
    is_stale: bool = False
    trend: list[int] | None = None  # Its direction, when it began, and the day it was found.
    # The day in progress.
    day: int = 0
    today: Peaks = field(default_factory=_no_peaks)
    total: float = 0.0
    points_today: int = 0
    alerted_today: int = 0
    # Hours of alerts on the first day may be its season. Then it is remembered as it really was.
    uncut: Peaks = field(default_factory=_no_peaks)
    uncut_total: float = 0.0

    def start_s(self, day: int) -> int:
        return self.first_s + day * DAY_S

    def turn_to(self, time_s: int) -> None:
        if not self.points:
            self.first_s = time_s
        if (day := (time_s - self.first_s) // DAY_S) == self.day:
            return
        # A day that was mostly an incident is left out, or a long one would become the normal.
        if self.points_today and (not self.days or 2 * self.alerted_today <= self.points_today):
            peaks, total = self.today, self.total
            if not self.days and self.alerted_today > SEASON_SHARE * self.points_today:
                peaks, total = self.uncut, self.uncut_total
            self.days.append(self.day)
            self.levels.append(short(total / self.points_today))
            self.peaks.append([None if peak is None else short(peak) for peak in peaks])
            del self.days[:-MEMORY_DAYS], self.levels[:-MEMORY_DAYS], self.peaks[:-MEMORY_DAYS]
        self.day, self.today, self.uncut, self.is_stale = day, _no_peaks(), _no_peaks(), True
        self.total, self.points_today, self.alerted_today = 0.0, 0, 0

    def add(self, views: Views, has_season: bool, alerted: bool) -> None:
        for at, (view, sign) in enumerate(SIDES):
            if views.filled[view] >= 1 and (has_season or view < FLAT_POINT):
                value, peak = views.values[view], self.today[at]
                most = self.uncut[at]
                if not self.days and (most is None or sign * (value - most) > 0):
                    self.uncut[at] = value
                if peak is None or sign * (value - peak) > 0:
                    self.today[at] = self._cut(value, at, sign, peak)
        level = views.values[FLAT_POINT if has_season else POINT]
        above, below = self.reaches[:2]
        if not self.days:
            self.uncut_total += level
        if above and below:
            level = min(max(level, self.usual - below), self.usual + above)
        self.total += level
        self.points += 1
        self.points_today += 1
        self.alerted_today += alerted

    def review(self, time_s: int, views: Views, both_directions: bool) -> None:
        """Not at every point: limits that moved with each new high would never catch a ramp."""
        is_due = self.is_stale or self.points >= REVIEW_GROWTH * self.reviewed_points
        if not is_due or self.points < WARM_UP_POINTS:
            return
        self.is_stale, self.reviewed_points = False, self.points
        self._drop_trend(both_directions)
        self.usual = median(self.levels) if self.levels else self.total / max(self.points_today, 1)
        young = YOUNG_MARGIN / max((time_s - self.first_s) / DAY_S, 1)
        for at, (view, sign) in enumerate(SIDES):
            latest = self._distances([self.today], view, sign)
            past = self._distances(self.peaks, view, sign) or latest
            if views.filled[view] < 2 or not past:
                continue
            away = [each for each in past if each > 0] or [max([0.0, *latest])]
            # Of two days the lower, so that trouble on one of them does not become typical.
            typical = away[int(TYPICAL_QUANTILE * (len(away) - 1) + 0.5 * (len(away) > 2))]
            record = min(max(away + latest), RECORD_CAP * typical)
            opposite = self._distances([*self.peaks, self.today], view, -sign)
            width = record + max(median(opposite), 0)
            margin = young + MARGIN + (SEASON_MARGIN if view >= FLAT_POINT else 0)
            self.typical[at] = short(typical)
            self.reaches[at] = short(max(record + margin * width, LEAST_CHANGE * abs(self.usual)))

    def scale(self, ratio: float) -> None:
        """As if every day had been at `ratio` times the usual level."""
        self.usual = short(self.usual * ratio)
        for peaks, level in zip(self.peaks, self.levels, strict=True):
            peaks[:] = [p if p is None else short(self.usual + (p - level) * ratio) for p in peaks]
        for each in (self.reaches, self.typical):
            each[:] = [reach and short(reach * ratio) for reach in each]
        self.levels = [self.usual] * len(self.levels)
        self.today, self.total, self.points_today, self.alerted_today = _no_peaks(), 0.0, 0, 0
        self.is_stale = True

    def _drop_trend(self, both_directions: bool) -> None:
        """Take back the days of a drift so slow that the limits went along with it.

        A fall that is no cause for an alert is the other way round: the days before it go.
        """
        levels = self.levels
        if len(levels) < TREND_DAYS:
            return
        first = median(levels[: len(levels) // 3])
        step = median(abs(after - before) for before, after in pairwise(levels))
        least = max(LEAST_CHANGE * abs(first), TREND_STEPS * step)
        sign = UP if levels[-1] > first else DOWN
        is_watched = sign == UP or both_directions
        moved = [sign * (level - first) for level in levels]
        if min(moved[-(2 if is_watched else TREND_DAYS) :]) <= least:
            return
        keep = [(each <= least / 2) == is_watched for each in moved]
        if is_watched:
            before = max(compress(self.days, (each <= least / 4 for each in moved)))
            self.trend = [sign, self.start_s(before), self.day]
        self.days, self.peaks = list(compress(self.days, keep)), list(compress(self.peaks, keep))
        self.levels = list(compress(levels, keep))

    def _cut(self, value: float, at: int, sign: int, peak: float | None) -> float:
        # A series that has never left zero has no reach, and nothing to cut a value down to.
        most = LEARNED_REACH * (self.reaches[at] or inf)
        if self.days:  # Only then is there a typical day to cap the record.
            most = max(most, LEARNED_SHARE * sign * (value - self.usual))
        cut = min(sign * value, sign * self.usual + most)
        return sign * (cut if peak is None else max(cut, sign * peak))

    def _distances(self, days: list[Peaks], view: int, sign: int) -> list[float]:
        at = place(view, sign)
        return sorted(sign * (peak - self.usual) for day in days if (peak := day[at]) is not None)
