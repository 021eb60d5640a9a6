"""Exact counts of one model's requests and batches, for `/metrics`."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence

import numpy as np

from tailwatch.conventions import NS_PER_S
from tailwatch.scheduling.messages import ShedReason
from tailwatch_server.telemetry.window import ANSWERED, BAD_REQUEST, FALLBACK, Ints, Window

OUTCOMES = (
    *(ANSWERED, FALLBACK, BAD_REQUEST, "features_unavailable"),
    *(reason.value for reason in ShedReason if reason is not ShedReason.SHADOW_DROPPED),
)
SECONDS = (
    *(0.00025, 0.0005, 0.001, 0.002, 0.003, 0.005, 0.0075, 0.01, 0.015, 0.02, 0.03, 0.05),
    *(0.075, 0.1, 0.15, 0.25, 0.5, 1, 2.5, 5, 10, 30),
)
ROWS = tuple(2**power for power in range(13))
COMPLIANCE_OVER_S = 60


class Histogram:
    def __init__(self, bounds: Sequence[float] = SECONDS, per_unit: int = NS_PER_S) -> None:
        self.bounds, self._per_unit = bounds, per_unit
        self._edges = np.rint(np.multiply(bounds, per_unit)).astype(np.int64)
        self.counts = np.zeros(len(bounds) + 1, np.int64)
        self.sum = 0.0

    def add(self, values: Ints) -> None:
        self.counts += np.bincount(self._edges.searchsorted(values), minlength=len(self.counts))
        self.sum += int(values.sum()) / self._per_unit


class Tally:
    def __init__(self) -> None:
        self.outcomes: Counter[tuple[str, str]] = Counter()  # By version and outcome.
        self.latency: defaultdict[str, Histogram] = defaultdict(Histogram)  # By version.
        self.batch_seconds = Histogram()
        self.batch_rows = Histogram(ROWS, 1)
        self.hedged = self.met = self.missed = self.traced = self.unsent = 0
        # For each recent second: it, and `met` and `missed` as they were before it.
        self._before: deque[tuple[int, int, int]] = deque(maxlen=COMPLIANCE_OVER_S + 1)

    def expect(self, versions: Iterable[str]) -> None:
        """Create their series at zero."""
        for version in versions:
            self.latency.setdefault(version, Histogram())
            self.outcomes.update({(version, outcome): 0 for outcome in OUTCOMES})

    def add(self, window: Window, now_ns: int) -> None:
        second = now_ns // NS_PER_S
        if not self._before or self._before[-1][0] != second:
            self._before.append((second, self.met, self.missed))
        for code, kind in enumerate(window.kinds):
            members = window.kind == code
            count = missed = int(members.sum())
            self.outcomes[kind.version, kind.outcome] += count
            self.hedged += kind.hedged * count
            if kind.outcome == BAD_REQUEST:
                continue
            if kind.outcome == ANSWERED:
                self.latency[kind.version].add(window.latency_ns[members])
                missed = int(window.late[members].sum())
            self.met += count - missed
            self.missed += missed

    def compliance(self, now_ns: int) -> float:
        """The share of recent requests that the model answered in time. NaN without any."""
        for second, met, missed in self._before:
            if second > now_ns // NS_PER_S - COMPLIANCE_OVER_S:
                total = self.met - met + self.missed - missed
                return (self.met - met) / total if total else math.nan
        return math.nan
