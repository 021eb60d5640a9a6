"""One signal's samples that run on one clock, judged in order of time."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from tailwatch_analyzer.detection.excursion import NEAR, Excursion, Phase, Rule, Second, name_of
from tailwatch_analyzer.detection.signals import ERRORS, Numbers, Samples, Signal

Mask = NDArray[np.bool_]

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

    def judge(
        self, samples: Samples, rules: list[Rule], factors: Numbers | float = 1.0
    ) -> list[Excursion]:
        """Return the excursions that the samples moved, and that are at least spikes."""
        self.newest_s, self.missed_s = max(self.newest_s, int(samples.second[-1])), 0
        times_ms = samples.ms - samples.slack_ms
        longest_ms = times_ms.max()
        frozen = {name_of(self.signal, rule): rule for rule in rules if longest_ms > rule.floor_ms}
        frozen |= {name: excursion.rule for name, excursion in self.open.items()}
        moved: list[Excursion] = []
        for name, rule in frozen.items():
            limits_ms = rule.limits_ms(factors)
            slow = times_ms > limits_ms
            if name not in self.open:
                if not slow.any():
                    continue
                if isinstance(factors, np.ndarray):
                    rule = rule.for_factor(float(factors[slow][0]))
            seconds = self._by_second(samples, slow, times_ms > limits_ms * NEAR[rule.source])
            moved += self._judge(name, rule, seconds)
        return moved

    def teach(self, learn: Callable[[Samples], None], samples: Samples, spiked: bool) -> None:
        """Spikes are skipped, or a long incident would become the new normal."""
        if not (spiked or self.open or self._doubtful):
            learn(samples)
            return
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
            learn(self._doubtful.popleft())

    def close(self, names: list[str] | None = None) -> list[Excursion]:
        """End excursions that no sample will end. Return those that were at least spikes."""
        closed = [self.open.pop(name) for name in (list(self.open) if names is None else names)]
        for excursion in closed:
            excursion.ended = True
        return [excursion for excursion in closed if excursion.phase is not Phase.RISING]

    def _judge(self, name: str, rule: Rule, seconds: Iterator[Second]) -> Iterator[Excursion]:
        bar = rule.bar
        for now in seconds:
            before = self.open.get(name)
            if before and before.is_cut_off(now.second):
                yield from self.close([name])
            if name not in self.open:
                if now.slow <= bar * now.requests:
                    continue
                self.open[name] = Excursion.begin(self.signal, rule, now.second, before)
            excursion = self.open[name]
            excursion.advance(now)
            if excursion.ended:
                del self.open[name]
            if excursion.phase is not Phase.RISING:
                yield excursion

    def _by_second(self, samples: Samples, slow: Mask, near: Mask) -> Iterator[Second]:
        seen, weight = samples.seen, samples.weight
        if self.signal.measure != ERRORS and samples.failed.any():
            telling = (
                slow | ~samples.failed
            )  # A quick failure is neither slow nor a sign of health.
            seen, weight = seen * telling, weight * telling
        first_s = int(samples.second[0])
        index = samples.second - first_s
        counts = (seen, weight, weight * slow, weight * near)
        sums = zip(*(np.bincount(index, each).tolist() for each in counts), strict=True)
        for second, (requests, total, slower, nearly) in enumerate(sums, first_s):
            if total:  # Weights give the right shares, but only what was seen is evidence.
                yield Second(second, requests, slower / total * requests, nearly / total * requests)

    def dump(self) -> dict[str, Any]:
        return {"newest_s": self.newest_s, "open": msgspec.to_builtins(self.open)}

    @classmethod
    def load(cls, signal: Signal, state: dict[str, Any]) -> Self:
        lane = cls(signal, state["newest_s"])
        lane.open = msgspec.convert(state["open"], dict[str, Excursion])
        return lane
