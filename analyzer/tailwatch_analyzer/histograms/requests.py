"""A window of `buckets` in the shape of `requests`, for explanations."""

from collections.abc import Sequence

import pandas as pd

from tailwatch.conventions import Stage
from tailwatch_analyzer.histograms.sources import STAGES
from tailwatch_store.queries import Telemetry, Window
from tailwatch_store.queries.histograms import as_requests, time_spent

NAMES = [name for whole, parts in STAGES.items() for name in (whole, *parts)]


def histogram_requests(
    telemetry: Telemetry,
    environment: str,
    service: str,
    window: Window,
    without: Sequence[Window] = (),
) -> pd.DataFrame:
    """They have no trace ids. Their stages have the shares of their replica's total time."""
    rows = as_requests(telemetry, environment, service, window, without).to_pandas()
    stages = pd.DataFrame(0.0, rows.index, [f"{stage}_ms" for stage in Stage])
    spent = time_spent(telemetry, NAMES, environment, service, window).to_pandas()
    for gap in without:
        spent = spent[~spent["time_ns"].between(*gap)]
    totals = spent.groupby(["instance", "name"])["growth"].sum().unstack().reindex(columns=NAMES)
    for whole, parts in STAGES.items():
        known = totals[totals[whole] > 0].fillna(0)
        # The stages are timed apart from the whole, so they may add up to a little more.
        shares = known[list(parts)].div(
            known[whole].clip(lower=known[list(parts)].sum(axis=1)), axis=0
        )
        for name, stage in parts.items():
            share = rows["instance"].map(shares[name]).astype(float).fillna(0)
            stages[f"{stage}_ms"] += share * rows["duration_ms"]
    stages["other_ms"] = (rows["duration_ms"] - stages.sum(axis=1)).clip(lower=0)
    return rows.join(stages).assign(own_time_ms=rows["duration_ms"], trace_id="", gpu="")
