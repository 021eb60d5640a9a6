"""Whether an error budget burns too fast, and when that is over.

An objective of p99 allows a ratio b = 0.01 of bad requests, and a ratio r burns at the rate r / b.
A rule holds when a long window and a short one both burn at its rate, as in the multi-window alerts
of Google's SRE Workbook. Three things make that hold for any objective and any traffic:

- Windows are shares of the period, so a rule means the same share of any budget.
- No rate passes 1 / b, which is 2 for a p50. So a threshold is at most a part of the way from b
  to all requests being bad.
- Chance gives n requests a ratio r > b with a probability below exp(-n KL(r, b)), Chernoff's bound.
  A window must show EVIDENCE of that, and where traffic is thin it reaches back until it can.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import rel_entr

from tailwatch import api
from tailwatch.api import BudgetState, Severity
from tailwatch_analyzer.slo.tally import DAY_S, HOUR_S, MINUTE_S, Counts, Tally

EVIDENCE = math.log(1e5)
LEAST_BAD = 5  # Fewer may be one hiccup, however unlikely they would be apart.
LEAST_CALM_SAMPLES = 10
# A window that has next to no traffic must still spend this part of what it does at the usual rate.
LEAST_SPENT = 0.25
SHORTEST_S = 10 * MINUTE_S, 2 * MINUTE_S

# Long windows in a period (1 h, 6 h, 1 d and 3 d of 30 days); the rate; and its cap on the way.
LADDER = (
    (720, 14.4, 1 / 2, Severity.CRITICAL),
    (120, 6, 1 / 4, Severity.CRITICAL),
    (30, 3, 1 / 8, Severity.WARNING),
    (10, 1, 0, Severity.WARNING),
)


class Rule(NamedTuple):
    severity: Severity
    long_s: int
    short_s: int
    bad_ratio: float
    least_samples: float


class Finding(NamedTuple):
    severity: Severity
    since_s: int


class Policy:
    def __init__(self, percentile: float, period_days: float) -> None:
        self.allowed = allowed = (100 - percentile) / 100
        self.period_s = period_days * DAY_S
        self.rules: list[Rule] = []
        for windows, rate, way, severity in LADDER:
            share_s = self.period_s / windows
            unit_s = HOUR_S if share_s > 4 * HOUR_S else MINUTE_S
            long_s = max(round(share_s / unit_s) * unit_s, SHORTEST_S[0])
            ratio = min(rate * allowed, allowed + (1 - allowed) * way)
            # No number of requests tells a rate of 1 from itself.
            least = EVIDENCE / _divergence(ratio, allowed) if way else self.rules[-1].least_samples
            short_s = max(long_s // 12, SHORTEST_S[1])
            self.rules.append(Rule(severity, long_s, short_s, ratio, least))

    def left_ratio(self, total: Counts) -> float:
        return 1 - total.bad_ratio / self.allowed

    def is_met(self, counts: Counts) -> bool | None:
        """With under half a request allowed to be bad, a percentile would be chance alone."""
        enough = round(counts.samples) >= max(round(0.5 / self.allowed), 1)
        return counts.bad_ratio <= self.allowed * (1 + 1e-9) if enough else None

    def budget(self, tally: Tally, now_s: float) -> api.Budget:
        if not len(tally):
            return api.Budget()
        total, burns = tally.total, []
        windows = [tally.since(now_s - rule.long_s).total for rule in self.rules]
        for rule, counts in zip(self.rules, windows, strict=True):
            telling = counts.samples * rule.bad_ratio > 1  # Or one request would pass it.
            rate = counts.bad_ratio / self.allowed if telling else None
            threshold = round(rule.bad_ratio / self.allowed, 6)
            burns.append(api.Burn(window_s=rule.long_s, rate=rate, threshold=threshold))
        thin = windows[0].samples < self.rules[0].least_samples
        if found := self.burning(tally, now_s):
            fast = found.severity is Severity.CRITICAL
            state = BudgetState.FAST_BURN if fast else BudgetState.SLOW_BURN
        elif self.left_ratio(total) < -1e-9 and (not thin or self._is_beyond_chance(total)):
            state = BudgetState.EXHAUSTED
        else:
            state = BudgetState.TOO_FEW_REQUESTS if thin else BudgetState.HEALTHY
        return api.Budget(
            state=state,
            requests=total.requests,
            bad=total.bad,
            left_ratio=self.left_ratio(total),
            burns=burns,
        )

    def burning(self, tally: Tally, now_s: float) -> Finding | None:
        """By the fastest rule that holds."""
        for rule in self.rules:
            if not tally.since(now_s - rule.short_s).total.bad:
                continue
            long = tally.since(now_s - rule.long_s, rule.least_samples)
            counts = long.total
            if counts.bad_ratio < rule.bad_ratio * (1 - 1e-9) or not self._is_beyond_chance(counts):
                continue
            short = tally.since(now_s - rule.short_s, rule.least_samples / 6).total
            usual_per_s = tally.total.requests / max(now_s - tally.start_s[0], MINUTE_S)
            if (
                short.bad_ratio >= rule.bad_ratio
                and short.bad_samples >= 2
                and counts.bad >= LEAST_SPENT * rule.bad_ratio * usual_per_s * rule.long_s
            ):
                onsets = self._excess(long.counts[::-1].cumsum(axis=0)[::-1])
                return Finding(rule.severity, int(long.start_s[onsets.argmax()]))
        return None

    def still(self, tally: Tally, now_s: float, held: Finding) -> Severity | None:
        """What has become of a burn. Time counts only up to the newest request."""
        critical = held.severity is Severity.CRITICAL
        least_calm_s = self.rules[1 if critical else 2].short_s
        if not len(tally.since(now_s - least_calm_s)):
            return held.severity
        burn = tally.from_slot(held.since_s)
        running = burn.counts.cumsum(axis=0)
        if self._excess(running).max() < EVIDENCE / 2:
            return None  # It is another of the SLO's limits that burns.

        # Spikes that come back are not over until they have stayed away for two turns.
        around = tally.from_slot(held.since_s - self.rules[2].short_s)
        requests, bad, _, bad_samples = around.counts.T
        hot = np.flatnonzero(
            (bad >= requests * max(burn.total.bad_ratio / 2, self.allowed))
            & ((around.start_s >= burn.start_s[0]) | (bad_samples >= LEAST_BAD))
        )
        lull_s = (around.start_s[hot[1:]] - around.start_s[hot[:-1] + 1]).max(initial=0)
        calm_s = min(max(2 * lull_s, least_calm_s), self.rules[2].long_s)
        calm = burn.since(burn.start_s[-1] + MINUTE_S - calm_s, LEAST_CALM_SAMPLES)
        ratio = calm.total.bad_ratio
        if ratio < self.allowed:
            before = running[: len(burn) - len(calm)]
            after = running[-1] - before
            was, now = before[:, 1] / before[:, 0], after[:, 1] / after[:, 0]
            fallen = (now < was) & (after[:, 2] * _divergence(now, was) >= EVIDENCE / 2)
            return None if fallen.any() else held.severity
        # A burn that has stopped also passes through the slow rates, as it leaves the window.
        goes_on = calm[len(calm) // 2 :].total.bad_ratio >= self.allowed
        slow = ratio < (self.allowed + self.rules[1].bad_ratio) / 2
        return Severity.WARNING if slow and goes_on else held.severity

    def _is_beyond_chance(self, counts: Counts) -> bool:
        return (
            round(counts.bad_samples) >= LEAST_BAD
            and counts.bad_ratio > self.allowed
            and counts.samples * _divergence(counts.bad_ratio, self.allowed) >= EVIDENCE
        )

    def _excess(self, counts: NDArray[np.float64]) -> NDArray[np.float64]:
        """For each row of `Counts`, the evidence that more are bad than is allowed."""
        ratio = np.maximum(counts[:, 1] / counts[:, 0], self.allowed)
        evidence: NDArray[np.float64] = counts[:, 2] * _divergence(ratio, self.allowed)
        return evidence


policy_for = cache(Policy)


def _divergence(ratio: Any, expected: Any) -> Any:
    ratio, expected = np.clip(ratio, 0, 1), np.clip(expected, 0, 1)  # Sums of weights are rounded.
    return rel_entr(ratio, expected) + rel_entr(1 - ratio, 1 - expected)
