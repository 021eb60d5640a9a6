"""A new version is judged by its predecessor's baseline, and teaches it nothing until it passes.

Otherwise a bad deploy would learn itself as normal. It passes by being no slower, or when someone
accepts its incident, which starts the learning anew.
"""

import math
from collections.abc import Iterator

from msgspec import Struct

from tailwatch_analyzer.detection.signals import Numbers, Samples, Trait

TOLERANCE = math.log(1.25)
LEAST_SAMPLES, LEAST_S = 30, 60
MEMORY = 2000  # Requests, so that a version that was slow only while it warmed up does pass.
MOST_VERSIONS = 32


class Trial(Struct):
    since_s: int
    samples: float = 0
    excess: float = 0  # The mean of ln(time / usual time).


class Probation(Struct):
    passed: list[int] = []
    trials: dict[int, Trial] = {}

    def admit(self, versions: set[int]) -> None:
        self.passed = [each for each in self.passed if each not in versions] + sorted(versions)
        del self.passed[:-MOST_VERSIONS]

    def examine(
        self, new: set[int], samples: Samples, excess: Numbers
    ) -> Iterator[tuple[int, float]]:
        """Yield each version that passes now, with its excess."""
        for version in new:
            rows = samples.traits[:, Trait.VERSION] == version
            weight, seconds = samples.weight[rows], samples.second[rows]
            trial = self.trials.setdefault(version, Trial(int(seconds[0])))
            trial.samples = min(trial.samples, MEMORY) + len(weight)
            mean = float(excess[rows] @ weight / weight.sum())
            trial.excess += (mean - trial.excess) * len(weight) / trial.samples
            tried = trial.samples >= LEAST_SAMPLES and abs(seconds[-1] - trial.since_s) >= LEAST_S
            if tried and trial.excess <= TOLERANCE:
                self.admit({version})
                yield version, self.trials.pop(version).excess
        self.trials = dict(list(self.trials.items())[-MOST_VERSIONS:])
