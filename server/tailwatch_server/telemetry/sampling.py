"""Chooses the requests that become traces, after they have ended.

Requests fall into strata by outcome, version and slowness. The notable strata (slow, late, hedged,
or not answered by the model) share one budget and the ordinary ones another, in equal parts, so
rare things are kept whole and no flood can raise the cost. Of a stratum's n requests, k are taken
at even steps through their order by latency, from a random start. Each then had the chance k / n,
and the weights n / k give the exact count and nearly the exact percentiles.
"""

import math
import random

import numpy as np

from tailwatch.conventions import NS_PER_MS, NS_PER_S
from tailwatch.policy import TelemetryBudget
from tailwatch_server.telemetry.window import ANSWERED, Ints, Window

SLOW_FACTOR = 4  # Times the usual median, unless `slow_ms` is set.
SLOWEST_RATIO = 0.01  # These count as slow in any case, and stay apart when all are slow.
USUAL_OVER_S = 60  # How long the usual median takes to follow a rise.
# Unspent budget is saved for a burst, but briefly: it is spent just as the server gets busy.
SAVED_S = 0.4


class Sampler:
    def __init__(self, chance: random.Random) -> None:
        self._chance = chance
        self._allowances = [math.inf, math.inf]  # Of the ordinary and the notable.
        self._usual_ns = math.inf
        self._last_ns = 0

    def choose(
        self, window: Window, budget: TelemetryBudget, now_ns: int
    ) -> list[tuple[Ints, float]]:
        """For each stratum: the indexes to keep, and the chance that each had."""
        elapsed_s, self._last_ns = (now_ns - self._last_ns) / NS_PER_S, now_ns
        order = np.argsort(window.latency_ns)
        answered = np.array([kind.outcome == ANSWERED for kind in window.kinds])[window.kind[order]]
        latency_ns = window.latency_ns[order]
        if answered.any():
            self._learn(float(np.median(latency_ns[answered])), elapsed_s)
        slow_ns = budget.slow_ms * NS_PER_MS if budget.slow_ms else SLOW_FACTOR * self._usual_ns
        slowness = (window.late[order] | (latency_ns > slow_ns)).astype(int)
        slowness[-math.ceil(SLOWEST_RATIO * len(order)) :] = 2

        stratum = window.kind[order] * 3 + slowness
        tiers: tuple[list[Ints], list[Ints]] = [], []
        for code in np.flatnonzero(np.bincount(stratum)).tolist():
            kind = window.kinds[code // 3]
            notable = code % 3 > 0 or kind.hedged or kind.outcome != ANSWERED
            tiers[notable].append(order[stratum == code])
        chosen = []
        for tier, strata in enumerate(tiers):
            per_s = budget.slow_traces_per_s if tier else budget.traces_per_s
            allowance = min(self._allowances[tier] + per_s * elapsed_s, per_s * SAVED_S)
            for place, members in enumerate(sorted(strata, key=len)):
                # At least one, or the stratum's count would be lost.
                kept = min(len(members), max(1, int(allowance / (len(strata) - place))))
                steps = np.arange(kept) * len(members) + self._chance.randrange(len(members))
                chosen.append((members[steps // kept], kept / len(members)))
                allowance = max(0, allowance - kept)
            self._allowances[tier] = allowance
        return chosen

    def _learn(self, median_ns: float, elapsed_s: float) -> None:
        """Down within a second and up slowly, so that a spike does not become the usual."""
        if self._usual_ns == math.inf:
            self._usual_ns = median_ns
        over_s = 1 if median_ns < self._usual_ns else USUAL_OVER_S
        self._usual_ns *= (max(median_ns, 1) / max(self._usual_ns, 1)) ** (
            min(elapsed_s, 1) / over_s
        )
