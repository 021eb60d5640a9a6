"""Judges each point against the limits that the points before it set, and then learns from it."""

from dataclasses import dataclass, field
from math import isfinite
from statistics import median
from typing import Any, Self

import orjson

from tailwatch_analyzer.detection.series.alert import Alert, Kind
from tailwatch_analyzer.detection.series.episode import Episode, drift_onset_s
from tailwatch_analyzer.detection.series.ranges import DOWN, SIDES, UP, Ranges, place
from tailwatch_analyzer.detection.series.seasons import Seasons
from tailwatch_analyzer.detection.series.units import DAY_S, HOUR_S, WEEK_S
from tailwatch_analyzer.detection.series.views import (
    FLAT_POINT,
    FLAT_SHORT,
    LONG,
    POINT,
    SHORT,
    Views,
)

# Trouble comes in clusters. After an episode the limits are further out, and come back by halves.
WARY_REACH = 3.0
WARY_HALF_LIFE_S = 12 * HOUR_S
HOLD_REACH = 0.5  # An open episode lasts until the series is this far back, so it does not flap.
RELAPSE_S = 6 * HOUR_S
ACCEPT_POINTS = 12  # That measure the level which was accepted.
LARGEST = 1e100  # Sums of anything larger could overflow, and JSON has no infinity.


@dataclass
class Course:
    """Where the series has got to."""

    both_directions: bool
    last_s: int | None = None
    step_s: int = 0
    ended_s: int | None = None  # The last episode.
    calm_from_s: int | None = None
    calm_period: list[int] | None = None  # The last one of an hour or more before that.
    # Upward and downward: a running sum of the excess (CUSUM), and when it left zero.
    excess: list[float] = field(default_factory=lambda: [0.0, 0.0])
    excess_from_s: list[int] = field(default_factory=lambda: [0, 0])
    accepted: list[list[float]] | None = None  # Each point since, and what had been usual for it.


