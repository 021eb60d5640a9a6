"""A heatmap of latency, and one trace."""

import pyarrow as pa

from tailwatch_store.engine import query, run
from tailwatch_store.queries import Telemetry, Window
from tailwatch_store.queries.latency import stepped
from tailwatch_store.rollups import BIN_GROWTH
from tailwatch_store.schema import SPANS

BINS_EACH = 8  # In a cell, which is then 17% taller than the one below it.


def heatmap(
    telemetry: Telemetry,
    window: Window,
    step_ns: int,
    service: str | None = None,
    environment: str | None = None,
) -> pa.Table:
    """The cells that have requests: `step`, `row`, `requests` and `errors`."""
    sql = f"""
        SELECT step, floor(bin / {BINS_EACH})::BIGINT AS "row", sum(weight) AS requests,
               sum(CASE WHEN failed THEN weight ELSE 0 END) AS errors
        FROM ({stepped(telemetry, window, step_ns)}) GROUP BY 1, 2
    """
    return run(sql, service=service, environment=environment)


def lower_ms(row: int) -> float:
    """Where a row of the heatmap begins."""
    return float(BIN_GROWTH ** (row * BINS_EACH - 0.5))


def trace(telemetry: Telemetry, trace_id: str, most_spans: int) -> pa.Table:
    """Its earliest spans, whenever they were stored. Services go by their full names."""
    return query(
        "FROM spans WHERE trace_id = $trace_id ORDER BY start_ns, end_ns DESC LIMIT $most_spans",
        SPANS,
        telemetry.spans.files(),
        full_names=True,
        trace_id=trace_id,
        most_spans=most_spans,
    )
