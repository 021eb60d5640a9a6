"""Latency as histograms, from the coarsest rollup that can answer each part of a range."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from tailwatch_store.engine import FULL_NAME, run
from tailwatch_store.queries import Telemetry, Window, within
from tailwatch_store.rollups import BIN_MS, HOUR_NS, MINUTE_NS, as_bins, union

RAW_NS = 1  # Requests and buckets themselves, as the finest tier.
PERIODS_NS = (HOUR_NS, MINUTE_NS, RAW_NS)


def latency_bins(
    telemetry: Telemetry,
    window: Window,
    step_ns: int | None = None,
    service: str | None = None,
    environment: str | None = None,
    periods_ns: Sequence[int] = PERIODS_NS,
) -> pa.Table:
    """Histograms of duration for each service and step. Bins, unlike percentiles, add up.

    Steps of whole minutes or hours, in a window that begins on one, are read from the rollups.
    There `first_ns` and `last_ns` are only the starts of periods; for exact ones, allow only
    `RAW_NS` in `periods_ns`.
    """
    sql = f"""
        SELECT environment, {FULL_NAME} AS service, step, failed, {BIN_MS} AS duration_ms,
               weight, samples, first_ns, last_ns
        FROM (
            SELECT environment, namespace, service, step, failed, bin,
                   sum(weight) AS weight, sum(samples) AS samples,
                   min(time_ns) AS first_ns, max(time_ns) AS last_ns
            FROM ({stepped(telemetry, window, step_ns, periods_ns)}) GROUP BY ALL
        )
    """
    return run(sql, service=service, environment=environment)


def stepped(
    telemetry: Telemetry,
    window: Window,
    step_ns: int | None,
    periods_ns: Sequence[int] = PERIODS_NS,
) -> str:
    """SQL for the bins of `$service` in `$environment`, not yet summed, each with its step."""
    periods_ns = [
        period_ns
        for period_ns in periods_ns
        if step_ns is None or step_ns % period_ns == window.from_ns % period_ns == 0
    ]
    selects = (
        select for part in _parts(window, periods_ns) for select in _selects(telemetry, *part)
    )
    step = f"(time_ns - {window.from_ns}) // {step_ns}" if step_ns else "0"
    return f"SELECT *, {step} AS step FROM {union(selects)} WHERE {_chosen()}"


def finest_step_ns(
    telemetry: Telemetry,
    window: Window,
    wanted_ns: int,
    service: str | None = None,
    environment: str | None = None,
) -> int:
    """The step wanted, or a wider one where retention or the source has left no such detail."""
    which = {"service": service, "environment": environment}

    def samples(period_ns: int, part: Window) -> float:
        rows = union(_selects(telemetry, period_ns, part))
        found = run(f"SELECT sum(samples) FROM {rows} WHERE {_chosen()}", **which)
        return found[0][0].as_py() or 0

    for coarse_ns, fine_ns in ((HOUR_NS, MINUTE_NS), (MINUTE_NS, RAW_NS)):
        whole = whole_steps(window, coarse_ns)
        if wanted_ns < coarse_ns and samples(coarse_ns, whole) > samples(fine_ns, whole) + 0.5:
            return coarse_ns
    if wanted_ns >= MINUTE_NS or not telemetry.buckets.files(**window._asdict()):
        return wanted_ns
    # A step shorter than the time between two readings of a histogram would often be empty.
    gaps = f"""
        SELECT median(gap_ns)::BIGINT FROM (
            SELECT end_ns - lag(end_ns) OVER (PARTITION BY instance ORDER BY end_ns) AS gap_ns
            FROM (
                SELECT DISTINCT instance, end_ns FROM buckets
                WHERE end_ns BETWEEN $from_ns AND $to_ns
                  AND {_chosen("service")}
            )
        )
    """
    gap_ns = within(telemetry.buckets, window, gaps, **which)[0][0].as_py() or 0
    return max(wanted_ns, min(gap_ns * 19 // 20, MINUTE_NS))


def whole_steps(window: Window, step_ns: int) -> Window:
    to_ns = min((window.to_ns // step_ns + 1) * step_ns, 2**63) - 1
    return Window(window.from_ns // step_ns * step_ns, to_ns)


def _parts(window: Window, periods_ns: Sequence[int]) -> Iterator[tuple[int, Window]]:
    """The whole periods in the middle of the window, and finer ones at its edges."""
    if window.from_ns > window.to_ns:
        return
    period_ns, *finer = periods_ns
    from_ns = -(-window.from_ns // period_ns) * period_ns
    until_ns = (window.to_ns + 1) // period_ns * period_ns
    if from_ns >= until_ns:
        yield from _parts(window, finer)
        return
    yield period_ns, Window(from_ns, until_ns - 1)
    yield from _parts(Window(window.from_ns, from_ns - 1), finer)
    yield from _parts(Window(until_ns, window.to_ns), finer)


def _selects(telemetry: Telemetry, period_ns: int, window: Window) -> Iterator[str]:
    between = f"BETWEEN {window.from_ns} AND {window.to_ns}"
    if period_ns == RAW_NS:
        for table in (telemetry.requests, telemetry.buckets):
            if files := table.files(**window._asdict()):
                yield as_bins(table.spec, files, RAW_NS, f"end_ns {between}")
    for rollup in telemetry.rollups:
        if rollup.period_ns == period_ns:
            for select in rollup.bins(rollup.snapshot(), rollup.source.snapshot(), *window):
                yield f"SELECT * FROM ({select}) WHERE time_ns {between}"


def _chosen(name: str = FULL_NAME) -> str:
    return (
        f"($service IS NULL OR {name} = $service) "
        "AND ($environment IS NULL OR environment = $environment)"
    )
