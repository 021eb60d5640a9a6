"""Latency as histograms."""

import pyarrow as pa

from tailwatch_store.queries import Telemetry, Window, within

BIN_GROWTH = 1.02  # Percentiles from these bins are right within 1%.


def latency_bins(
    telemetry: Telemetry,
    window: Window,
    step_ns: int | None = None,
    service: str | None = None,
    environment: str | None = None,
) -> pa.Table:
    """Histograms of duration for each service and step. Bins, unlike percentiles, add up."""
    return within(
        telemetry.requests,
        window,
        """
        SELECT environment, service, (end_ns - $from_ns) // $step_ns AS step, failed,
               pow($growth, round(ln(greatest(duration_ms, 0.001)) / ln($growth)))
                   AS duration_ms,
               sum(weight) AS weight, count(*) AS samples,
               min(end_ns) AS first_ns, max(end_ns) AS last_ns
        FROM requests
        WHERE end_ns BETWEEN $from_ns AND $to_ns
          AND ($service IS NULL OR service = $service)
          AND ($environment IS NULL OR environment = $environment)
        GROUP BY 1, 2, 3, 4, 5
        """,
        step_ns=step_ns or window.to_ns - window.from_ns + 1,
        growth=BIN_GROWTH,
        service=service,
        environment=environment,
    )
