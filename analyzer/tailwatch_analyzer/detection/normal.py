"""All that one signal has learned, and the limits that follow from it."""

import math
from collections.abc import Iterator
from typing import Any, Self

import msgspec
import numpy as np

from tailwatch_analyzer.detection.baseline import Baseline
from tailwatch_analyzer.detection.excursion import Rule, evidence_for
from tailwatch_analyzer.detection.hindsight import Hindsight, load_class
from tailwatch_analyzer.detection.mix import NEGLIGIBLE_MS, Mix, log_ms
from tailwatch_analyzer.detection.probation import Probation
from tailwatch_analyzer.detection.signals import DURATION, FELT, Samples, Trait

# A percentile's limit is `usual * ratio + floor_ms`. Tails wander more than medians, and a wait
# for a core adds a few milliseconds to them whatever the usual level is.
MARGINS = {50: (2.0, 1.0), 90: (2.5, 5.0), 99: (3.0, 10.0)}
PART_FLOOR_MS = 10.0  # A part of a request can double without anyone feeling it.

# On-call knows of an incident already: only a change this many times larger is news.
WORSE = 2.5

# Once there is history, lessons are gathered for this long, which costs far less.
GATHER_AFTER_S, GATHER_S, GATHER_SAMPLES = 120, 30, 5000
SAME_ALLOWANCE = 0.05


class Normal:
    def __init__(self, measure: str, worsening: int = 0) -> None:
        self.mix = Mix()
        self.baseline = Baseline()  # Of times divided by their requests' factors.
        self.as_seen = Baseline() if measure == DURATION else None  # For charts.
        self.season = 1.0  # The usual level at this time of the week, over the overall one.
        self._least_ms = 0 if measure in FELT else PART_FLOOR_MS
        self._worsening = worsening
        self._probation, self._hindsight = Probation(), Hindsight()
        self._lessons: list[Samples] = []
        self._gathered = 0
        self._rules: tuple[float, list[Rule]] | None = None  # With the allowance that they have.

    def rules(self, second: int, rate_per_s: float) -> list[Rule]:
        if not self.baseline.ready_at(second):
            return []
        allowance = self._hindsight.allowance(load_class(rate_per_s), self.season)
        if self._rules is None or abs(allowance / self._rules[0] - 1) > SAME_ALLOWANCE:
            self._rules = allowance, list(self._limits(allowance))
        return self._rules[1]

    def learn(self, samples: Samples) -> None:
        if self._lessons and not 0 <= samples.second[-1] - self._lessons[0].second[0] < GATHER_S:
            self.digest()
        self._lessons.append(samples)
        self._gathered += len(samples.ms)
        if self.baseline.covered_s < GATHER_AFTER_S or self._gathered >= GATHER_SAMPLES:
            self.digest()

    def digest(self) -> None:
        if not self._lessons:
            return
        samples, self._lessons, self._gathered = Samples.joined(self._lessons), [], 0
        load = load_class(samples.weight.sum() / (np.ptp(samples.second) + 1))
        if samples.failed.any():
            samples = samples.select(~samples.failed)
        if self.as_seen and len(samples.ms):
            self.as_seen.learn(samples)
        if not len((samples := self._of_trusted_versions(samples, load)).ms):
            return
        self.mix.learn(samples)
        samples = samples._replace(ms=samples.ms / self.mix.factors(samples.traits))
        for_s = self.baseline.learn(samples)
        if for_s and self.baseline.ready_at(int(samples.second[-1])):
            level = float(log_ms(samples.ms) @ samples.weight / samples.weight.sum())
            self._hindsight.learn(self._usual_ms(), level, load, self.season, for_s)
        self._rules = None

    def _of_trusted_versions(self, samples: Samples, load: int) -> Samples:
        versions = samples.traits[:, Trait.VERSION]
        new = set(np.unique(versions).tolist()).difference(self._probation.passed)
        if not new:
            return samples
        if not self.baseline.ready_at(int(samples.second[-1])):
            self._probation.admit(new)
            return samples
        usual = self.baseline.mean_log_ms(NEGLIGIBLE_MS)
        excess = log_ms(samples.ms / self.mix.factors(samples.traits)) - usual
        allowed = math.log(self._hindsight.allowance(load, self.season))
        for version, slower in self._probation.examine(new, samples, excess - allowed):
            # A faster one is held to its own level, and going back to the old one is no spike.
            self.mix.credit(version, min(slower + allowed, 0))
        return samples.select(np.isin(versions, self._probation.passed))

    def _usual_ms(self) -> dict[int, float]:
        return dict(zip(MARGINS, self.baseline.percentiles_ms(list(MARGINS)), strict=True))

    def _limits(self, allowance: float) -> Iterator[Rule]:
        for percentile, ms in self._usual_ms().items():
            ratio, floor_ms = MARGINS[percentile]
            floor_ms = max(floor_ms, self._least_ms)
            usual_ms = self._hindsight.bounded_ms(percentile, ms * allowance)
            limit_ms = usual_ms * ratio * (WORSE if self._worsening else 1) + floor_ms
            chance = self.baseline.chance_above(limit_ms / allowance)
            if evidence := evidence_for(1 - percentile / 100, chance):
                yield Rule("baseline", percentile, limit_ms, evidence, self._worsening, floor_ms)

    def dump(self) -> dict[str, Any]:
        self.digest()
        return {
            "mix": self.mix.dump(),
            "baseline": self.baseline.dump(),
            "as_seen": self.as_seen and self.as_seen.dump(),
            "probation": msgspec.to_builtins(self._probation, str_keys=True),
            "hindsight": msgspec.to_builtins(self._hindsight, str_keys=True),
        }

    @classmethod
    def load(cls, measure: str, worsening: int, state: dict[str, Any]) -> Self:
        normal = cls(measure, worsening)
        normal.mix, normal.baseline = Mix.load(state["mix"]), Baseline.load(state["baseline"])
        normal.as_seen = state["as_seen"] and Baseline.load(state["as_seen"])
        normal._probation = msgspec.convert(state["probation"], Probation, str_keys=True)
        normal._hindsight = msgspec.convert(state["hindsight"], Hindsight, str_keys=True)
        return normal
