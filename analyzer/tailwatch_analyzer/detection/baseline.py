"""What is usual for one signal: a fading histogram with logarithmic bins.

Latencies have heavy tails and several modes, so no distribution is assumed.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np

from tailwatch_analyzer.detection.signals import Samples

GROWTH = 1.04  # From one bin to the next, so a percentile is right within 2%.
SMALLEST_MS = 0.001
BINS = 600  # Up to about four hours.
MIDDLES_MS = SMALLEST_MS * GROWTH ** (np.arange(BINS) + 0.5)

HALF_LIFE_S = 3600  # Short enough to follow a daily cycle.
LONGEST_FADE_S = 60  # A gap in the traffic is no reason to forget.
LONGEST_GAP_S = 600  # Between two requests; a longer one is a pause in the traffic.

READY_AFTER_S = 30
READY_AFTER_SAMPLES = 5


class Baseline:
    def __init__(self) -> None:
        self.weights = np.zeros(BINS)
        self.samples = 0.0  # Unweighted: how much was really seen.
        self.first_s: int | None = None
        self.last_s = 0  # Of the samples that were learned last.
        self.covered_s = 0.0  # Seconds of traffic, faded like the samples.

    def learn(self, samples: Samples) -> float:
        """Return the seconds of traffic that they add."""
        first_s, last_s = int(samples.second[0]), int(samples.second[-1])
        self.first_s = first_s if self.first_s is None else min(self.first_s, first_s)
        # A late export from another replica adds no time, and history adds only its own.
        recent = self.last_s - LONGEST_FADE_S <= last_s and self.samples > 0
        elapsed_s = max(last_s - (self.last_s if recent else first_s), 0)
        self.last_s = max(self.last_s, last_s) if recent else last_s
        kept = math.pow(0.5, min(elapsed_s, LONGEST_FADE_S) / HALF_LIFE_S)
        self.covered_s = self.covered_s * kept + min(elapsed_s, LONGEST_GAP_S)
        bins = np.log(np.maximum(samples.ms, SMALLEST_MS) / SMALLEST_MS) / math.log(GROWTH)
        self.weights *= kept
        self.weights += np.bincount(np.minimum(bins.astype(int), BINS - 1), samples.weight, BINS)
        self.samples = self.samples * kept + float(samples.seen.sum())
        return min(elapsed_s, LONGEST_GAP_S)

    @property
    def usual_gap_s(self) -> float:
        return self.covered_s / max(self.samples, 1)

    def ready_at(self, second: int) -> bool:
        if self.first_s is None or round(self.samples) < READY_AFTER_SAMPLES:
            return False
        return max(second - self.first_s, self.covered_s) >= READY_AFTER_S

    def percentiles_ms(self, percentiles: Sequence[float]) -> list[float]:
        below = self.weights.cumsum()
        wanted = np.array(percentiles) * (below[-1] / 100 * (1 - 1e-12))
        index = below.searchsorted(wanted)
        within = 1 - (below[index] - wanted) / self.weights[index]
        found: list[float] = (SMALLEST_MS * GROWTH ** (index + within)).tolist()
        return found

    def mean_log_ms(self, plus_ms: float) -> float:
        return float(np.log(MIDDLES_MS + plus_ms) @ self.weights / self.weights.sum())

    def chance_above(self, limit_ms: float) -> float:
        """How often a normal request passes the limit.

        One imaginary request is added to those seen, so a short history claims little. It is
        drawn from a tail as heavy as 1/x beyond the slowest real one.
        """
        index = int(math.log(limit_ms / SMALLEST_MS) / math.log(GROWTH))
        seen = float(self.weights[index:].sum() / self.weights.sum())
        unseen = min(1.0, MIDDLES_MS[self.weights.nonzero()[0][-1]] / limit_ms)
        return float(seen * self.samples + unseen) / (self.samples + 1)

    @classmethod
    def merged(cls, parts: Iterable["Baseline"]) -> Self:
        whole = cls()
        for part in parts:
            whole.weights += part.weights
            whole.samples += part.samples
        return whole

    def dump(self) -> dict[str, Any]:
        used = np.flatnonzero(self.weights > self.weights.sum() * 1e-9)  # The rest has faded.
        return vars(self) | {"bins": used.tolist(), "weights": self.weights[used].tolist()}

    @classmethod
    def load(cls, state: dict[str, Any]) -> Self:
        baseline = cls()
        baseline.weights[state["bins"]] = state["weights"]
        baseline.samples, baseline.first_s = state["samples"], state["first_s"]
        baseline.last_s, baseline.covered_s = state["last_s"], state["covered_s"]
        return baseline
