"""Turns the points of one histogram series into the requests that ended between them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailwatch.conventions import NS_PER_S
from tailwatch_store.metric_views import YOUNG_NS

Numbers = NDArray[np.float64]

LONGEST_GAP_NS = 900 * NS_PER_S  # Of a longer silence, nobody can say when its requests ended.
MOST_RUNS = 64  # Workers of one replica may share a series, and differ only in their starts.
FINEST_SCALE = 3  # Buckets 9% wide.
LONGEST_MS = 86_400_000.0


@dataclass(frozen=True)
class Counts:
    upper_ms: Numbers  # A bucket begins where the one before it ends, and the first at 0.
    requests: Numbers
    sum_ms: float | None
    exponential: bool = False

    def since(self, before: "Counts") -> "Counts | None":
        """None if it was reset."""
        if self.exponential:  # Its buckets merge as its range grows.
            places = self.upper_ms.searchsorted(before.upper_ms).clip(max=len(self.upper_ms) - 1)
            earlier = np.bincount(places, before.requests, len(self.upper_ms)).astype(float)
        elif np.array_equal(self.upper_ms, before.upper_ms):
            earlier = before.requests
        else:
            return None
        requests = self.requests - earlier
        if requests.min() < 0:
            return None
        known = self.sum_ms is not None and before.sum_ms is not None
        sum_ms = (self.sum_ms or 0) - (before.sum_ms or 0) if known else None
        return Counts(self.upper_ms, requests, sum_ms, self.exponential)


@dataclass(frozen=True)
class Interval:
    from_ns: int
    to_ns: int
    counts: Counts


def counts_of(point: dict[str, Any], ms_per_unit: float) -> Counts | None:
    """None if its buckets make no sense."""
    exponential = point["type"] == "exponential_histogram"
    if exponential:
        if not -10 <= point["scale"] <= 20:
            return None
        upper, requests = _exponential(point)
    else:
        upper = np.array([*(point["bounds"] or ()), np.inf], float)
        requests = np.array(point["bucket_counts"] or [point["count"]], float)
        if len(upper) != len(requests) or not (upper[1:] >= upper[:-1]).all():
            return None
    sum_ms = None if point["sum"] is None else point["sum"] * ms_per_unit
    upper_ms = upper.clip(0, LONGEST_MS / ms_per_unit) * ms_per_unit
    return Counts(upper_ms, requests, sum_ms, exponential)


def _exponential(point: dict[str, Any]) -> tuple[Numbers, Numbers]:
    scale = min(point["scale"], FINEST_SCALE)
    fine = np.array(point["positive_counts"] or [0], float)
    indexes = (point["positive_offset"] + np.arange(len(fine))) >> (point["scale"] - scale)
    requests = np.bincount(indexes - indexes[0], fine)
    powers = (indexes[0] + np.arange(len(requests) + 1)) / 2.0**scale
    upper = np.concatenate([[0], np.exp2(powers.clip(-200, 200))])
    return upper, np.concatenate([[point["zero_count"] or 0, 0], requests])


@dataclass
class Series:
    newest_ns: int = 0
    levels_ms: dict[float, float] = field(default_factory=dict)  # See `spread.levels`.
    _runs: dict[int, tuple[int, Counts]] = field(default_factory=dict)  # Last points, by start.

    def advance(self, start_ns: int, time_ns: int, counts: Counts, delta: bool) -> Interval | None:
        """`start_ns` is 0 if the sender gives none. None: the point proves no new requests."""
        newest_ns, self.newest_ns = self.newest_ns, max(self.newest_ns, time_ns)
        if delta:
            from_ns = min(start_ns or newest_ns or time_ns, time_ns)
            return Interval(max(from_ns, time_ns - LONGEST_GAP_NS), time_ns, counts)

        if start_ns >= time_ns:
            # The start is unknown. The next point either says so too, or starts here.
            self._runs[start_ns], start_ns = (time_ns, counts), 0
        elif start_ns:
            self._runs.pop(0, None)
        last_ns, last = self._runs.get(start_ns, (0, None))
        if time_ns <= last_ns:
            return None  # It was overtaken, so its requests are counted.
        self._runs.pop(start_ns, None)
        self._runs[start_ns] = time_ns, counts
        while len(self._runs) > MOST_RUNS:
            del self._runs[next(iter(self._runs))]

        if last is not None:
            from_ns, counts = last_ns, counts.since(last) or counts
        elif start_ns and self._is_new(start_ns, time_ns, newest_ns):
            from_ns = min(start_ns, time_ns)
        else:
            return None  # Its past cannot be placed in time.
        return Interval(from_ns, time_ns, counts) if time_ns - from_ns <= LONGEST_GAP_NS else None

    @staticmethod
    def _is_new(start_ns: int, time_ns: int, newest_ns: int) -> bool:
        return start_ns >= newest_ns if newest_ns else time_ns - start_ns <= YOUNG_NS
