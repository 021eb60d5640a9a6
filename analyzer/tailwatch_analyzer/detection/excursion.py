"""Decides, second by second, whether a percentile is above a limit. This is Page's CUSUM test.

"p99 is above the limit" means that more than a budget b = 1% of requests are slower than it. Each
slow request adds w to a score that never goes below 0, and each other request takes away
w * b / (1 - b), so the score climbs exactly while the budget is overspent. With w = ln(b / p),
where p is how often a normal request is that slow, luck alone reaches a score of s about once in
e^s tries. Thin traffic therefore waits for enough requests, and no window has to be chosen.

Requests of the same second are not independent (one pause delays them all), so a second's step is
capped, and an alert also needs several slow seconds. A second with no requests changes nothing:
silence is never recovery.
"""

import math
from enum import StrEnum
from typing import Literal, NamedTuple, Self

from msgspec import Struct

from tailwatch_analyzer.detection.signals import ERRORS, Numbers, Signal

SPIKE_SCORE = 9.0  # Also the cap on one second's step, so one very bad second is a spike.
ALERT_SCORE = 15.0  # Once in three million.
MAX_SCORE = 20.0

# Slow seconds that an alert needs, by the share of requests that are slow. The thinner the tail,
# the easier it is for a few unrelated hiccups to fill it.
HOLD_S = ((0.5, 5), (0.03, 8), (0.0, 15))

MAX_EVIDENCE = math.log(50)  # A baseline is never exact, so no one request proves much.
MIN_EVIDENCE = 0.5  # Below this, normal traffic passes the limit too often to tell anything.
# A service may live close to its SLO, so the odds of a slow request must be this many times the
# promised ones for an alert to begin. It ends only when the promise is kept.
SLO_ODDS = 1.5

GAP_S = 60
CALM_EVIDENCE = 7.0  # Slow requests that would have come by now, were it not over.
# An alert stays on while latency hovers above this share of the limit...
NEAR = {"slo": 0.9, "baseline": 0.75}
HOVER_S = 300  # ...but not for ever, since the usual level may lie there.


class Phase(StrEnum):
    RISING = "rising"
    SPIKE = "spike"
    ALERT = "alert"


CALM_S = {Phase.SPIKE: 10, Phase.ALERT: 15}


def evidence_for(budget: float, chance: float) -> float:
    """w, where a normal request is slow with this chance. 0: there can be no such rule."""
    evidence = math.log(budget / chance)
    return min(evidence, MAX_EVIDENCE) if evidence >= MIN_EVIDENCE else 0


class Rule(NamedTuple):
    source: Literal["baseline", "slo"]
    percentile: float
    limit_ms: float
    evidence: float  # w
    worsening: int = 0  # Above 0, its baseline is the level of an incident.
    floor_ms: float = 0  # The part of the limit that is the same for every request...
    factor: float = 1  # ...while the rest is that of a request with this factor.

    @property
    def name(self) -> str:
        return f"{self.source} p{self.percentile:g}" + "+" * self.worsening

    def limits_ms(self, factors: Numbers | float) -> Numbers | float:
        return (self.limit_ms - self.floor_ms) / self.factor * factors + self.floor_ms

    def for_factor(self, factor: float) -> "Rule":
        """The same rule, with the limit that people should be told of."""
        if factor == self.factor:
            return self
        return self._replace(limit_ms=float(self.limits_ms(factor)), factor=factor)

    @property
    def bar(self) -> float:
        """The share of slow requests above which an alert can begin."""
        odds = SLO_ODDS if self.source == "slo" else 1
        return odds * self.budget / (1 + (odds - 1) * self.budget)

    @property
    def budget(self) -> float:
        return 1 - self.percentile / 100


def name_of(signal: Signal, rule: Rule) -> str:
    """Tells it from the signal's other rules. The one rule on errors has a moving percentile."""
    return ERRORS if signal.measure == ERRORS else rule.name


class Second(NamedTuple):
    second: int
    requests: float
    slow: float
    near: float  # Slow, or nearly so.


class Excursion(Struct):
    """One stretch during which the evidence against one rule has not died down."""

    signal: Signal
    rule: Rule
    onset_s: int
    last_slow_s: int
    last_data_s: int
    phase: Phase = Phase.RISING
    ended: bool = False
    score: float = 0
    requests: float = 0
    slow: float = 0
    slow_seconds: int = 1
    calm_from_s: int = 0
    calm_requests: float = 0

    @classmethod
    def begin(cls, signal: Signal, rule: Rule, second: int, cut_off: Self | None) -> Self:
        """Evidence carries over a gap, or a route that is seldom called could never alert."""
        excursion = cls(signal, rule, onset_s=second, last_slow_s=second, last_data_s=second)
        if cut_off and cut_off.calm_requests == 0:
            excursion.score, excursion.slow_seconds = cut_off.score, cut_off.slow_seconds + 1
        return excursion

    def is_cut_off(self, second: int) -> bool:
        """A hiccup before a gap in the data must not backdate what comes after it."""
        return self.phase is not Phase.ALERT and second - self.last_data_s > GAP_S

    @property
    def key(self) -> tuple[Signal, str, int]:
        return self.signal, name_of(self.signal, self.rule), self.onset_s

    def advance(self, now: Second) -> None:
        """Seconds may come a little out of order, as replicas export at different moments."""
        budget = self.rule.budget if self.phase is Phase.ALERT else self.rule.bar
        hovering = self.phase is Phase.ALERT and now.second - self.last_slow_s < HOVER_S
        excess = (now.near if hovering else now.slow) - budget * now.requests
        step = self.rule.evidence * excess / (1 - budget)
        self.score = min(max(self.score + min(max(step, -SPIKE_SCORE), SPIKE_SCORE), 0), MAX_SCORE)
        self.last_data_s = max(self.last_data_s, now.second)
        self.requests += now.requests
        self.slow += now.slow
        self.calm_requests = 0 if excess > 0 else self.calm_requests + now.requests

        if now.slow > budget * now.requests and now.second > self.last_slow_s:
            self.last_slow_s = now.second
            self.slow_seconds += 1
        # A stray slow second, which could not have started this phase, does not prolong it.
        if excess > 0 and self.score >= (ALERT_SCORE if self.phase is Phase.ALERT else SPIKE_SCORE):
            self.calm_from_s = self.last_data_s

        if self.phase is Phase.RISING and self.score >= SPIKE_SCORE:
            self.phase = Phase.SPIKE
        if self.phase is Phase.SPIKE and self.score >= ALERT_SCORE and self._has_lasted():
            self.phase = Phase.ALERT
        self.ended = self.score == 0 if self.phase is Phase.RISING else self._is_calm()

    @property
    def _slow_share(self) -> float:
        return self.slow / (self.requests - self.calm_requests)

    def _has_lasted(self) -> bool:
        share = self._slow_share
        hold_s = next(seconds for least, seconds in HOLD_S if share >= least)
        return share > self.rule.bar and self.slow_seconds >= hold_s

    def _is_calm(self) -> bool:
        if self.last_data_s - self.calm_from_s < CALM_S[self.phase]:
            return False
        return self.score == 0 or self.calm_requests * self._slow_share >= CALM_EVIDENCE
