"""One signal, its clocks and its open excursions. Each sample is judged first and learned after."""

from abc import ABC, abstractmethod
from itertools import pairwise
from typing import Any

import numpy as np

from tailwatch_analyzer.detection.excursion import Excursion, Phase
from tailwatch_analyzer.detection.lane import Lane
from tailwatch_analyzer.detection.signals import Samples, Signal

SLICE_S = 10  # History is taken in slices, so that it is judged as it would have been live.
# Samples this far apart are on different clocks (late history, a replica whose clock is wrong),
# and each clock gets its own lane.
LANE_REACH_S = 120
MAX_LANES = 4
LAPSE_GAPS = 10


class Watch(ABC):
    def __init__(self, signal: Signal) -> None:
        self.signal = signal
        self.lanes: list[Lane] = []  # The one used last is last.

    @property
    def newest_s(self) -> int:
        return self.lanes[-1].newest_s if self.lanes else 0

    @property
    def alerts(self) -> list[Excursion]:
        excursions = (each for lane in self.lanes for each in lane.open.values())
        return [each for each in excursions if each.phase is Phase.ALERT]

    @property
    def usual_gap_s(self) -> float:
        return 0

    def observe(self, samples: Samples, now_s: int) -> list[Excursion]:
        """Return the excursions that the samples moved, and that are at least spikes."""
        parts = [samples]
        if samples.second[-1] - samples.second[0] >= SLICE_S:
            cuts = (np.flatnonzero(np.diff(samples.second // SLICE_S)) + 1).tolist()
            parts = [samples.select(slice(*each)) for each in pairwise([0, *cuts, None])]
        moved: list[Excursion] = []
        for part in parts:
            lane = self._lane_for(int(part.second[-1]), now_s)
            if len(self.lanes) > MAX_LANES:
                moved += self.lanes.pop(0).close()
            moved += self._judge(lane, part, now_s)
        return list({excursion.key: excursion for excursion in moved}.values())

    def lapse(self, advance_s: int, limit_s: float) -> list[Excursion]:
        """The service has had `advance_s` more of traffic. End what was silent for `limit_s`."""
        ended = []
        for lane in self.lanes:
            if lane.reached(Phase.SPIKE, Phase.ALERT):
                lane.missed_s += advance_s
                if lane.missed_s >= max(limit_s, LAPSE_GAPS * self.usual_gap_s):
                    ended += lane.close()
        return ended

    def forget(self) -> list[Excursion]:
        ended = [excursion for lane in self.lanes for excursion in lane.close()]
        self.lanes = [Lane(self.signal, self.newest_s)]
        return ended

    def reached(self, *phases: Phase) -> bool:
        return any(lane.reached(*phases) for lane in self.lanes)

    def dump(self) -> dict[str, Any]:
        return {"lanes": [lane.dump() for lane in self.lanes]}

    def restore(self, state: dict[str, Any]) -> None:
        self.lanes = [Lane.load(self.signal, lane) for lane in state["lanes"]]

    @abstractmethod
    def _judge(self, lane: Lane, samples: Samples, now_s: int) -> list[Excursion]: ...

    def _lane_for(self, second: int, now_s: int) -> Lane:
        def fits(lane: Lane) -> bool:
            # A lane may jump over a gap in the traffic, but not into the future.
            reach_s = max(now_s, lane.newest_s) + LANE_REACH_S
            return lane.newest_s - LANE_REACH_S <= second <= reach_s

        if len(self.lanes) == 1 and fits(self.lanes[0]):
            return self.lanes[0]
        lane = max(filter(fits, self.lanes), key=lambda lane: lane.newest_s, default=None)
        lane = lane or Lane(self.signal, second)
        self.lanes = [*(other for other in self.lanes if other is not lane), lane]
        return lane
