"""Confidence intervals that hold when neighbouring requests are alike, by batch means.

"The candidate's p99 is r times the baseline's" says that, once its latencies are divided by r, both
arms have the same share of requests under their common p99. That difference of shares is a sum over
blocks of time. Its variance comes from how the blocks differ, so one stall that delays a thousand
requests counts as one event, and what hits both arms at once cancels. The interval is every r that
Student's t test does not reject.

Shares are used, not the percentiles of the blocks, since a share has no heavy tail.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from tailwatch_analyzer.comparison.balance import (
    BLOCKS,
    Balanced,
    Floats,
    Ints,
    Requests,
    routes_of,
    totals,
)

STEP = 0.002  # Latencies are binned by their logarithm, to 0.2%.
LEAST_MS, MOST_MS = 1e-4, 1e8
TRIALS = 250  # Ratios that are tried on each side of the estimate.


class Interval(NamedTuple):
    baseline: float
    candidate: float
    change: float
    low: float | None
    high: float | None


@dataclass(frozen=True)
class _Arm:
    """Cumulative weights, with a column for each bin and one on either side."""

    by_block: Floats
    by_stratum: Floats  # As shares of each stratum.
    mix: Floats  # The weight of each stratum in each block.
    squares: Floats  # The sum of the squared weights of each stratum.

    @cached_property
    def shares(self) -> Floats:
        return np.asarray(self.by_block.sum(axis=0))

    def at(self, bins: Ints) -> Ints:
        return np.clip(bins, 0, len(self.shares) - 1)


class Percentiles:
    def __init__(self, balanced: Balanced) -> None:
        requests = balanced.requests
        bins = np.rint(np.log(requests.ms.clip(LEAST_MS, MOST_MS)) / STEP).astype(np.int64)
        bins -= bins.min() - 1
        self._width = int(bins.max()) + 2
        self._requests, self._bins = requests, bins
        self._arms = [self._tally(balanced, requests.arm == arm) for arm in (0, 1)]
        self._freedom = _freedom(requests, balanced.block)

    def interval(self, percentile: float, doubt: float) -> Interval:
        """`doubt` is the chance that the interval misses."""
        share = percentile / 100 * (1 - 1e-9)
        found = [int(np.searchsorted(arm.shares, share)) for arm in self._arms]
        before, after = (self._exactly(arm, found[arm], share) for arm in (0, 1))
        change = max(after, LEAST_MS) / max(before, LEAST_MS) - 1

        away = np.geomspace(1, 2 * self._width, TRIALS).round().astype(np.int64)
        shifts = np.unique([0, *(found[1] - found[0] + np.concatenate([-away, [0], away]))])
        fits = np.flatnonzero(self._fits(shifts, share, doubt))
        low, high = (np.expm1(shifts[fits[[0, -1]]] * STEP)) if len(fits) else (change, change)
        return Interval(
            before,
            after,
            change,
            None if 0 in fits else min(low, change),
            None if len(shifts) - 1 in fits else max(high, change),
        )

    def _fits(self, shifts: Ints, share: float, doubt: float) -> np.ndarray:
        """For each shift of the candidate's bins, whether the arms could then be alike."""
        old, new = self._arms
        trust = new.squares.sum() / (old.squares.sum() + new.squares.sum())  # In the baseline.

        def pooled(edge: Ints) -> Floats:
            under = old.shares[old.at(edge)], new.shares[new.at(edge + shifts)]
            return np.asarray(trust * under[0] + (1 - trust) * under[1])

        low, high = np.full_like(shifts, -4 * self._width), np.full_like(shifts, 4 * self._width)
        while (high - low).max() > 1:
            middle = (low + high) // 2
            reached = pooled(middle) >= share
            low, high = np.where(reached, low, middle), np.where(reached, middle, high)
        # Many requests may tie. That part of them counts which makes up the share.
        part = (share - pooled(low)) / (pooled(high) - pooled(low))

        def up_to(arm: _Arm, table: Floats) -> Floats:
            shift = shifts if arm is new else 0
            below, above = (table[..., arm.at(edge + shift)] for edge in (low, high))
            return np.asarray(below + part * (above - below))

        difference = up_to(new, new.shares) - up_to(old, old.shares)
        in_old, in_new = up_to(old, old.by_stratum), up_to(new, new.by_stratum)
        both = trust * in_old + (1 - trust) * in_new
        independent = (old.squares + new.squares) @ (both * (1 - both))
        # What each block has beyond what its routes and sizes would give.
        blocks = up_to(new, new.by_block) - new.mix @ in_new
        blocks -= up_to(old, old.by_block) - old.mix @ in_old
        return np.asarray(abs(difference) <= _margin(blocks, independent, self._freedom, doubt))

    def _tally(self, balanced: Balanced, own: np.ndarray) -> _Arm:
        bins, weight = self._bins[own], balanced.requests.weight[own]
        block, stratum = balanced.block[own], balanced.stratum[own]
        strata = balanced.stratum.max() + 1
        by_stratum = totals(stratum, bins, weight, (strata, self._width)).cumsum(axis=1)
        return _Arm(
            totals(block, bins, weight, (BLOCKS, self._width)).cumsum(axis=1),
            by_stratum / np.maximum(by_stratum[:, -1:], 1e-300),
            totals(block, stratum, weight, (BLOCKS, strata)),
            np.bincount(stratum, weight**2, strata).astype(np.float64),
        )

    def _exactly(self, arm: int, in_bin: int, share: float) -> float:
        inside = np.flatnonzero(self._bins == in_bin)
        inside = inside[self._requests.arm[inside] == arm]
        inside = inside[np.argsort(self._requests.ms[inside])]
        reached = self._arms[arm].shares[in_bin - 1] + self._requests.weight[inside].cumsum()
        return float(self._requests.ms[inside[np.searchsorted(reached[:-1], share)]])


