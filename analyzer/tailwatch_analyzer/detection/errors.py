"""Watches the share of a route's requests that fail.

A failure is a sample of 1 and a success one of 0, so the test for latency serves here too.
"""

import math
from typing import Any

import msgspec
from msgspec import Struct

from tailwatch_analyzer.detection.baseline import (
    HALF_LIFE_S,
    LONGEST_FADE_S,
    READY_AFTER_S,
    READY_AFTER_SAMPLES,
)
from tailwatch_analyzer.detection.excursion import Excursion, Rule, evidence_for
from tailwatch_analyzer.detection.hindsight import FARTHEST, LONG_HALF_LIFE_S, Mean
from tailwatch_analyzer.detection.lane import Lane
from tailwatch_analyzer.detection.signals import Samples, Signal
from tailwatch_analyzer.detection.watch import Watch

RATIO, FLOOR = 3.0, 0.02  # The limit is `usual * RATIO + FLOOR`, and at most halfway to all.
FAILED = 0.5


class _Share(Struct):
    first_s: int
    last_s: int
    samples: float = 0
    requests: float = 0
    failed: float = 0
    long_run: Mean | None = None


class ErrorWatch(Watch):
    def __init__(self, signal: Signal) -> None:
        super().__init__(signal)
        self._usual: _Share | None = None

    def forget(self) -> list[Excursion]:
        self._usual = None
        return super().forget()

    def _judge(self, lane: Lane, samples: Samples, now_s: int) -> list[Excursion]:
        moved = lane.judge(samples, self._rules(int(samples.second[-1])))
        lane.teach(self._learn, samples, spiked=bool(moved))
        return moved

    def _rules(self, second: int) -> list[Rule]:
        usual = self._usual
        if usual is None or usual.long_run is None:
            return []
        if round(usual.samples) < READY_AFTER_SAMPLES or second - usual.first_s < READY_AFTER_S:
            return []
        share = usual.failed / usual.requests
        level = min(share, FARTHEST * usual.long_run.value)
        limit = min(level * RATIO + FLOOR, (1 + level) / 2)
        # A short history claims little, but must not hide an outage: it counts as this many more.
        doubt = 4 / FLOOR
        evidence = evidence_for(limit, share + (1 - share) / (usual.samples + doubt))
        return [Rule("baseline", 100 * (1 - limit), FAILED, evidence)] if evidence else []

    def _learn(self, samples: Samples) -> None:
        first_s, last_s = int(samples.second[0]), int(samples.second[-1])
        usual = self._usual = self._usual or _Share(first_s, first_s)
        for_s = min(max(last_s - usual.last_s, 1), LONGEST_FADE_S)
        kept = math.pow(0.5, for_s / HALF_LIFE_S)
        usual.first_s, usual.last_s = min(usual.first_s, first_s), last_s
        usual.samples = usual.samples * kept + float(samples.seen.sum())
        usual.requests = usual.requests * kept + float(samples.weight.sum())
        usual.failed = usual.failed * kept + float(samples.weight @ samples.ms)
        usual.long_run = usual.long_run or Mean()
        usual.long_run.add(usual.failed / usual.requests, for_s, LONG_HALF_LIFE_S)

    def dump(self) -> dict[str, Any]:
        return super().dump() | {"usual": msgspec.to_builtins(self._usual)}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._usual = state["usual"] and msgspec.convert(state["usual"], _Share)
