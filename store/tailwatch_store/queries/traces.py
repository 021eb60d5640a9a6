"""Newly stored spans, with the rest of their traces."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from tailwatch.conventions import NS_PER_S
from tailwatch_store.engine import query
from tailwatch_store.queries import Telemetry, Window
from tailwatch_store.schema import SPANS
from tailwatch_store.table import Table

CLOCK_SKEW_NS = 10 * NS_PER_S  # How far apart in time two ends of a link are looked for.

RELATED = """
    FROM spans WHERE end_ns >= $from_ns AND start_ns <= $to_ns
    AND trace_id IN (SELECT trace_id FROM spans WHERE seq > $after AND seq <= $upto)
"""


def next_traces(
    telemetry: Telemetry, after_seq: int, upto_seq: int, most_spans: int
) -> tuple[pa.Table, int]:
    """All stored spans of the traces that have a span in the range, in order of arrival.

    A range with more than `most_spans` is cut short. Its real end is the second result.
    """
    seqs: dict[str, Any] = {"after": after_seq, "upto": upto_seq}
    arrivals = query(
        """
        SELECT seq, min(start_ns) AS from_ns, max(end_ns) AS to_ns, count(*) AS spans
        FROM spans WHERE seq > $after AND seq <= $upto
        GROUP BY seq, start_ns // 600_000_000_000 ORDER BY seq
        """,
        SPANS,
        telemetry.spans.files(after_seq=after_seq),
        **seqs,
    )
    windows: list[Window] = []
    for arrival in arrivals.to_pylist():
        if arrival["seq"] > seqs["upto"]:
            break
        from_ns, to_ns = arrival["from_ns"], arrival["to_ns"]
        windows.append(Window(from_ns - CLOCK_SKEW_NS, min(to_ns + CLOCK_SKEW_NS, 2**63 - 1)))
        most_spans -= arrival["spans"]
        if most_spans <= 0:
            seqs["upto"] = arrival["seq"]
    if not windows:
        return SPANS.columns.empty_table(), upto_seq
    # Old history beside live data must not pull in all the files between them.
    windows = _merged(windows)
    files = _files(telemetry.spans, windows)
    bounds: dict[str, Any] = {"from_ns": windows[0].from_ns, "to_ns": windows[-1].to_ns, **seqs}
    # Most traces arrive within moments. Finding their commits first keeps the wide columns unread.
    extent = query(f"SELECT min(seq) AS first, max(seq) AS last {RELATED}", SPANS, files, **bounds)
    spans = query(
        f"SELECT * EXCLUDE (status_message, links) {RELATED} AND seq BETWEEN $first AND $last",
        SPANS,
        files,
        **bounds,
        **extent.to_pylist()[0],
    )
    return spans.sort_by("seq"), seqs["upto"]


def _files(table: Table, windows: Sequence[Window]) -> list[str]:
    # A merge between two of these calls lists some spans twice, which derivation allows for.
    return sorted({path for window in windows for path in table.files(**window._asdict())})


def _merged(windows: list[Window]) -> list[Window]:
    merged: list[Window] = []
    for window in sorted(windows):
        if merged and window.from_ns <= merged[-1].to_ns:
            merged[-1] = Window(merged[-1].from_ns, max(merged[-1].to_ns, window.to_ns))
        else:
            merged.append(window)
    return merged
