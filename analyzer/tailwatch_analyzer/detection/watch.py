"""One signal's baseline and rules. Each sample is judged first and learned afterwards."""

import math
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any, Self

import numpy as np

from tailwatch_analyzer.detection.baseline import Baseline
from tailwatch_analyzer.detection.excursion import Excursion, Phase, Rule
from tailwatch_analyzer.detection.lane import Lane
from tailwatch_analyzer.detection.signals import ALL_ROUTES, Samples, Signal

# A percentile's limit is `usual * ratio + floor_ms`. Tails wander more than medians, and a wait
# for a core adds a few milliseconds to them whatever the usual level is.
MARGINS = {50: (2.0, 1.0), 90: (2.5, 5.0), 99: (3.0, 10.0)}
PART_FLOOR_MS = 10.0  # A part of a request can double without anyone feeling it.

# A broken rule cannot break again, so an incident's own level is learned and watched too. On-call
# knows already: only a change this many times larger is news.
WORSE = 2.5
MAX_WORSENINGS = 3

MAX_EVIDENCE = math.log(50)  # A baseline is never exact, so no one request proves much.
MIN_EVIDENCE = 0.5  # Below this, normal traffic passes the limit too often to tell anything.
SLO_EVIDENCE = math.log(4)  # As if a service that meets its SLO spent a quarter of the budget.

SLICE_S = 10  # History is taken in slices, so that it is judged as it would have been live.
# Samples this far apart are on different clocks (late history, a replica whose clock is wrong),
# and each clock gets its own lane.
LANE_REACH_S = 120
MAX_LANES = 4


class Watch:
    def __init__(self, signal: Signal, slo_ms: Mapping[float, float], depth: int = 0) -> None:
        """The signal of all routes together has the SLO's rules; the others have a baseline."""
        self.signal = signal
        self.baseline = Baseline()
        self.lanes: list[Lane] = []  # The one used last is last.
        self.slo = [Rule("slo", *objective, SLO_EVIDENCE) for objective in slo_ms.items()]
        self._depth = depth
        self._worse: Watch | None = None

    @property
    def newest_s(self) -> int:
        return self.lanes[-1].newest_s if self.lanes else 0

    def observe(self, samples: Samples, now_s: int) -> list[Excursion]:
        """Return the excursions that the samples moved, and that are at least spikes."""
        moved: list[Excursion] = []
        cuts = np.flatnonzero(np.diff(samples.second // SLICE_S)) + 1
        for start, stop in pairwise([0, *cuts.tolist(), len(samples.second)]):
            part = samples.select(slice(start, stop))
            second = int(part.second[-1])
            lane = self._lane_for(second, now_s)
            if len(self.lanes) > MAX_LANES:
                moved += self.lanes.pop(0).close()
            if self.signal.subject == ALL_ROUTES:
                moved += lane.judge(part, self.slo)
                continue
            judged = lane.judge(part, list(self._learned_rules(second)))
            lane.teach(self.baseline, part, spiked=bool(judged))
            moved += judged
            if lane.reached(Phase.ALERT) and self._depth < MAX_WORSENINGS:
                self._worse = self._worse or Watch(self.signal, {}, self._depth + 1)
                moved += self._worse.observe(part, now_s)
            moved += self._settle()
        return list({excursion.key: excursion for excursion in moved}.values())

    def lapse(self, advance_s: int, limit_s: float) -> list[Excursion]:
        """The service has had `advance_s` more of traffic. End what was silent for `limit_s`."""
        ended = []
        for lane in self.lanes:
            if lane.reached(Phase.SPIKE, Phase.ALERT):
                lane.missed_s += advance_s
                if lane.missed_s >= max(limit_s, 10 * self.baseline.usual_gap_s):
                    ended += lane.close()
        return ended + self._settle()

    def forget(self) -> list[Excursion]:
        ended = [excursion for lane in self.lanes for excursion in lane.close()]
        self.baseline = Baseline()
        self.lanes = [Lane(self.signal, self.newest_s)]
        return ended + self._settle()

    def _settle(self) -> list[Excursion]:
        """An incident's own level is forgotten when it is over."""
        if self._worse is None or any(lane.reached(Phase.ALERT) for lane in self.lanes):
            return []
        worse, self._worse = self._worse, None
        return worse.forget()

    def _lane_for(self, second: int, now_s: int) -> Lane:
        def fits(lane: Lane) -> bool:
            # A lane may jump over a gap in the traffic, but not into the future.
            reach_s = max(now_s, lane.newest_s) + LANE_REACH_S
            return lane.newest_s - LANE_REACH_S <= second <= reach_s

        lane = max(filter(fits, self.lanes), key=lambda lane: lane.newest_s, default=None)
        lane = lane or Lane(self.signal, second)
        self.lanes = [*(other for other in self.lanes if other is not lane), lane]
        return lane

    def _learned_rules(self, second: int) -> Iterator[Rule]:
        if not self.baseline.ready_at(second):
            return
        least_ms = 0 if self.signal.measure == "duration" else PART_FLOOR_MS
        for percentile, (ratio, floor_ms) in MARGINS.items():
            usual_ms = self.baseline.percentile_ms(percentile)
            limit_ms = usual_ms * ratio * (WORSE if self._depth else 1) + max(floor_ms, least_ms)
            evidence = math.log((1 - percentile / 100) / self.baseline.chance_above(limit_ms))
            if evidence >= MIN_EVIDENCE:
                evidence = min(evidence, MAX_EVIDENCE)
                yield Rule("baseline", percentile, limit_ms, evidence, self._depth)

    def dump(self) -> dict[str, Any]:
        return {
            "baseline": self.baseline.dump(),
            "lanes": [lane.dump() for lane in self.lanes],
            "worse": self._worse and self._worse.dump(),
        }

    @classmethod
    def load(
        cls, signal: Signal, slo_ms: Mapping[float, float], state: dict[str, Any], depth: int = 0
    ) -> Self:
        watch = cls(signal, slo_ms, depth)
        watch.baseline = Baseline.load(state["baseline"])
        watch.lanes = [Lane.load(signal, lane) for lane in state["lanes"]]
        watch._worse = state["worse"] and cls.load(signal, {}, state["worse"], depth + 1)
        return watch