def error_interval(requests: Requests, block: Ints, doubt: float) -> Interval:
    """Of the ratio of failed requests, at the candidate's mix of routes.

    Every request of the candidate counts: one that fails often has no size, or an odd route.
    """
    arm, route, failed = requests.arm, routes_of(requests), requests.failed
    sums = totals(arm, route, requests.weight)
    shares = sums / sums.sum(axis=1, keepdims=True)
    wanted = shares[1] + shares[0] * shares[1, shares[0] == 0].sum()
    weight = (
        requests.weight * (np.stack([wanted, shares[1]]) / np.maximum(sums, 1e-300))[arm, route]
    )

    ratios = np.bincount(arm, weight * failed)
    by_block = totals(arm, block, weight * (failed - ratios[arm]), (2, BLOCKS))
    # Agresti and Caffo add a failure and a success, or no errors at all would look certain.
    squares = np.bincount(arm, weight**2)
    padded = (ratios + squares) / (1 + 2 * squares)
    independent = squares @ (padded * (1 - padded))
    freedom = _freedom(requests, block)
    margin = float(_margin(by_block[1] - by_block[0], independent, freedom, doubt))
    before, after = ratios.tolist()
    change = after - before
    return Interval(before, after, change, max(change - margin, -1), min(change + margin, 1))


def _freedom(requests: Requests, block: Ints) -> float:
    """Satterthwaite's count of the blocks that matter: a small arm has most of the doubt."""
    share = requests.weight / np.bincount(requests.arm, requests.weight)[requests.arm]
    variances = np.bincount(block, share**2)
    return float(variances.sum() ** 2 / (variances**2).sum() - 1)


def _margin(blocks: Floats, independent: Floats, freedom: float, doubt: float) -> Floats:
    """Never less than for independent requests: a few blocks can agree by luck."""
    freedom = max(freedom, 0.1)
    variance = np.maximum((blocks**2).sum(axis=0) * (freedom + 1) / freedom, independent)
    return np.asarray(stdtrit(freedom, 1 - doubt / 2) * np.sqrt(variance))
