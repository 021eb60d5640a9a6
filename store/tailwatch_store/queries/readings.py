"""Gauges of replicas, and of the hosts and GPUs that they run on."""

from collections.abc import Collection

import pyarrow as pa

from tailwatch_store.queries import Telemetry, Window, within


def hosts(telemetry: Telemetry, service: str, environment: str | None, window: Window) -> list[str]:
    rows = within(
        telemetry.requests,
        window,
        """
        SELECT DISTINCT host FROM requests
        WHERE end_ns BETWEEN $from_ns AND $to_ns AND service = $service AND host <> ''
          AND ($environment IS NULL OR environment = $environment)
        """,
        service=service,
        environment=environment,
    )
    return list(rows["host"].to_pylist())


def readings(
    telemetry: Telemetry,
    window: Window,
    step_ns: int,
    environment: str | None,
    services: Collection[str],
    of_replicas: Collection[str],
    hosts: Collection[str],
    of_hosts: Collection[str],
) -> pa.Table:
    """Means of gauges for each step and source: a replica, a host or one of its GPUs."""
    return within(
        telemetry.metrics,
        window,
        """
        WITH marked AS (
            SELECT *, list_contains($of_hosts, name) AS of_host FROM metrics
            WHERE time_ns BETWEEN $from_ns AND $to_ns AND isfinite(value)
        )
        SELECT name, if(of_host, '', service) AS service, if(of_host, host, instance) AS place,
               coalesce(attributes ->> 'hw.id', '') AS device,
               max(time_ns) AS time_ns, avg(value) AS value
        FROM marked
        WHERE CASE WHEN of_host
            -- A host's use that is split by state adds up to 1, so only the total will do.
            THEN list_contains($hosts::TEXT[], host) AND NOT contains(attributes, 'state"')
                 AND NOT contains(attributes, '"cpu.mode"')
            ELSE list_contains($of_replicas, name) AND list_contains($services, service)
                 AND ($environment IS NULL OR environment = $environment) END
        GROUP BY 1, 2, 3, 4, time_ns // $step_ns ORDER BY 5
        """,
        step_ns=step_ns,
        environment=environment,
        services=list(services),
        of_replicas=[str(name) for name in of_replicas],
        hosts=list(hosts),
        of_hosts=[str(name) for name in of_hosts],
    )
