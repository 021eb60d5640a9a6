"""Points of latency histograms, and the `buckets` that are made of them."""

from collections.abc import Collection, Sequence

import pyarrow as pa

from tailwatch_store.engine import query
from tailwatch_store.queries import Telemetry, Window, within
from tailwatch_store.schema import METRICS

_COLUMNS = """
    seq, name, unit, environment, namespace, service, instance, host, pod, attributes, scope,
    type, temporality, start_ns, time_ns, count, sum, bounds, bucket_counts,
    scale, zero_count, positive_offset, positive_counts
"""
_WANTED = """
    list_contains($names, name) AND type IN ('histogram', 'exponential_histogram')
    AND count IS NOT NULL
"""


def next_points(
    telemetry: Telemetry, names: Collection[str], after_seq: int, upto_seq: int, most: int
) -> tuple[pa.Table, int]:
    """The points in the range. One with more than `most` is cut short, at the second result."""
    files = telemetry.metrics.files(after_seq=after_seq)
    rows = f"FROM metrics WHERE seq > $after AND seq <= $upto AND {_WANTED}"

    def ask(sql: str) -> pa.Table:
        return query(sql, METRICS, files, names=list(names), after=after_seq, upto=upto_seq)

    seqs = ask(f"SELECT seq {rows} ORDER BY seq LIMIT {most}")["seq"]
    if not len(seqs):
        return METRICS.columns.empty_table(), upto_seq
    if len(seqs) == most:
        upto_seq = seqs[-1].as_py()
    return ask(f"SELECT {_COLUMNS} {rows} ORDER BY seq, time_ns, start_ns"), upto_seq


def last_points(
    telemetry: Telemetry,
    names: Collection[str],
    services: Collection[str],
    upto_seq: int,
    window: Window,
) -> pa.Table:
    """The last point of each run of each series, oldest first. `services` are plain names."""
    return query(
        f"""
        SELECT {_COLUMNS} FROM metrics
        WHERE seq <= $upto AND time_ns BETWEEN $from_ns AND $to_ns AND {_WANTED}
          AND list_contains($services, service)
        QUALIFY row_number() OVER (
            PARTITION BY name, resource, scope, attributes, if(temporality = 'delta', 0, start_ns)
            ORDER BY time_ns DESC) = 1
        ORDER BY time_ns
        """,
        METRICS,
        telemetry.metrics.files(from_ns=window.from_ns, to_ns=window.to_ns),
        names=list(names),
        services=list(services),
        upto=upto_seq,
        **window._asdict(),
    )


def as_requests(
    telemetry: Telemetry,
    environment: str,
    service: str,
    window: Window,
    without: Sequence[Window] = (),
    most: int = 20_000,
) -> pa.Table:
    """Rows of `buckets` with equal weights: one for each request, or for a share of them."""
    return within(
        telemetry.buckets,
        window,
        """
        WITH wanted AS (
            SELECT *, greatest(sum(weight) OVER () / $most, 1) AS stride,
                   sum(weight) OVER (ORDER BY instance, route, duration_ms, end_ns
                                     ROWS UNBOUNDED PRECEDING) AS running
            FROM buckets
            WHERE end_ns BETWEEN $from_ns AND $to_ns
              AND environment = $environment AND service = $service
              AND NOT EXISTS (
                  FROM (SELECT unnest($without::BIGINT[][]) AS gap)
                  WHERE end_ns BETWEEN gap[1] AND gap[2])
        )
        SELECT environment, namespace, service, instance, host, pod, route, model, start_ns, end_ns,
               duration_ms, failed, stride AS weight,
               unnest(range(floor((running - weight) / stride)::BIGINT,
                            floor(running / stride)::BIGINT)) AS number
        FROM wanted
        """,
        environment=environment,
        service=service,
        without=[list(gap) for gap in without],
        most=most,
    ).drop_columns("number")


def time_spent(
    telemetry: Telemetry, names: Collection[str], environment: str, service: str, window: Window
) -> pa.Table:
    """How much the sum of each cumulative histogram grew up to each point, on each replica."""
    return within(
        telemetry.metrics,
        window,
        f"""
        SELECT name, instance, time_ns,
               sum - lag(sum) OVER (PARTITION BY name, resource, attributes, start_ns
                                    ORDER BY time_ns) AS growth
        FROM metrics
        WHERE time_ns BETWEEN $from_ns AND $to_ns AND {_WANTED} AND temporality = 'cumulative'
          AND environment = $environment AND service = $service
        QUALIFY growth >= 0
        """,
        names=list(names),
        environment=environment,
        service=service,
    )
