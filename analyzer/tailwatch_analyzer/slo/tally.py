"""How many of an objective's requests were bad, over time."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

MINUTE_S, HOUR_S, DAY_S = 60, 3600, 86400
BAD_COLUMNS = [1, 3]


class Counts(NamedTuple):
    requests: float  # These two by their sampling weights.
    bad: float
    samples: float  # These two as they were measured.
    bad_samples: float

    @property
    def bad_ratio(self) -> float:
        return self.bad / self.requests if self.requests else 0


@dataclass(frozen=True)
class Tally:
    """A row of `Counts` for each slot that had requests, oldest first: hours, and then minutes."""

    start_s: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    counts: NDArray[np.float64] = field(default_factory=lambda: np.empty((0, 4)))

    def __len__(self) -> int:
        return len(self.start_s)

    def __getitem__(self, slots: slice) -> "Tally":
        return Tally(self.start_s[slots], self.counts[slots])

    def __add__(self, other: "Tally") -> "Tally":
        counts = np.concatenate([self.counts, other.counts])
        return _summed(np.concatenate([self.start_s, other.start_s]), counts)

    @property
    def total(self) -> Counts:
        return Counts(*(np.ones(len(self)) @ self.counts).tolist())

    def before(self, until_s: float) -> "Tally":
        return self[: self.start_s.searchsorted(until_s)]

    def since(self, from_s: float, least_samples: float = 0) -> "Tally":
        """It reaches further back where that is needed for so many samples."""
        first = int(self.start_s.searchsorted(from_s))
        if least_samples and self.counts[first:, 2].sum() < least_samples:
            newest_first = self.counts[::-1, 2].cumsum()
            first = max(len(self) - 1 - int(newest_first.searchsorted(least_samples)), 0)
        return self[first:]

    def from_slot(self, unix_s: float) -> "Tally":
        """From the slot that has this moment, which may since have become part of an hour."""
        return self[max(int(self.start_s.searchsorted(unix_s, "right")) - 1, 0) :]

    def coarsened(self, minutes_from_s: int) -> "Tally":
        hours_s = self.start_s // HOUR_S * HOUR_S
        return _summed(np.where(self.start_s < minutes_from_s, hours_s, self.start_s), self.counts)

    def excusing(self, spans_s: Iterable[tuple[float, float]], minutes_from_s: int) -> "Tally":
        """As if no request had been bad in the slots that overlap these spans."""
        end_s = self.start_s + np.where(self.start_s < minutes_from_s, HOUR_S, MINUTE_S)
        counts = self.counts.copy()
        for from_s, to_s in spans_s:
            first, last = end_s.searchsorted(from_s, "right"), self.start_s.searchsorted(to_s)
            counts[first:last, BAD_COLUMNS] = 0
        return Tally(self.start_s, counts)


def _summed(start_s: NDArray[np.int64], counts: NDArray[np.float64]) -> Tally:
    order = np.argsort(start_s, kind="stable")
    start_s = start_s[order]
    firsts = np.flatnonzero(np.diff(start_s, prepend=-1))
    return Tally(start_s[firsts], np.add.reduceat(counts.take(order, axis=0), firsts))
