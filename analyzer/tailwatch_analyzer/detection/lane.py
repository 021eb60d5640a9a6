"""One signal's samples that run on one clock, judged in order of time."""

import math
from collections import deque
from collections.abc import Iterator
from typing import Any, Self

import msgspec
import numpy as np

from tailwatch_analyzer.detection.baseline import Baseline
from tailwatch_analyzer.detection.excursion import NEAR, Excursion, Phase, Rule, Second
from tailwatch_analyzer.detection.signals import Samples, Signal

# While a rise might yet become a spike, samples are held back for this long and this many slices.
MAX_DOUBT_S, DOUBTED = 60, 6


class Lane:
    def __init__(self, signal: Signal, newest_s: int) -> None:
        self.signal = signal
        self.newest_s = newest_s
        self.missed_s = 0  # How long the service has had traffic while this lane had none.
        self.open: dict[str, Excursion] = {}
        self._doubtful: deque[Samples] = deque()

    def reached(self, *phases: Phase) -> bool:
        return any(excursion.phase in phases for excursion in self.open.values())

    def judge(self, samples: Samples, rules: list[Rule]) -> list[Excursion]:
        """Return the excursions that the samples moved, and that are at least spikes."""
        self.newest_s, self.missed_s = max(self.newest_s, int(samples.second[-1])), 0
        frozen = {rule.name: rule for rule in rules}
        frozen |= {name: excursion.rule for name, excursion in self.open.items()}
        return [excursion for rule in frozen.values() for excursion in self._judge(samples, rule)]

    def teach(self, baseline: Baseline, samples: Samples, spiked: bool) -> None:
        """Spikes are skipped, or a long incident would become the new normal."""
        if spiked or self.reached(Phase.SPIKE, Phase.ALERT):
            self._doubtful.clear()
            return
        self._doubtful.append(samples)
        onset_s = min((excursion.onset_s for excursion in self.open.values()), default=math.inf)
        while self._doubtful:
            oldest = self._doubtful[0]
            stale = (
                oldest.second[-1] < self.newest_s - MAX_DOUBT_S and len(self._doubtful) > DOUBTED
            )
            if oldest.second[-1] >= onset_s and not stale:
                break
            baseline.learn(self._doubtful.popleft())

    def close(self, names: list[str] | None = None) -> list[Excursion]:
        """End excursions that no sample will end. Return those that were at least spikes."""
        closed = [self.open.pop(name) for name in (list(self.open) if names is None else names)]
        for excursion in closed:
            excursion.ended = True
        return [excursion for excursion in closed if excursion.phase is not Phase.RISING]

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

    def dump(self) -> dict[str, Any]:
        return {"newest_s": self.newest_s, "open": msgspec.to_builtins(self.open)}

    @classmethod
    def load(cls, signal: Signal, state: dict[str, Any]) -> Self:
        lane = cls(signal, state["newest_s"])
        lane.open = msgspec.convert(state["open"], dict[str, Excursion])
        return lane


def _by_second(samples: Samples, limit_ms: float) -> Iterator[Second]:
    # A quick failure is neither slow nor a sign of health.
    samples = samples.select(~samples.failed | (samples.ms > limit_ms))
    seconds, index = np.unique(samples.second, return_inverse=True)
    # Weights give the right shares, but only the requests that were seen are evidence.
    seen = np.bincount(index, samples.seen)
    scale = seen / np.bincount(index, samples.weight)
    slow = np.bincount(index, samples.weight * (samples.ms > limit_ms)) * scale
    near = np.bincount(index, samples.weight * (samples.ms > limit_ms * NEAR)) * scale
    return map(Second, seconds.tolist(), seen.tolist(), slow.tolist(), near.tolist())
