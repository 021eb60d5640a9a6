"""The requests that a comparison sets side by side."""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from tailwatch.conventions import NS_PER_S
from tailwatch_store.engine import FULL_NAME, query, run, scan
from tailwatch_store.queries import Telemetry, Window, within

COLUMNS = {
    "version": "model_version",
    **{
        name: name
        for name in ("model_version", "model", "hardware", "gpu", "instance", "host", "pod")
    },
}
SPAN_REACH_NS = 600 * NS_PER_S  # How long before its request ends another span of a trace may.


@dataclass(frozen=True)
class Scope:
    environment: str
    service: str
    route: str | None
    model: str | None


def stored_services(telemetry: Telemetry, service: str | None) -> list[dict[str, Any]]:
    """Environment, service and `last_ns` of those that have requests."""
    sql = """
        SELECT environment, service, max(end_ns) AS last_ns FROM requests
        WHERE $service IS NULL OR service = $service GROUP BY ALL ORDER BY ALL
    """
    table = telemetry.requests
    found = query(sql, table.spec, table.files(), full_names=True, service=service)
    return list(found.to_pylist())


def values_of(
    telemetry: Telemetry, scope: Scope, window: Window, column: str | None
) -> list[dict[str, Any]]:
    """Each `value` of the column, with its count of `samples`, `first_ns` and `last_ns`."""
    sql = f"""
        SELECT {column or "NULL"} AS value, count(*) AS samples,
               min(end_ns) AS first_ns, max(end_ns) AS last_ns
        FROM requests WHERE {_IN_SCOPE} GROUP BY 1
    """
    return list(within(telemetry.requests, window, sql, **_chosen(scope)).to_pylist())


def by_column(
    telemetry: Telemetry, scope: Scope, window: Window, column: str, value: str | None, stride: int
) -> pa.Table:
    """One request in `stride`, each with that much more weight."""
    sql = f"""
        SELECT {_WANTED}, weight * $stride AS weight FROM requests
        WHERE {_IN_SCOPE} AND ($value IS NULL OR {column} = $value)
          {"AND hash(trace_id, span_id) % $stride = 0" if stride > 1 else ""}
    """
    return within(telemetry.requests, window, sql, value=value, stride=stride, **_chosen(scope))


def by_attribute(telemetry: Telemetry, scope: Scope, window: Window, key: str) -> pa.Table:
    """The requests that have the attribute, with its `value`.

    It is that of the request's span, or else of its resource, or else the one value that the other
    spans of its trace have: a gateway often chooses the arm.
    """
    requests = scan(telemetry.requests.spec, telemetry.requests.files(**window._asdict()))
    reach = Window(window.from_ns - SPAN_REACH_NS, min(window.to_ns + SPAN_REACH_NS, 2**63 - 1))
    spans = scan(telemetry.spans.spec, telemetry.spans.files(**reach._asdict()))
    sql = f"""
        WITH tagged AS MATERIALIZED (
            FROM (
                SELECT trace_id, span_id, json_extract_string(attributes, $pointer) AS of_span,
                       json_extract_string(resource, $pointer) AS of_resource
                FROM {spans} WHERE end_ns BETWEEN {reach.from_ns} AND {reach.to_ns}
            ) WHERE coalesce(of_span, of_resource) IS NOT NULL
        ),
        traces AS (
            SELECT trace_id, min(of_span) AS of_trace FROM tagged WHERE of_span IS NOT NULL
            GROUP BY trace_id HAVING min(of_span) = max(of_span)
        )
        SELECT {_WANTED}, weight, coalesce(of_span, of_resource, of_trace) AS value
        FROM (FROM (SELECT * REPLACE ({FULL_NAME} AS service) FROM {requests}) WHERE {_IN_SCOPE})
        LEFT JOIN tagged USING (trace_id, span_id) LEFT JOIN traces USING (trace_id)
        WHERE value IS NOT NULL
    """
    pointer = "/" + key.replace("~", "~0").replace("/", "~1")
    return run(sql, pointer=pointer, **window._asdict(), **_chosen(scope))


_IN_SCOPE = """
    end_ns BETWEEN $from_ns AND $to_ns AND environment = $environment AND service = $service
    AND ($route IS NULL OR route = $route) AND ($model IS NULL OR model = $model) AND weight > 0
"""


def _chosen(scope: Scope) -> dict[str, str | None]:
    return {name: getattr(scope, name) for name in ("environment", "service", "route", "model")}


_WANTED = """
    end_ns, duration_ms, first_token_ms, per_token_ms, coalesce(failed, false) AS failed,
    hash(route) AS route, hash(model) AS model, input_size::DOUBLE AS size
"""