class SeriesWatch:
    def __init__(self, both_directions: bool = False) -> None:
        self._course = Course(both_directions)
        self._seasons, self._views, self._ranges = Seasons(), Views(), Ranges()
        self._episode: Episode | None = None

    @property
    def alert(self) -> Alert | None:
        return self._episode.alert if self._episode else None

    def season(self, time_s: int) -> float:
        """The usual level at that time of day and week, over the overall usual level."""
        return self._seasons.ratio(time_s)

    def accept(self) -> None:
        """The present level is normal from now on. The next points say what it is."""
        self._episode = None
        self._course = Course(self._course.both_directions, self._course.last_s, accepted=[])

    def observe(self, time_s: int, value: float, troubled: bool = False) -> None:
        """A point that is troubled, out of order or no number is neither judged nor learned."""
        course, seasons, views, ranges = self._course, self._seasons, self._views, self._ranges
        if troubled:
            self._end_calm()
        if (
            troubled
            or not isfinite(value)
            or (course.last_s is not None and course.last_s > time_s)
        ):
            return
        step_s = 0 if course.last_s is None else time_s - course.last_s
        covered_s = min(step_s, course.step_s or step_s)  # The step, but not a gap.
        course.last_s, course.step_s = time_s, step_s or course.step_s

        seasons.turn_to(time_s)
        value = min(max(value, -LARGEST), LARGEST)
        event, offset = seasons.event(time_s), seasons.offset(time_s)
        usual = ranges.usual + (offset or 0)
        if course.accepted is not None:
            self._measure(course.accepted, value, usual + event)
            return
        without_event = value - event
        event = median((0, event, value - usual)) if event else 0  # It excuses, and is not owed.
        value -= event
        views.add(POINT, value, covered_s)
        if offset is not None:
            views.add(FLAT_POINT, value - offset, covered_s)
        ranges.turn_to(time_s)
        if not self._episode:
            ranges.review(time_s, views, course.both_directions)

        alerted = self._judge(time_s, covered_s, offset, event)
        ranges.add(views, offset is not None, alerted)
        # An episode of over a week would find itself a week earlier, and pass for a weekly event.
        if not self._episode or time_s - self._episode.onset_s < WEEK_S - HOUR_S:
            seasons.add(without_event, alerted and bool(ranges.days))

    def dump(self) -> dict[str, Any]:
        parts = {name.lstrip("_"): part for name, part in vars(self).items()}
        return dict(orjson.loads(orjson.dumps(parts)))  # A deep copy, ten times as quick as asdict.

    @classmethod
    def load(cls, state: dict[str, Any]) -> Self:
        state = orjson.loads(orjson.dumps(state))
        watch = cls()
        watch._course, watch._seasons = Course(**state["course"]), Seasons(**state["seasons"])
        watch._views, watch._ranges = Views(**state["views"]), Ranges(**state["ranges"])
        watch._episode = Episode(**state["episode"]) if state["episode"] else None
        return watch

    def _judge(self, time_s: int, covered_s: int, offset: float | None, event: float) -> bool:
        """Whether the point is part of an episode."""
        values, ranges, episode = self._views.values, self._ranges, self._episode
        flat = values[POINT] - (offset or 0) - ranges.usual
        self._sum_excess(time_s, flat)
        view, sign = self._breach(time_s, offset is not None)
        distance = values[POINT] - ranges.usual
        if sign and self._is_news(time_s, sign, sign * distance):
            episode = self._episode = self._begin(time_s, view, sign, sign * flat)
        if not episode:
            if self._course.calm_from_s is None:
                self._course.calm_from_s = time_s
            return False
        episode.note(time_s, episode.sign * distance, episode.sign * flat)
        if sign == episode.sign:
            average = values[SHORT] if offset is None else values[FLAT_SHORT] + offset
            usual = ranges.usual + (offset or 0)
            episode.go_on(time_s, values[POINT] + event, average + event, usual + event)
            return True
        episode.calm_s += covered_s
        if episode.calm_s >= episode.quiet_s:
            self._episode, self._course.ended_s, ranges.is_stale = None, episode.last_s, True
            self._course.excess = [0.0, 0.0]
        return False

    def _breach(self, time_s: int, has_season: bool) -> tuple[int, int]:
        """The first view that is beyond its limit, and the direction, which is 0 if none is."""
        course, ranges, views = self._course, self._ranges, self._views
        wary = 1.0
        if course.ended_s is not None:
            wary += (WARY_REACH - 1) * 0.5 ** ((time_s - course.ended_s) / WARY_HALF_LIFE_S)
        held = self._episode.sign if self._episode else 0
        for (view, sign), reach, typical in zip(SIDES, ranges.reaches, ranges.typical, strict=True):
            if reach is None or (sign == DOWN and not course.both_directions):
                continue
            reach = max(HOLD_REACH * reach, typical or 0) if sign == held else wary * reach
            limit = ranges.usual + sign * reach
            if (has_season or view < FLAT_POINT) and views.is_beyond(view, sign, limit):
                return view, sign
        return POINT, 0

    def _is_news(self, time_s: int, sign: int, distance: float) -> bool:
        episode, ranges = self._episode, self._ranges
        if not episode:
            return True
        if sign != episode.sign:
            return time_s - episode.raised_s > HOUR_S
        reach = ranges.reaches[place(POINT, sign)] or 0
        return episode.is_outdone(time_s, distance, ranges.usual, reach)

    def _begin(self, time_s: int, view: int, sign: int, distance: float) -> Episode:
        course, ranges = self._course, self._ranges
        is_fresh = not self._episode
        is_relapse = course.ended_s is not None and time_s - course.ended_s < RELAPSE_S
        is_fickle = is_relapse or view != POINT
        if is_fresh and (onset_s := drift_onset_s(ranges, sign, distance)):
            period = [max(onset_s - DAY_S, ranges.first_s), onset_s]
            return Episode(sign, Kind.DRIFT, onset_s, time_s, period, is_fickle)
        side = sign == DOWN
        onset_s = course.excess_from_s[side] if is_fresh and course.excess[side] else time_s
        self._end_calm(onset_s)
        period = course.calm_period or [ranges.first_s, onset_s]
        under = self._episode
        is_drifting = under and under.sign == sign and Kind.DRIFT in (under.kind, under.lasting)
        lasting = Kind.DRIFT if is_drifting else Kind.SHIFT
        return Episode(sign, Kind.SPIKE, onset_s, time_s, period, is_fickle, lasting)

    def _sum_excess(self, time_s: int, flat: float) -> None:
        course, ranges = self._course, self._ranges
        for side, sign in enumerate((UP, DOWN)):
            reaches = (ranges.reaches[place(view, sign)] for view in (FLAT_SHORT, LONG, POINT))
            if (reach := next((each for each in reaches if each is not None), None)) is not None:
                if not course.excess[side]:
                    course.excess_from_s[side] = time_s
                course.excess[side] = max(course.excess[side] + sign * flat - reach / 2, 0.0)

    def _end_calm(self, until_s: int | None = None) -> None:
        course = self._course
        from_s, to_s = course.calm_from_s, until_s or course.last_s
        if from_s is not None and to_s is not None and to_s - from_s >= HOUR_S:
            course.calm_period = [max(from_s, to_s - DAY_S), to_s]
        course.calm_from_s = None

    def _measure(self, accepted: list[list[float]], value: float, usual: float) -> None:
        """Move all that is known to the accepted level. With less than a day of it, start anew."""
        accepted.append([value, usual])
        if len(accepted) < ACCEPT_POINTS:
            return
        self._course.accepted, self._views = None, Views()
        now, before = (median(each) for each in zip(*accepted, strict=True))
        if self._ranges.days and now > 0 and before > now / LARGEST:
            self._ranges.scale(now / before)
            self._seasons.scale(now / before)
        else:
            self._seasons, self._ranges = Seasons(), Ranges()
