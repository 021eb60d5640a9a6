"""Requests and links of a window, thinned to a size that fits in memory."""

from collections.abc import Collection, Sequence

import pyarrow as pa

from tailwatch_store.queries import Telemetry, Window, within
from tailwatch_store.table import Table


def sample(
    telemetry: Telemetry,
    table: Table,
    environment: str,
    services: Collection[str],
    window: Window,
    without: Sequence[Window] = (),
    most_each: int = 20_000,
) -> pa.Table:
    """Requests of the services, or links into them: at most about `most_each` of each.

    Weights rise to match, so counts and percentiles still describe the whole window.
    """
    service = "callee" if table is telemetry.links else "service"
    return within(
        table,
        window,
        f"""
        WITH wanted AS NOT MATERIALIZED (
            FROM {table.spec.name}
            WHERE end_ns BETWEEN $from_ns AND $to_ns AND environment = $environment
              AND list_contains($services, {service})
              AND NOT EXISTS (
                  FROM (SELECT unnest($without::BIGINT[][]) AS gap)
                  WHERE end_ns BETWEEN gap[1] AND gap[2])
        ),
        strides AS (
            SELECT {service}, ceil(count(*) / $most_each)::UBIGINT AS stride
            FROM wanted GROUP BY ALL
        )
        SELECT wanted.* REPLACE (weight * stride AS weight)
        FROM wanted JOIN strides USING ({service}) WHERE hash(trace_id, span_id) % stride = 0
        """,
        environment=environment,
        services=list(services),
        without=[list(gap) for gap in without],
        most_each=most_each,
    )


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
