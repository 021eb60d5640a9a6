"""Makes two arms comparable: the same stretch of time, and the same mix of routes and sizes.

Requests fall into strata by route and input size. Both arms are reweighted to one mix, in which a
stratum counts n1 * n2 / (n1 + n2). That favours what both arms have plenty of, so a handful of
requests never stands for thousands.
"""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

# Few and long blocks, so that they are independent even where a queue remembers for long.
BLOCKS = 16
LEAST_IN_BLOCK = 5
STRATUM_SAMPLES = 30  # Of the smaller arm.
MOST_SIZES, MOST_ROUTES = 300, 200


@dataclass(frozen=True)
class Requests:
    """Of both arms."""

    arm: Ints  # 0 is the baseline, 1 the candidate.
    time_ns: Ints
    ms: Floats  # NaN where the request lacks the measure.
    weight: Floats
    failed: NDArray[np.bool_]
    route: Ints
    size: Floats  # NaN where it is not known.

    def where(self, wanted: NDArray[Any]) -> Self:
        if wanted.all():
            return self
        return type(self)(*(getattr(self, each.name)[wanted] for each in fields(self)))

    @property
    def counts(self) -> Ints:
        return np.bincount(self.arm, minlength=2)


@dataclass(frozen=True)
class Balanced:
    requests: Requests  # Each arm's weights add up to 1.
    block: Ints
    stratum: Ints
    overlap: float  # Of the two mixes as they were, from 0 to 1.
    unmatched: float  # The share of the candidate that has nothing to be set against.


def side_by_side(requests: Requests) -> Requests | None:
    """Those of the time in which both arms ran, if that is most of the smaller one."""
    times = [requests.time_ns[requests.arm == arm] for arm in (0, 1)]
    start, end = max(each.min() for each in times), min(each.max() for each in times)
    shared = requests.where((requests.time_ns >= start) & (requests.time_ns <= end))
    return shared if 2 * shared.counts.min() > requests.counts.min() else None


def blocks_of(requests: Requests) -> Ints:
    """Stretches of time that each hold as much of the two arms together."""
    share = 1 / requests.counts[requests.arm]
    thinned = slice(None, None, len(share) // 100_000 + 1)
    edges = np.quantile(
        requests.time_ns[thinned],
        np.arange(1, BLOCKS) / BLOCKS,
        weights=share[thinned],
        method="inverted_cdf",
    )
    return np.searchsorted(edges, requests.time_ns).astype(np.int64)


def balance(requests: Requests, block: Ints, stratum: Ints) -> Balanced | None:
    """None if the arms have no stratum in common."""
    shares = totals(requests.arm, stratum, requests.weight)
    shares /= shares.sum(axis=1, keepdims=True)
    shared = shares.min(axis=0) > 0
    if not shared.any():
        return None
    kept = shared[stratum]
    requests, block, stratum = requests.where(kept), block[kept], stratum[kept]
    arm, weight = requests.arm, requests.weight

    # A canary's share grows while the load changes, so time is part of the mix too.
    paired = totals(arm, block, None).min() >= LEAST_IN_BLOCK
    for group in (block, stratum) * 2 if paired else (stratum,):
        sums = totals(arm, group, weight)
        as_many = totals(arm, group, requests.weight)
        as_many *= (requests.counts / as_many.sum(axis=1))[:, None]
        with np.errstate(invalid="ignore"):
            common = np.nan_to_num(as_many.prod(axis=0) / as_many.sum(axis=0))
            weight = weight * (common / common.sum() / sums)[arm, group]
    overlap, unmatched = shares.min(axis=0).sum(), shares[1, ~shared].sum()
    return Balanced(replace(requests, weight=weight), block, stratum, overlap, unmatched)


def routes_of(requests: Requests) -> Ints:
    """The rarest routes share one stratum."""
    ranks = np.argsort(np.argsort(-np.bincount(requests.route), kind="stable"))
    return np.minimum(ranks, MOST_ROUTES)[requests.route].astype(np.int64)


def strata_of(requests: Requests) -> Ints:
    """By route, and within it by input size, as finely as the smaller arm allows."""
    route = routes_of(requests)
    stratum = np.zeros_like(route)
    sized = ~np.isnan(requests.size)
    if not np.bincount(requests.arm[sized], minlength=2).all():
        return route  # One version may report sizes where the other does not.
    each = max(STRATUM_SAMPLES, requests.counts.min() // MOST_SIZES)
    order = np.argsort(route.astype(np.int16), kind="stable")
    first = 0
    for members in np.split(order, np.bincount(route).cumsum()[:-1]):
        stratum[members] = first
        known = members[sized[members]]
        if len(known):
            bins = max(np.bincount(requests.arm[known], minlength=2).min() // each, 1)
            sizes = requests.size[known]
            stratum[known] = first + 1 + np.searchsorted(_edges(sizes, bins), sizes)
            first = stratum[known].max()
        first += 1
    return stratum


def _edges(sizes: Floats, bins: int) -> Floats:
    """Upper edges. A size that would fill a bin has one to itself."""
    ordered = np.sort(sizes)
    edges, bins_filled = np.unique(
        ordered[np.arange(1, bins) * len(ordered) // bins], return_counts=True
    )
    return np.union1d(edges, np.nextafter(edges[bins_filled > 1], -np.inf))


def totals(rows: Ints, columns: Ints, weight: Floats | None, shape: Any = None) -> Floats:
    """A table of the summed weights. By default it has a row for each arm."""
    height, width = shape or (2, columns.max() + 1)
    sums = np.bincount(rows * width + columns, weight, height * width)
    return sums.reshape(height, width).astype(np.float64)
