"""The state of each service, and its latency over time."""

import time

import numpy as np
import pandas as pd
from fastapi import APIRouter

from tailwatch import api
from tailwatch.conventions import NS_PER_S
from tailwatch.explore import Heatmap
from tailwatch_analyzer.api.context import Running
from tailwatch_analyzer.api.ranges import STEPS_S, Range, aligned, step_for, step_from
from tailwatch_analyzer.moments import at_ns, at_second
from tailwatch_analyzer.percentiles import LEAST_SAMPLES, latency_by, latency_of
from tailwatch_store.control.models import Incident, Spike
from tailwatch_store.queries import Telemetry, Window, explore
from tailwatch_store.queries.latency import RAW_NS, finest_step_ns, latency_bins

RECENT_S = 60
STEADY_S = 5  # Requests that span less than this are a burst, not a rate.
MOST_WIDENING = 6  # Thin traffic gets wider steps, so that its steps still have a p99.

router = APIRouter()


@router.get("/services")
def services(analyzer: Running) -> list[api.Service]:
    """The most troubled first."""
    now_s = time.time()
    minute = Window(int((now_s - RECENT_S) * NS_PER_S), int((now_s + RECENT_S) * NS_PER_S))
    bins = latency_bins(analyzer.telemetry, minute, periods_ns=[RAW_NS]).to_pandas()
    groups = dict(iter(bins.groupby(["environment", "service"])))
    with analyzer.control.read() as records:
        spiking = {key for spike in records.open_spikes() for key in _services_of(spike)}
        firing = sorted(records.incidents(True, None), key=_is_urgent)
        incidents = {key: incident for incident in firing for key in _services_of(incident)}

    known = analyzer.monitor.services()
    objectives = analyzer.budgets.objectives(known, now_s)

    found = []
    for key, (seen_s, usual) in known.items():
        rows = groups.get(key, bins[:0])
        recent = latency_of(rows)
        incident = incidents.get(key)
        if incident and _is_urgent(incident):
            state = api.ServiceState.FIRING
        elif not recent.requests:
            state = api.ServiceState.NO_DATA
        elif key in spiking:
            state = api.ServiceState.SPIKING
        elif incident:
            state = api.ServiceState.WARNING
        else:
            state = api.ServiceState.HEALTHY if usual else api.ServiceState.LEARNING
        service = api.Service(
            environment=key[0],
            name=key[1],
            state=state,
            last_seen=at_second(seen_s),
            rate_per_s=_rate_per_s(rows),
            recent=recent,
            usual=usual or api.Latency(),
            objectives=objectives[key],
            incident_id=incident.id if incident else None,
        )
        found.append(service)
    return sorted(found, key=lambda each: (list(api.ServiceState).index(each.state), each.name))


@router.get("/latency")
def latency(
    analyzer: Running, service: str, window: Range, environment: str | None = None
) -> api.LatencySeries:
    """Percentiles over time; by default, over the last 15 minutes."""
    step_s = _step_s(analyzer.telemetry, window, service, environment)
    widest_s = max(s for s in STEPS_S if s <= step_s * MOST_WIDENING)
    while True:
        step_ns, steps = step_s * NS_PER_S, aligned(window, step_s)
        bins = latency_bins(analyzer.telemetry, steps, step_ns, service, environment).to_pandas()
        samples = bins.groupby("step")["samples"].sum().median()
        wanted_s = step_s * 1.5 * LEAST_SAMPLES[99] / samples if len(bins) else 0
        if wanted_s <= step_s or step_s == widest_s:
            break
        step_s = step_from(min(wanted_s, widest_s))
    found = latency_by(bins, "step")
    points = [
        api.LatencyPoint(time=at_ns(start_ns), **dict(found.get(step, ())))
        for step, start_ns in enumerate(range(*steps, step_ns))
    ]
    return api.LatencySeries(step_s=step_s, points=points)


@router.get("/heatmap")
def heatmap(
    analyzer: Running, service: str, window: Range, environment: str | None = None
) -> Heatmap:
    """Requests by time and duration; by default, over the last 15 minutes."""
    step_s = _step_s(analyzer.telemetry, window, service, environment)
    step_ns, steps = step_s * NS_PER_S, aligned(window, step_s)
    cells = explore.heatmap(analyzer.telemetry, steps, step_ns, service, environment)
    times = [at_ns(start_ns) for start_ns in range(*steps, step_ns)]
    rows = cells["row"].to_numpy()
    edges = np.arange(rows.min(), rows.max() + 2) if len(rows) else rows
    counts = {name: np.zeros((len(edges[1:]), len(times))) for name in ("requests", "errors")}
    for name, grid in counts.items():
        grid[np.searchsorted(edges, rows), cells["step"].to_numpy()] = cells[name].to_numpy()
    return Heatmap(
        step_s=step_s,
        times=times,
        bounds_ms=[explore.lower_ms(row) for row in edges],
        **{name: grid.tolist() for name, grid in counts.items()},
    )


def _services_of(row: Spike | Incident) -> list[tuple[str, str]]:
    return [(row.environment, name) for name in (*row.services, row.service)]


def _is_urgent(incident: Incident) -> bool:
    """A silent service has a state of its own."""
    return incident.severity == api.Severity.CRITICAL and incident.type != api.IncidentType.SILENCE


def _step_s(telemetry: Telemetry, window: Window, service: str, environment: str | None) -> int:
    wanted_ns = step_for(window) * NS_PER_S
    return step_from(finest_step_ns(telemetry, window, wanted_ns, service, environment) / NS_PER_S)


def _rate_per_s(bins: pd.DataFrame) -> float:
    """Over the time that has data, since the last seconds are still on their way."""
    if not len(bins):
        return 0
    covered_s = (bins["last_ns"].max() - bins["first_ns"].min()) / NS_PER_S
    steady = covered_s >= STEADY_S
    return float(bins["weight"].sum() / (covered_s if steady else RECENT_S))
