"""How far a difference is beyond chance, as about -ln(p). It takes no more than NumPy to tell."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]

FALSE_FINDINGS = 0.001  # The chance that a search among things that did not change finds one.


def bar(tests: int, false_findings: float = FALSE_FINDINGS) -> float:
    """What the best of so many tests must reach."""
    return float(np.log(max(tests, 1) / false_findings))


def of_shares(share: ArrayLike, n: ArrayLike, other_share: ArrayLike, other_n: ArrayLike) -> Floats:
    """Half the G statistic of two shares, each seen in so many samples."""
    share, n, other_share, other_n = map(np.asarray, (share, n, other_share, other_n))
    pooled = (share * n + other_share * other_n) / np.maximum(n + other_n, 1e-9)
    return np.asarray(n * _divergence(share, pooled) + other_n * _divergence(other_share, pooled))


def of_deviation(deviations: float, samples: float) -> float:
    """Of a value so many standard deviations from the mean of so many samples (Student's t)."""
    freedom = max(samples - 1, 1)
    return float(freedom / 2 * np.log1p(deviations**2 / freedom))


def effective_samples(weights: Floats) -> float:
    """Kish's: how many rows of equal weight would tell as much."""
    return float(weights.sum() ** 2 / np.square(weights).sum()) if len(weights) else 0


def _divergence(share: Floats, expected: Floats) -> Floats:
    p, q = (np.clip(each, 1e-12, 1 - 1e-12) for each in (share, expected))
    return np.asarray(p * np.log(p / q) + (1 - p) * np.log((1 - p) / (1 - q)))
