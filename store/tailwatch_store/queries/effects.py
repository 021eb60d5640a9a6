"""What a service did on either side of an action."""

import pyarrow as pa

from tailwatch.conventions import Attribute, Metric, Stage
from tailwatch_store.engine import FULL_NAME, run, scan
from tailwatch_store.queries import Telemetry, Window, within

MOST_SAMPLES = 200_000  # More are thinned.

_OURS = "end_ns BETWEEN $from_ns AND $to_ns AND service = $service"


def requests(telemetry: Telemetry, service: str, window: Window) -> pa.Table:
    """`unanswered` ones failed, were refused, or got their answer from a fallback."""
    sql = f"SELECT count(*) FROM requests WHERE {_OURS}"
    stride = within(telemetry.requests, window, sql, service=service)[0][0].as_py() // MOST_SAMPLES
    stored, spans = (
        f"(SELECT * REPLACE ({FULL_NAME} AS service) "
        f"FROM {scan(table.spec, table.files(**window._asdict()))})"
        for table in (telemetry.requests, telemetry.spans)
    )
    sql = f"""
        WITH turned_away AS (
            SELECT DISTINCT trace_id, span_id, true AS turned_away FROM {spans}
            WHERE {_OURS} AND kind = 'server' AND (
                (attributes ->> '/{Attribute.FALLBACK}') IS NOT NULL
                OR (attributes ->> '/{Attribute.STATUS_CODE}') = '429'
            )
        )
        SELECT environment, instance, start_ns, end_ns, duration_ms, weight * $stride AS weight,
               coalesce(turned_away, failed, false) AS unanswered,
               hash(route, model) AS route, input_size::DOUBLE AS size,
               coalesce(model_version, '') AS version, coalesce(cache_result, '') AS cache,
               ceil(log2(greatest(batch_size, 1))) AS batch,
               {", ".join(f"coalesce({stage}_ms, 0) AS {stage}_ms" for stage in Stage)}
        FROM {stored} LEFT JOIN turned_away USING (trace_id, span_id)
        WHERE {_OURS} AND weight > 0 AND hash(trace_id, span_id) % $stride = 0
    """
    return run(sql, service=service, stride=stride + 1, **window._asdict())


def pauses(telemetry: Telemetry, service: str, window: Window) -> pa.Table:
    """Readings of the share of time for which each replica was stopped."""
    sql = """
        SELECT instance, time_ns, value FROM metrics
        WHERE time_ns BETWEEN $from_ns AND $to_ns AND service = $service AND name = $name
    """
    return within(telemetry.metrics, window, sql, service=service, name=str(Metric.REPLICA_STOPPED))
