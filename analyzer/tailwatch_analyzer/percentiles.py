"""Weighted percentiles of requests, or of histogram bins of them."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tailwatch.api import Latency

# With fewer requests than these, a percentile would be chance alone.
LEAST_SAMPLES = {50: 1, 90: 5, 99: 50}


def percentiles(values: ArrayLike, weights: ArrayLike, which: list[int]) -> list[float]:
    found = np.percentile(values, which, weights=weights, method="inverted_cdf")  # type: ignore[call-overload]
    return list(found.tolist())


def p90_by(rows: pd.DataFrame, column: str, key: str) -> dict[Any, float]:
    values, weights = rows[column].to_numpy(float), rows["weight"].to_numpy()
    groups = rows.groupby(key).indices
    return {name: percentiles(values[at], weights[at], [90])[0] for name, at in groups.items()}


def latency_of(rows: pd.DataFrame) -> Latency:
    """`rows` has `duration_ms`, `weight` and `failed`; bins have their count of `samples` too."""
    return _latency(*_columns(rows)) if len(rows) else Latency()


def latency_by(rows: pd.DataFrame, key: str) -> dict[Any, Latency]:
    """`latency_of` each group, without the cost of a frame for each."""
    columns = _columns(rows)
    groups = rows.groupby(key).indices
    return {name: _latency(*(column[at] for column in columns)) for name, at in groups.items()}


def _columns(rows: pd.DataFrame) -> list[np.ndarray]:
    samples = rows["samples"].to_numpy() if "samples" in rows else np.ones(len(rows))
    return [*(rows[name].to_numpy() for name in ("duration_ms", "weight", "failed")), samples]


def _latency(
    durations_ms: np.ndarray, weights: np.ndarray, failed: np.ndarray, samples: np.ndarray
) -> Latency:
    count = round(samples.sum())  # A histogram's requests are shared out in fractions.
    known = [percentile for percentile, least in LEAST_SAMPLES.items() if count >= least]
    values = percentiles(durations_ms, weights, known) if known else []
    return Latency(
        requests=weights.sum(),
        errors=weights[failed].sum(),
        **{f"p{percentile}_ms": ms for percentile, ms in zip(known, values, strict=True)},
    )
