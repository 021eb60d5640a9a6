"""Watches a time against the limits that it has learned."""

from typing import Any

from tailwatch_analyzer.detection.excursion import Excursion, Phase
from tailwatch_analyzer.detection.lane import Lane
from tailwatch_analyzer.detection.normal import Normal
from tailwatch_analyzer.detection.signals import FELT, Samples, Signal
from tailwatch_analyzer.detection.trend import Trend
from tailwatch_analyzer.detection.watch import LANE_REACH_S, Watch

# A broken rule cannot break again, so an incident's own level is learned and watched too.
MAX_WORSENINGS = 3


class LatencyWatch(Watch):
    def __init__(self, signal: Signal, worsening: int = 0) -> None:
        super().__init__(signal)
        self.normal = Normal(signal.measure, worsening)
        self.trend = Trend() if signal.measure in FELT and not worsening else None
        self._worsening = worsening
        self._worse: LatencyWatch | None = None

    @property
    def usual_gap_s(self) -> float:
        return self.normal.baseline.usual_gap_s

    def lapse(self, advance_s: int, limit_s: float) -> list[Excursion]:
        return super().lapse(advance_s, limit_s) + self._settle()

    def forget(self) -> list[Excursion]:
        self.normal = Normal(self.signal.measure, self._worsening)
        if self.trend:
            self.trend.accept()
        return super().forget() + self._settle()

    def _judge(self, lane: Lane, samples: Samples, now_s: int) -> list[Excursion]:
        second, normal = int(samples.second[-1]), self.normal
        rate_per_s = float(samples.weight.sum()) / (second - int(samples.second[0]) + 1)
        factors = normal.mix.factors(samples.traits)
        moved = lane.judge(samples, normal.rules(second, rate_per_s), factors)
        lane.teach(normal.learn, samples, spiked=bool(moved))
        alerting = lane.reached(Phase.ALERT)
        if self.trend and second <= now_s + LANE_REACH_S:
            self.trend.observe(samples, factors, troubled=alerting)
            normal.season = self.trend.season
        if alerting and self._worsening < MAX_WORSENINGS:
            self._worse = self._worse or LatencyWatch(self.signal, self._worsening + 1)
            moved += self._worse.observe(samples, now_s)
        return moved + self._settle()

    def _settle(self) -> list[Excursion]:
        """An incident's own level is forgotten when it is over."""
        if self._worse is None or self.reached(Phase.ALERT):
            return []
        worse, self._worse = self._worse, None
        return worse.forget()

    def dump(self) -> dict[str, Any]:
        return super().dump() | {
            "normal": self.normal.dump(),
            "trend": self.trend and self.trend.dump(),
            "worse": self._worse and self._worse.dump(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.normal = Normal.load(self.signal.measure, self._worsening, state["normal"])
        self.trend = state["trend"] and Trend.load(state["trend"])
        if state["worse"]:
            self._worse = LatencyWatch(self.signal, self._worsening + 1)
            self._worse.restore(state["worse"])
