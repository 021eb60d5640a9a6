"""Requests and links of a window, thinned to a size that fits in memory."""

import json
from collections.abc import Collection, Sequence
from typing import Any

import pyarrow as pa

from tailwatch_store.engine import query
from tailwatch_store.queries import Telemetry, Window, within
from tailwatch_store.schema import ORIGIN, REQUESTS
from tailwatch_store.table import Table

MOST_ROWS = 30_000  # Shared among the services, though each may have...
LEAST_EACH, MOST_EACH = 1000, 10_000  # ...between so many.
LEAST_ALIKE = 50

_OUTSIDE = """NOT EXISTS (
    FROM (SELECT unnest($without::BIGINT[][]) AS gap) WHERE end_ns BETWEEN gap[1] AND gap[2])"""


def sample(
    telemetry: Telemetry,
    table: Table,
    environment: str,
    services: Collection[str],
    window: Window,
    without: Sequence[Window] = (),
) -> pa.Table:
    """Requests of the services, or links into them.

    Rows are alike if they share their route (or caller), outcome and octave of duration. Rare ones
    are kept whole, so thinning loses neither a slow tail nor a small route. Weights rise to match:
    weighted counts and percentiles still describe the whole window.
    """
    service, kind, ms = "service", "route, failed", "duration_ms"
    if table is telemetry.links:
        service, kind, ms = "callee", "caller", "gap_ms"
    return within(
        table,
        window,
        f"""
        WITH wanted AS NOT MATERIALIZED (
            SELECT *, hash({service}, {kind}, floor(log2(greatest({ms}, 0.25)))) AS alike
            FROM {table.spec.name}
            WHERE end_ns BETWEEN $from_ns AND $to_ns AND environment = $environment
              AND {service} IN (SELECT unnest($services::TEXT[]))
              AND {_OUTSIDE if without else "true"}
        ),
        strides AS (
            SELECT alike, ceil(least(
                       sum(count(*)) OVER own / $most_each,
                       count(*) / least({LEAST_ALIKE}, $most_each / count(*) OVER own)
                   ))::UBIGINT AS stride
            FROM wanted GROUP BY {service}, alike WINDOW own AS (PARTITION BY {service})
        )
        SELECT wanted.* EXCLUDE (alike) REPLACE (weight * stride AS weight)
        FROM wanted JOIN strides USING (alike) WHERE hash(trace_id, span_id) % stride = 0
        """,
        environment=environment,
        services=list(services),
        most_each=min(max(MOST_ROWS // max(len(services), 1), LEAST_EACH), MOST_EACH),
        **_gaps(without),
    )


def tally(
    telemetry: Telemetry,
    environment: str | None,
    window: Window,
    step_ns: int,
    without: Sequence[Window] = (),
) -> pa.Table:
    """All requests, traced or counted, in cells of one route, step, outcome and about one `ms`.

    `measure` says what `ms` is. A streamed request has cells of its token times besides that of
    its `duration`.
    """
    traced = """
        SELECT *, 1 AS samples FROM (
            SELECT environment, service, route, failed, end_ns, weight, duration_ms AS duration,
                   first_token_ms AS first_token, per_token_ms AS per_token,
                   first_token_ms IS NOT NULL AS streamed
            FROM requests
        ) UNPIVOT (ms FOR measure IN (duration, first_token, per_token))
    """
    counted = """
        SELECT *, 'duration' AS measure, duration_ms AS ms, false AS streamed, weight AS samples
        FROM buckets
    """
    return pa.concat_tables(
        within(
            table,
            window,
            f"""
            SELECT environment, service, coalesce(route, '') AS route, failed, measure, streamed,
                   min(end_ns) AS from_ns, max(end_ns) AS to_ns, avg(ms) AS ms,
                   sum(weight) AS weight, sum(samples)::DOUBLE AS samples
            FROM ({rows})
            WHERE end_ns BETWEEN $from_ns AND $to_ns AND {_OUTSIDE if without else "true"}
              AND ($environment IS NULL OR environment = $environment)
            GROUP BY 1, 2, 3, 4, 5, 6, (end_ns - $from_ns) // $step_ns, floor(8 * ln(1 + ms))
            """,
            environment=environment,
            step_ns=step_ns,
            **_gaps(without),
        )
        for table, rows in ((telemetry.requests, traced), (telemetry.buckets, counted))
    )


def extent(telemetry: Telemetry, upto_ns: int | None = None) -> Window | None:
    """From the first request to the last. Files of nothing but later ones are passed over."""
    files = [
        file
        for table in (telemetry.requests, telemetry.buckets)
        for file in table.snapshot().files
        if upto_ns is None or file.first_ns <= upto_ns
    ]
    if not files:
        return None
    return Window(min(file.first_ns for file in files), max(file.last_ns for file in files))


def origins(telemetry: Telemetry) -> pa.Table:
    """Every replica that has a request. Services go by their plain names."""
    columns = ", ".join(f"coalesce({name}, '') AS {name}" for name in ORIGIN)
    return query(f"SELECT DISTINCT {columns} FROM requests", REQUESTS, telemetry.requests.files())


def spans_within(telemetry: Telemetry, window: Window) -> float:
    """About how many are stored, going by the files alone."""
    return sum(
        file.rows
        * max(min(file.last_ns, window.to_ns) - max(file.first_ns, window.from_ns) + 1, 0)
        / (file.last_ns - file.first_ns + 1)
        for file in telemetry.spans.snapshot().files
    )


def span_attributes(
    telemetry: Telemetry, service: str, window: Window, trace_ids: Collection[str]
) -> pa.Table:
    """Of the service's spans in these traces."""
    return within(
        telemetry.spans,
        window,
        """
        SELECT trace_id, span_id, parent_span_id, attributes, resource FROM spans
        WHERE end_ns BETWEEN $from_ns AND $to_ns AND service = $service
          AND trace_id IN (SELECT unnest(from_json($trace_ids, '["TEXT"]')))
        """,
        service=service,
        trace_ids=json.dumps(list(trace_ids)),  # A long list is far slower to bind.
    )


def _gaps(without: Sequence[Window]) -> dict[str, Any]:
    return {"without": [list(gap) for gap in without]} if without else {}


def calls(telemetry: Telemetry, environment: str, window: Window) -> list[tuple[str, str]]:
    """Who called whom."""
    pairs = within(
        telemetry.links,
        window,
        """
        SELECT DISTINCT caller, callee FROM links
        WHERE end_ns BETWEEN $from_ns AND $to_ns AND environment = $environment
        """,
        environment=environment,
    )
    return [(row["caller"], row["callee"]) for row in pairs.to_pylist()]


def requests_by_second(telemetry: Telemetry, window: Window, upto_seq: int) -> pa.Table:
    return within(
        telemetry.requests,
        window,
        """
        SELECT environment, service, min(end_ns) AS end_ns, sum(weight) AS weight FROM requests
        WHERE end_ns BETWEEN $from_ns AND $to_ns AND seq <= $upto_seq
        GROUP BY environment, service, end_ns // 1_000_000_000 ORDER BY 3
        """,
        upto_seq=upto_seq,
    )
