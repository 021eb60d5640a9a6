"""Latency by the minute and by the hour, as logarithmic bins that add up.

Bin i holds the durations nearest to 1.02^i ms, so a percentile is right within 1%. A bin that has a
round number in it (1, 1.5, 2 and so on to 9.5, times a power of ten) is split there, so that the
requests over such a limit are counted exactly.

A rollup holds exactly its source's rows up to its position, and readers add the source's newer
rows: it is as fresh as its source however seldom it is fed. Late data only adds rows, which merges
sum.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path

import pyarrow as pa

from tailwatch.conventions import NS_PER_S
from tailwatch_store.engine import run, scan
from tailwatch_store.folder import Folder
from tailwatch_store.schema import BUCKETS, INT, REAL, REQUESTS, TEXT, TOKEN_BUCKETS, TableSpec
from tailwatch_store.table import Snapshot, Table

MINUTE_NS, HOUR_NS = 60 * NS_PER_S, 3600 * NS_PER_S
TIERS = {MINUTE_NS: "1m", HOUR_NS: "1h"}
DAYS_EACH = {MINUTE_NS: 3, HOUR_NS: 30}  # Rollups are small and stay long, so partitions are wide.
BIN_GROWTH = 1.02
BIN_MS = f"pow({BIN_GROWTH}::DOUBLE, bin)"
MOST_ROWS = 1_000_000  # Of the source in one commit, which bounds memory on a backlog.

# A request has a row for each of these that is known of it.
DURATION, TOKEN_TIMES = ("duration",), ("first_token", "per_token")
MEASURES = {
    REQUESTS.name: DURATION + TOKEN_TIMES,
    BUCKETS.name: DURATION,
    TOKEN_BUCKETS.name: TOKEN_TIMES,
}

SERIES = ("environment", "namespace", "service", "route", "model", "model_version")
COLUMNS = pa.schema(
    {
        "seq": INT,
        "time_ns": INT,  # The start of the period in which the requests ended.
        "measure": TEXT,
        **dict.fromkeys(SERIES, TEXT),
        "failed": pa.bool_(),
        "bin": INT,
        "above": pa.bool_(),  # The bin has a round number in it, and these took longer than that.
        "weight": REAL,
        "samples": REAL,  # How many requests were really measured.
    }
)
KEY = f"time_ns, measure, {', '.join(SERIES)}, failed, bin, above"


def binned(ms: str) -> str:
    """SQL for the columns `bin` and `above` of a time."""
    ms = f"least(greatest({ms}, 0.001), 1e13)"
    unit = f"(pow(10, floor(log10({ms}))) / 2)"
    nearest = f"(round({ms} / {unit}) * {unit})"
    own, its = (f"round(ln({each}) / ln({BIN_GROWTH}::DOUBLE))::BIGINT" for each in (ms, nearest))
    return f"{own} AS bin, {ms} > {nearest} * (1 + 1e-12) AND {own} = {its} AS above"


def as_bins(
    source: TableSpec,
    files: Sequence[str],
    period_ns: int,
    where: str,
    measures: Sequence[str] = DURATION,
) -> str:
    """SQL for requests or buckets in a rollup's columns, one row for each and each measure."""
    names = source.columns.names
    series = ", ".join(name if name in names else f"NULL::TEXT AS {name}" for name in SERIES)
    selects = []
    for measure in (each for each in measures if each in MEASURES[source.name]):
        if source is TOKEN_BUCKETS:
            column, known = "duration_ms", f"measure = '{measure}'"
        else:
            column = f"{measure}_ms"
            known = f"{column} >= 0" if measure in TOKEN_TIMES else "true"
        selects.append(f"""
            SELECT seq, end_ns // {period_ns} * {period_ns} AS time_ns, '{measure}' AS measure,
                {series}, coalesce(failed, false) AS failed, {binned(column)},
                weight, {"1::DOUBLE" if source is REQUESTS else "weight"} AS samples
            FROM {scan(source, files)} WHERE weight > 0 AND {known} AND {where}
        """)
    return f"SELECT * FROM {union(selects)}"


class Rollup(Table):
    def __init__(self, folder: Folder, source: Table, period_ns: int) -> None:
        name = f"{source.spec.name}_{TIERS[period_ns]}"
        super().__init__(folder, TableSpec(name, COLUMNS, "time_ns", "time_ns"))
        self.source, self.period_ns = source, period_ns
        self.days_each = DAYS_EACH[period_ns]

    def feed(self) -> None:
        """Take in all that the source has now."""
        after_seq, last_seq = self.position(), self.source.position()
        while after_seq < last_seq:
            source = self.source.snapshot()
            upto_seq = _next_stop(source, after_seq)
            fresh = f"seq > {after_seq} AND seq <= {upto_seq}"
            files = source.paths(after_seq)
            bins = as_bins(
                self.source.spec, files, self.period_ns, fresh, MEASURES[self.source.spec.name]
            )
            self.append(_summed(f"({bins})"), upto_seq)
            after_seq = upto_seq

    def bins(
        self,
        own: Snapshot,
        source: Snapshot,
        from_ns: int | None = None,
        to_ns: int | None = None,
        measures: Sequence[str] = DURATION,
    ) -> list[str]:
        """SQL selects that together count each request once. Take `own` before `source`.

        The bounds only leave out files, and lie on the edges of periods.
        """
        selects: list[str] = []
        if set(measures).isdisjoint(MEASURES[self.source.spec.name]):
            return selects
        if files := own.paths(None, from_ns, to_ns):
            wanted = ", ".join(f"'{measure}'" for measure in measures)
            selects.append(f"SELECT * FROM {scan(self.spec, files)} WHERE measure IN ({wanted})")
        if files := source.paths(own.position, from_ns, to_ns):
            newer = f"seq > {own.position}"
            selects.append(as_bins(self.source.spec, files, self.period_ns, newer, measures))
        return selects

    def _combine(self, paths: Sequence[Path]) -> Iterable[pa.Table]:
        return [_summed(scan(self.spec, [str(path) for path in paths]))]


def union(selects: Iterable[str]) -> str:
    nothing = f"SELECT * FROM {scan(TableSpec('', COLUMNS, '', ''), [])}"
    return f"({' UNION ALL '.join(selects) or nothing})"


def _summed(rows: str) -> pa.Table:
    sums = "sum(weight) AS weight, sum(samples) AS samples"
    return run(f"SELECT max(seq) AS seq, {KEY}, {sums} FROM {rows} GROUP BY {KEY} ORDER BY {KEY}")


def _next_stop(source: Snapshot, after_seq: int) -> int:
    rows = 0
    for file in source.files:
        rows += file.rows if file.last_seq > after_seq else 0
        if rows >= MOST_ROWS:
            return file.last_seq
    return source.position
