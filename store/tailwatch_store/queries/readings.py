"""Gauges of replicas, and of the hosts and GPUs that they run on."""

from collections.abc import Collection, Mapping

import pyarrow as pa

from tailwatch.conventions import NS_PER_S
from tailwatch.scraping import SCOPE, Health
from tailwatch_store.queries import Telemetry, Window, within

CPU_TIME = "system.cpu.time"  # OpenTelemetry's hostmetrics receiver sends no utilization.
CPU_TIME_REACH_NS = 120 * NS_PER_S  # How far back the point before a window is looked for.

_SOURCE = f"hash(name, service, instance, host, resource, if(name = '{CPU_TIME}', '', attributes))"
_STATE = "coalesce(attributes ->> 'state', attributes ->> 'cpu.mode', attributes ->> 'mode')"


def replicas(
    telemetry: Telemetry, service: str, environment: str | None, window: Window
) -> pa.Table:
    """Where the service's requests ran."""
    return pa.concat_tables(
        within(
            table,
            window,
            f"""
            SELECT DISTINCT environment, namespace, service, instance, host,
                   coalesce(pod, '') AS pod, {gpu} AS gpu
            FROM {table.spec.name}
            WHERE end_ns BETWEEN $from_ns AND $to_ns AND service = $service
              AND ($environment IS NULL OR environment = $environment)
            """,
            service=service,
            environment=environment,
        )
        for table, gpu in ((telemetry.requests, "coalesce(gpu, '')"), (telemetry.buckets, "''"))
    )


def sources(telemetry: Telemetry, window: Window, names: Collection[str]) -> pa.Table:
    """The series of these names, each with an `id` for `readings`."""
    return within(
        telemetry.metrics,
        window,
        f"""
        SELECT DISTINCT {_SOURCE} AS id, name, environment, namespace, service, instance, host, pod,
               resource, if(name = '{CPU_TIME}', NULL, attributes) AS attributes
        FROM metrics WHERE time_ns BETWEEN $from_ns AND $to_ns AND list_contains($names, name)
        """,
        names=[str(name) for name in names],
    )


def readings(
    telemetry: Telemetry,
    window: Window,
    step_ns: int,
    ids: Collection[int],
    ceilings: Mapping[str, float],
) -> pa.Table:
    """Means for each step. A value below 0 or above its gauge's ceiling is a faulty reading."""
    return within(
        telemetry.metrics,
        window,
        f"""
        SELECT {_SOURCE} AS id, max(time_ns) AS time_ns, avg(value) AS value
        FROM metrics
        JOIN (SELECT unnest($names::TEXT[]) AS name, unnest($ceilings::DOUBLE[]) AS most)
            USING (name)
        WHERE time_ns BETWEEN $from_ns AND $to_ns AND value BETWEEN 0 AND most
          AND {_SOURCE} IN (SELECT unnest($ids::UBIGINT[]))
        GROUP BY 1, time_ns // $step_ns
        """,
        step_ns=step_ns,
        ids=list(ids),
        names=[str(name) for name in ceilings],
        ceilings=[float(most) for most in ceilings.values()],
    )


def cpu_use(telemetry: Telemetry, window: Window, step_ns: int, ids: Collection[int]) -> pa.Table:
    """As `readings`, but the busy share of hosts' CPU time."""
    return within(
        telemetry.metrics,
        Window(window.from_ns - CPU_TIME_REACH_NS, window.to_ns),
        f"""
        WITH grown AS (
            SELECT {_SOURCE} AS id, time_ns, {_STATE} AS state,
                   if(temporality = 'delta', value, value - lag(value) OVER (
                       PARTITION BY resource, attributes ORDER BY time_ns)) AS seconds
            FROM metrics
            WHERE time_ns BETWEEN $from_ns AND $to_ns AND name = '{CPU_TIME}'
              AND {_SOURCE} IN (SELECT unnest($ids::UBIGINT[]))
        )
        SELECT id, max(time_ns) AS time_ns,
               1 - sum(seconds) FILTER (state IN ('idle', 'wait', 'iowait')) / sum(seconds) AS value
        FROM grown WHERE time_ns >= $from_ns + {CPU_TIME_REACH_NS}
        GROUP BY id, time_ns // $step_ns
        HAVING min(seconds) >= 0 AND sum(seconds) > 0 AND bool_or(state = 'idle')
        """,
        step_ns=step_ns,
        ids=list(ids),
    )


def other_series(
    telemetry: Telemetry,
    window: Window,
    step_ns: int,
    environment: str,
    service: str,
    pods: Collection[str],
    hosts: Collection[str],
    but: Collection[str],
) -> pa.Table:
    """Steps of the series of a service, its pods and its hosts, whatever their names.

    A gauge has its mean, and a counter or a histogram's sum has its rate: of a cumulative one,
    from the step before. A step in which a count starts anew has none.
    """
    of_host = "(list_contains($hosts, host) AND regexp_matches(name, '^(system|(k8s.)?node)[._]'))"
    return within(
        telemetry.metrics,
        window,
        f"""
        WITH steps AS (
            SELECT name, attributes, unit, type, temporality,
                   if({of_host}, host, instance) AS place, hash(resource) AS sender,
                   type = 'gauge' OR (type = 'sum' AND NOT monotonic) AS is_level,
                   max(time_ns) AS time_ns, avg(coalesce(value, sum)) AS mean,
                   arg_max(coalesce(value, sum), time_ns) AS last,
                   sum(coalesce(value, sum)) / nullif(sum((time_ns - start_ns) / 1e9), 0) AS rate
            FROM metrics
            WHERE time_ns BETWEEN $from_ns AND $to_ns AND environment IN ($environment, '')
              AND (service = $service OR list_contains($pods, pod) OR {of_host})
              AND name NOT IN (SELECT unnest($but::TEXT[]))
              AND coalesce(value, sum) IS NOT NULL
            GROUP BY 1, 2, 3, 4, 5, 6, 7, 8, time_ns // $step_ns
        )
        SELECT name || if(type IN ('gauge', 'sum'), '', '.sum') AS name, place,
               coalesce(attributes, '{{}}') AS labels,
               coalesce(unit, '') || if(is_level, '', '/s') AS unit, time_ns,
               CASE WHEN is_level THEN mean WHEN temporality = 'delta' THEN rate
                    WHEN last >= lag(last) OVER own
                    THEN (last - lag(last) OVER own) / (time_ns - lag(time_ns) OVER own) * 1e9
               END AS value
        FROM steps
        WINDOW own AS (PARTITION BY hash(name, place, attributes, sender) ORDER BY time_ns)
        QUALIFY isfinite(value)
        """,
        step_ns=step_ns,
        environment=environment,
        service=service,
        pods=[pod for pod in pods if pod],
        hosts=[host for host in hosts if host],
        but=[str(name) for name in but],
    )


def scrape_health(telemetry: Telemetry, window: Window) -> pa.Table:
    """The last value of each of the scraper's own series, and when it was stored."""
    return within(
        telemetry.metrics,
        window,
        """
        SELECT name, environment, service, instance, max(time_ns) AS time_ns,
               arg_max(value, time_ns) AS value
        FROM metrics
        WHERE time_ns BETWEEN $from_ns AND $to_ns AND scope = $scope AND list_contains($names, name)
        GROUP BY ALL ORDER BY value, service, instance
        """,
        scope=SCOPE,
        names=[str(name) for name in Health],
    )
