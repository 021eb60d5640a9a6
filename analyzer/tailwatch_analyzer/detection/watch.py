"""One signal's baseline and rules. Each sample is judged first and learned afterwards."""

import math
from collections import deque
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any, Self

import msgspec
import numpy as np

from tailwatch_analyzer.detection.baseline import Baseline
from tailwatch_analyzer.detection.excursion import NEAR, Excursion, Phase, Rule, Second
from tailwatch_analyzer.detection.signals import ALL_ROUTES, Samples, Signal

# A percentile's limit is `usual * ratio + floor_ms`. Tails wander more than medians, and a wait
# for a core adds a few milliseconds to them whatever the usual level is.
MARGINS = {50: (2.0, 1.0), 90: (2.5, 5.0), 99: (3.0, 10.0)}
PART_FLOOR_MS = 10.0  # A part of a request can double without anyone feeling it.

MAX_EVIDENCE = math.log(50)  # A baseline is never exact, so no one request proves much.
MIN_EVIDENCE = 0.5  # Below this, normal traffic passes the limit too often to tell anything.
SLO_EVIDENCE = math.log(4)  # As if a service that meets its SLO spent a quarter of the budget.

SLICE_S = 10  # History is taken in slices, so that it is judged as it would have been live.
LATE_S = 120  # Older than this, next to the newest sample, and it can only teach.
MAX_DOUBT_S = 60  # How long samples are held back while a rise might yet become a spike.


class Watch:
    def __init__(self, signal: Signal, slo_ms: Mapping[int, float]) -> None:
        """The signal of all routes together has the SLO's rules; the others have a baseline."""
        self.signal = signal
        self.baseline = Baseline()
        self.open: dict[str, Excursion] = {}
        self.newest_s = 0
        self.missed_s = 0  # Seconds in which the service had traffic and this signal had none.
        self._slo = [Rule("slo", *objective, SLO_EVIDENCE) for objective in slo_ms.items()]
        self._doubtful: deque[Samples] = deque()

    @property
    def spiking(self) -> bool:
        return any(excursion.phase is not Phase.RISING for excursion in self.open.values())

    def observe(self, samples: Samples) -> list[Excursion]:
        """Return the excursions that the samples moved, and that are at least spikes."""
        moved: dict[object, Excursion] = {}
        self.missed_s = 0
        cuts = np.flatnonzero(np.diff(samples.second // SLICE_S)) + 1
        for start, stop in pairwise([0, *cuts.tolist(), len(samples.second)]):
            part = samples.select(slice(start, stop))
            rules = self.rules_at(int(part.second[-1]))
            if part.second[-1] < self.newest_s - LATE_S:
                self._learn_late(part, rules)
                continue
            self.newest_s = max(self.newest_s, int(part.second[-1]))
            judged = [excursion for rule in rules for excursion in self._judge(part, rule)]
            moved |= {excursion.key: excursion for excursion in judged}
            self._learn(part, spiked=bool(judged))
        return list(moved.values())

    def rules_at(self, second: int) -> list[Rule]:
        if self.signal.subject == ALL_ROUTES:
            return self._slo
        if not self.baseline.ready_at(second):
            return []
        least_ms = 0 if self.signal.measure == "duration" else PART_FLOOR_MS
        rules = {}
        for percentile, (ratio, floor_ms) in MARGINS.items():
            limit_ms = self.baseline.percentile_ms(percentile) * ratio + max(floor_ms, least_ms)
            evidence = math.log((1 - percentile / 100) / self.baseline.chance_above(limit_ms))
            if evidence >= MIN_EVIDENCE:
                rule = Rule("baseline", percentile, limit_ms, min(evidence, MAX_EVIDENCE))
                rules[rule.name] = rule
        return list((rules | {name: past.rule for name, past in self.open.items()}).values())

    def close(self, names: list[str]) -> list[Excursion]:
        """End excursions that no sample will end. Return those that were at least spikes."""
        closed = [self.open.pop(name) for name in names]
        for excursion in closed:
            excursion.ended = True
        return [excursion for excursion in closed if excursion.phase is not Phase.RISING]

    def forget(self) -> list[Excursion]:
        self.baseline = Baseline()
        self._doubtful.clear()
        return self.close(list(self.open))

    def _judge(self, samples: Samples, rule: Rule) -> Iterator[Excursion]:
        if rule.name not in self.open and samples.ms.max() <= rule.limit_ms:
            return
        for now in _by_second(samples, rule.limit_ms):
            before = self.open.get(rule.name)
            if before and before.is_cut_off(now.second):
                yield from self.close([rule.name])
            if rule.name not in self.open:
                if now.slow <= rule.budget * now.requests:
                    continue
                self.open[rule.name] = Excursion.begin(self.signal, rule, now.second, before)
            excursion = self.open[rule.name]
            excursion.advance(now)
            if excursion.ended:
                del self.open[rule.name]
            if excursion.phase is not Phase.RISING:
                yield excursion

    def _learn(self, samples: Samples, spiked: bool) -> None:
        """Spikes are skipped, or a long incident would become the new normal."""
        if spiked or self.spiking or self.signal.subject == ALL_ROUTES:
            self._doubtful.clear()
            return
        self._doubtful.append(samples)
        onset_s = min((excursion.onset_s for excursion in self.open.values()), default=math.inf)
        cleared_s = max(onset_s, self.newest_s - MAX_DOUBT_S)
        while self._doubtful and self._doubtful[0].second[-1] < cleared_s:
            self.baseline.learn(self._doubtful.popleft())

    def _learn_late(self, samples: Samples, rules: list[Rule]) -> None:
        """Too late to be judged in order, so only what is plainly a spike is left out."""
        broken = any(np.mean(samples.ms > rule.limit_ms) > max(rule.budget, 0.1) for rule in rules)
        if self.signal.subject != ALL_ROUTES and not broken:
            self.baseline.learn(samples)

    def dump(self) -> dict[str, Any]:
        return {
            "baseline": self.baseline.dump(),
            "open": msgspec.to_builtins(self.open),
            "newest_s": self.newest_s,
        }

    @classmethod
    def load(cls, signal: Signal, slo_ms: Mapping[int, float], state: dict[str, Any]) -> Self:
        watch = cls(signal, slo_ms)
        watch.baseline = Baseline.load(state["baseline"])
        watch.open = msgspec.convert(state["open"], dict[str, Excursion])
        watch.newest_s = state["newest_s"]
        return watch


def _by_second(samples: Samples, limit_ms: float) -> Iterator[Second]:
    # A quick failure is neither slow nor a sign of health.
    samples = samples.select(~samples.failed | (samples.ms > limit_ms))
    seconds, index, counts = np.unique(samples.second, return_inverse=True, return_counts=True)
    # Weights give the right shares, but only the requests that were seen are evidence.
    scale = counts / np.bincount(index, samples.weight)
    slow = np.bincount(index, samples.weight * (samples.ms > limit_ms)) * scale
    near = np.bincount(index, samples.weight * (samples.ms > limit_ms * NEAR)) * scale
    return map(Second, seconds.tolist(), counts.tolist(), slow.tolist(), near.tolist())
