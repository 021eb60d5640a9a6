"""What a request would have taken in normal times, going by normal requests that are like it.

Requests fall into cells by route and by the half-octave of each of their sizes. A cell takes the
mean of the nearest normal cell. Beyond the sizes that were seen, time is taken to grow in
proportion, which is the most that most models do. So a server is called slower only when larger
requests cannot account for it.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Numbers = NDArray[np.float64]

STEPS_AN_OCTAVE = 2
LEAST_IN_A_CELL = 3
MOST_CELLS = 400  # Of normal ones, the fullest.
STRAY = 3  # A stall counts for at most this many times its cell's p90, or it would set the mean.


class Likeness:
    def __init__(self, normal: pd.DataFrame, times_ms: Numbers, sizes: Sequence[str] = ()) -> None:
        """`times_ms` has a row for each request and a column for each part of its time."""
        self._sizes = list(sizes)
        self._routes = pd.Index(normal["route"].unique())
        weights = normal["weight"].to_numpy(float)
        cell, routes, octaves = self._cells(normal)
        counts = np.bincount(cell)
        total_ms = times_ms.sum(axis=1)
        most_ms = STRAY * _p90_of_each(total_ms, weights, cell)[cell]
        kept = weights * np.minimum(1, most_ms / np.maximum(total_ms, 1e-9))
        sums = np.column_stack([np.bincount(cell, kept * part) for part in times_ms.T])
        means_ms = sums / np.bincount(cell, weights)[:, None]

        fullest = pd.Series(counts).groupby(routes).transform("max").to_numpy()
        usable = np.flatnonzero(counts >= np.minimum(LEAST_IN_A_CELL, fullest))
        usable = usable[np.argsort(-counts[usable], kind="stable")[:MOST_CELLS]]
        self._known = routes[usable], octaves[usable], means_ms[usable]
        self._overall_ms = sums.sum(axis=0) / weights.sum()

    def expected_ms(self, requests: pd.DataFrame) -> Numbers:
        cell, routes, octaves = self._cells(requests)
        known_routes, known_octaves, means_ms = self._known
        apart = np.where(routes[:, None] == known_routes, 0.0, np.inf)
        for own, known in zip(octaves.T, known_octaves.T, strict=True):
            apart += np.abs(own[:, None] - known)
        nearest = apart.argmin(axis=1)
        beyond = (self._octaves(requests) - known_octaves[nearest][cell]).max(axis=1, initial=0)
        outside = (octaves - known_octaves[nearest]).max(axis=1, initial=0) > 0.5 / STEPS_AN_OCTAVE
        scaled = means_ms[nearest][cell] * np.where(outside[cell], 2**beyond, 1)[:, None]
        has_route = np.isfinite(apart.min(axis=1))[cell, None]
        expected_ms: Numbers = np.where(has_route, scaled, self._overall_ms)
        return expected_ms

    def _octaves(self, requests: pd.DataFrame) -> Numbers:
        sizes: Numbers = requests[self._sizes].to_numpy(float, na_value=np.nan)
        return np.log2(np.fmax(sizes, 1))

    def _cells(self, requests: pd.DataFrame) -> tuple[NDArray[np.intp], NDArray[np.intp], Numbers]:
        """Each request's cell, and each cell's route and mean sizes in octaves."""
        route, octaves = (
            self._routes.get_indexer(pd.Index(requests["route"])),
            self._octaves(requests),
        )
        key = route + 1
        for steps in np.rint(octaves * STEPS_AN_OCTAVE).astype(int).T:
            key = key * 256 + steps
        _, first, cell, counts = np.unique(key, True, True, True)
        sums = np.array([np.bincount(cell, each) for each in octaves.T]).reshape(-1, len(counts))
        return cell, route[first], (sums / counts).T


def _p90_of_each(values: Numbers, weights: Numbers, cell: NDArray[np.intp]) -> Numbers:
    order = np.lexsort((values, cell))
    totals = np.bincount(cell, weights)
    at = np.searchsorted(np.cumsum(weights[order]), np.cumsum(totals) - 0.1 * totals)
    return values[order][at]
