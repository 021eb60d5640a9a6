"""The SQL of the analysts' views. It must also run on DuckDB 1.0, so it has no lambdas."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

from tailwatch.analysts import FOLDER_MARK
from tailwatch.conventions import NS_PER_MS
from tailwatch_store.engine import scan
from tailwatch_store.metric_views import COUNTERS, HISTOGRAM_BUCKETS
from tailwatch_store.queries import Telemetry
from tailwatch_store.rollups import (
    BIN_MS,
    DURATION,
    HOUR_NS,
    MINUTE_NS,
    SERIES,
    TIERS,
    TOKEN_TIMES,
    union,
)
from tailwatch_store.schema import BUCKETS, LINKS, METRICS, REQUESTS, SPANS, TableSpec

JSON_COLUMNS = {"attributes", "resource", "events", "links", "exemplars"}
TIME_COLUMNS = {"start_ns": "start_time", "end_ns": "end_time", "time_ns": "time"}
PERIOD_COLUMNS = {MINUTE_NS: "minute", HOUR_NS: "hour"}
# The measures of the views of each name, and the columns that tell their series apart.
TOPICS = {"latency": (DURATION, SERIES), "token_latency": (TOKEN_TIMES, (*SERIES, "measure"))}


def view_queries(telemetry: Telemetry) -> dict[str, str]:
    """By name, each after those that it reads, with a mark in place of the data folder."""
    tables = {
        name: replace(snapshot, root=Path(FOLDER_MARK, *snapshot.root.parts[-2:]))
        for name, snapshot in telemetry.snapshots().items()
    }
    views = {
        spec.name: f"SELECT {_columns(spec)} FROM {scan(spec, tables[spec.name].paths())}"
        for spec in (SPANS, METRICS, REQUESTS, LINKS, BUCKETS)
    }
    for (topic, (measures, series)), period_ns in product(TOPICS.items(), PERIOD_COLUMNS):
        bins = union(
            select
            for rollup in telemetry.rollups
            if rollup.period_ns == period_ns
            for select in rollup.bins(
                tables[rollup.spec.name], tables[rollup.source.spec.name], measures=measures
            )
        )
        name, period = f"{topic}_bins_{TIERS[period_ns]}", PERIOD_COLUMNS[period_ns]
        views[name] = f"""
            SELECT {_moment("time_ns")} AS "{period}", {", ".join(series)}, failed,
                {BIN_MS} AS duration_ms, weight, samples
            FROM {bins}
        """
        views[f"{topic}_{TIERS[period_ns]}"] = _percentiles(name, period, series)
    return views | {"counters": COUNTERS, "histogram_buckets": HISTOGRAM_BUCKETS}


def _percentiles(bins: str, period: str, columns: Sequence[str]) -> str:
    """A percentile is the least duration that this share of the weight does not exceed.

    The slack keeps rounding in the running sum from moving it to the next bin.
    """
    key = ", ".join((f'"{period}"', *columns))
    # Sorting by one number is cheaper than by five texts. Filters on the other two still prune.
    others = ", ".join(name for name in columns if name != "service")
    series = f'PARTITION BY "{period}", service, hash({others})'
    percentiles = (
        f"min(CASE WHEN below >= total * {p / 100 - 1e-12}::DOUBLE THEN duration_ms END) AS p{p}_ms"
        for p in (50, 90, 99)
    )
    return f"""
        SELECT {key}, sum(weight) AS "count",
            sum(CASE WHEN failed THEN weight ELSE 0 END) AS errors,
            {", ".join(percentiles)}, sum(samples) AS samples
        FROM (
            SELECT *, sum(weight) OVER ({series}) AS total,
                sum(weight) OVER ({series} ORDER BY duration_ms ROWS UNBOUNDED PRECEDING) AS below
            FROM {bins}
        )
        GROUP BY {key}
    """


def _moment(column: str) -> str:
    """DuckDB carries the files' statistics through this form, so a filter on it skips data."""
    return f"to_timestamp(({column} // 1000) / 1e6)"


def _columns(spec: TableSpec) -> str:
    """The stored columns as people read them, with the exact times and `seq` last."""
    shown, exact = [], []
    for name in spec.columns.names:
        if name in TIME_COLUMNS:
            shown.append(f'{_moment(name)} AS "{TIME_COLUMNS[name]}"')
        if name in TIME_COLUMNS or name == "seq":
            exact.append(name)
        else:
            shown.append(f'"{name}"::JSON AS "{name}"' if name in JSON_COLUMNS else f'"{name}"')
        if name == "end_ns" and spec is SPANS:
            shown.append(f"(end_ns - start_ns) / {NS_PER_MS} AS duration_ms")
    return ", ".join(shown + exact)
