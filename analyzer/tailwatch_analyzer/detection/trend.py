"""Sums a signal up every five minutes, for the watches that see seasons, shifts and drift."""

from typing import Any, Self

import numpy as np

from tailwatch_analyzer.detection.baseline import Baseline
from tailwatch_analyzer.detection.series import Alert, SeriesWatch
from tailwatch_analyzer.detection.signals import Numbers, Samples

STEP_S = 300
LEAST_SAMPLES = {50: 50, 95: 400}  # By percentile. A step with fewer joins the next.
UNFELT_MS = 1.0  # Added to each point, since nobody feels a tenth of a millisecond more.


class Trend:
    def __init__(self) -> None:
        self.season = 1.0
        self._watches = {percentile: SeriesWatch() for percentile in LEAST_SAMPLES}
        self._gathered: dict[int, Baseline] = {}
        self._troubled: set[int] = set()
        self._step = 0
        self._parts: list[Samples] = []

    @property
    def alerts(self) -> dict[int, Alert]:
        """By percentile."""
        return {p: watch.alert for p, watch in self._watches.items() if watch.alert}

    def observe(self, samples: Samples, factors: Numbers | float, troubled: bool) -> None:
        """Samples that come more than a step late are left out."""
        step = int(samples.second[-1]) // STEP_S
        if step < self._step - 1:
            return
        if step > self._step:
            self._close()
            self._step = step
            self.season = self._watches[50].season(step * STEP_S + STEP_S // 2)
        if troubled:
            self.excuse()
        self._parts.append(samples._replace(ms=samples.ms / factors))
        if len(self._parts) >= 6:
            self._gather()

    def excuse(self) -> None:
        """An incident accounts for the step that is under way."""
        self._troubled = set(LEAST_SAMPLES)

    def accept(self) -> None:
        self._parts, self._gathered, self._troubled = [], {}, set()
        for watch in self._watches.values():
            watch.accept()

    def _gather(self) -> None:
        samples, self._parts = Samples.joined(self._parts), []
        samples = samples.select(~samples.failed & np.isfinite(samples.slack_ms))
        if len(samples.ms):
            part = Baseline()
            part.learn(samples)
            for percentile in LEAST_SAMPLES:
                before = self._gathered.get(percentile)
                self._gathered[percentile] = Baseline.merged([before, part]) if before else part

    def _close(self) -> None:
        if self._parts:
            self._gather()
        for percentile, gathered in list(self._gathered.items()):
            if gathered.samples >= LEAST_SAMPLES[percentile]:
                value = gathered.percentiles_ms([percentile])[0] + UNFELT_MS
                troubled = percentile in self._troubled
                self._watches[percentile].observe((self._step + 1) * STEP_S, value, troubled)
                self._troubled.discard(percentile)
                del self._gathered[percentile]

    def dump(self) -> dict[str, Any]:
        """The step that is under way is not kept."""
        return {"step": self._step, "watches": [each.dump() for each in self._watches.values()]}

    @classmethod
    def load(cls, state: dict[str, Any]) -> Self:
        trend = cls()
        trend._step = state["step"]
        watches = map(SeriesWatch.load, state["watches"])
        trend._watches = dict(zip(LEAST_SAMPLES, watches, strict=True))
        return trend
