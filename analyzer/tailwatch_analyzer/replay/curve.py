"""How a batch's time depends on its size.

    usual time = fixed + slope x values
    time = usual time + excess x (usual time / usual time of the batch that had the excess) ^ power

The excess is what a fault, or chance, added to one recorded batch. A power of 0 is a wait, which
is as long for any batch; 1 is a slow core, which stretches all work alike.

Batches grow when a replica is slow, so a line through all of them would blame size for the fault.
The slope is therefore the weighted median of the slopes between batches that one replica ran at
nearly the same time (Theil and Sen's estimator, on neighbours).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

POWERS = 0.0, 0.5, 1.0
EQUALLY_GOOD = 1.5  # Powers whose error is within this factor of the least are all possible.
ENOUGH_PAIRS = 400
FEWEST_PAIRS = 10
CALM_FACTOR = 2
# A slow batch makes the next one large, which would pass for size making batches quick.
NEAREST_LAG = 2


class Line(NamedTuple):
    fixed_ns: float
    slope_ns: float


class Curve(NamedTuple):
    """Each is for the least, the likeliest and the most growth that the record allows."""

    lines: tuple[Line, Line, Line]
    powers: tuple[float, float, float]
    measured: bool  # Otherwise it had one size only, and the lines go from flat to proportional.


def fit(replicas: list[tuple[Floats, Floats]]) -> Curve:
    """From each replica's batches in order of time: their values, and their nanoseconds."""
    values, ns = (np.concatenate(column) for column in zip(*replicas, strict=True))
    small, small_ns, large, large_ns = _pairs(replicas)
    steepest = float(np.median(ns / values))
    measured = len(small) >= FEWEST_PAIRS
    stretch = 1.0  # Of the slope, at most, where only slow batches tell it.
    if measured:
        # The weights' root keeps one huge batch from deciding alone.
        weights = np.sqrt(large - small)
        # On a slow core the slope is stretched too, so healthy batches decide if they can.
        slowness = small_ns / np.quantile(ns, 0.25)
        if (calm := slowness <= CALM_FACTOR).sum() >= FEWEST_PAIRS:
            weights *= calm
        else:
            stretch = max(float(np.median(slowness)), 1)
        doubt = min(0.5, float(np.sqrt(np.sum(weights**2)) / weights.sum()))
        slopes = np.quantile(
            (large_ns - small_ns) / (large - small),
            [0.5 - doubt, 0.5, 0.5 + doubt],
            weights=weights,
            method="inverted_cdf",
        )
        slopes = (slopes / stretch ** np.array([1, 0.5, 0])).clip(0, steepest)
    else:
        slopes = np.array([0, 0.5, 1]) * steepest
    low, line, high = (
        Line(max(float(np.quantile(ns - slope * values, 0.25)), 1), float(slope))
        for slope in slopes
    )
    powers = list(POWERS)
    if stretch > CALM_FACTOR:
        powers.reverse()  # The least slope is that of a fault which multiplies.
    elif measured:
        small, large = (line.fixed_ns + line.slope_ns * each for each in (small, large))
        guesses = [large + (small_ns - small) * (large / small) ** power for power in POWERS]
        errors = [float(np.abs(guess - large_ns).mean()) for guess in guesses]
        powers = [p for p, e in zip(POWERS, errors, strict=True) if e <= EQUALLY_GOOD * min(errors)]
    return Curve((low, line, high), (powers[0], float(np.mean(powers)), powers[-1]), measured)


def _pairs(replicas: list[tuple[Floats, Floats]]) -> Floats:
    """The values and time of the smaller batch, then of the larger. The nearest that will do."""
    found, lag = np.empty((4, 0)), NEAREST_LAG
    while found.shape[1] < ENOUGH_PAIRS and any(len(values) > lag for values, _ in replicas):
        for values, ns in replicas:
            pairs = np.array([values[:-lag], ns[:-lag], values[lag:], ns[lag:]])
            grows, shrinks = pairs[0] < pairs[2], pairs[0] > pairs[2]
            found = np.hstack([found, pairs[:, grows], pairs[:, shrinks][[2, 3, 0, 1]]])
        lag *= 2
    return found
