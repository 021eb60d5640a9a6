"""Weighted percentiles of requests, or of histogram bins of them."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tailwatch.api import Latency

# With fewer requests than these, a percentile would be chance alone.
LEAST_SAMPLES = {50: 1, 90: 5, 99: 50}


def percentiles(values: ArrayLike, weights: ArrayLike, which: list[int]) -> list[float]:
    found = np.percentile(values, which, weights=weights, method="inverted_cdf")  # type: ignore[call-overload]
    return list(found.tolist())


def latency_of(rows: pd.DataFrame) -> Latency:
    """`rows` has `duration_ms`, `weight` and `failed`; bins have their count of `samples` too."""
    if not len(rows):
        return Latency()
    weights = rows["weight"].to_numpy()
    samples = rows["samples"].to_numpy().sum() if "samples" in rows else len(rows)
    known = [percentile for percentile, least in LEAST_SAMPLES.items() if samples >= least]
    values = percentiles(rows["duration_ms"].to_numpy(), weights, known)
    return Latency(
        requests=weights.sum(),
        errors=weights[rows["failed"].to_numpy()].sum(),
        **{f"p{percentile}_ms": ms for percentile, ms in zip(known, values, strict=True)},
    )
