"""The table of services."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from dash import dcc, html
from dash.development.base_component import Component

from tailwatch import api
from tailwatch.api import BudgetState, ServiceState
from tailwatch_dashboard import links, words
from tailwatch_dashboard.widgets import Tone, muted, pill, table, two_lines

MOST_ROWS = 12  # Each row costs the browser time at every refresh, and the troubled come first.
MOST_BUDGETS = 3
NOTABLE_RATIO = 2
ROUNDING = 1.01  # Of a percentile.
FAILING_ERROR_RATIO = 0.05

STATES: dict[ServiceState, tuple[Tone, str]] = {
    ServiceState.FIRING: ("bad", "Firing"),
    ServiceState.SPIKING: ("warn", "Spiking"),
    ServiceState.WARNING: ("warn", "Warning"),
    ServiceState.NO_DATA: ("quiet", "Silent"),
    ServiceState.LEARNING: ("info", "Learning"),
    ServiceState.HEALTHY: ("good", "Healthy"),
}

BUDGETS: dict[BudgetState, tuple[Tone | None, str]] = {
    BudgetState.FAST_BURN: ("bad", "burning fast"),
    BudgetState.SLOW_BURN: ("warn", "burning"),
    BudgetState.EXHAUSTED: ("warn", ""),
    BudgetState.NO_DATA: (None, "no data"),
    BudgetState.TOO_FEW_REQUESTS: (None, "too few requests"),
    BudgetState.HEALTHY: (None, ""),
}


def is_failing(latency: api.Latency) -> bool:
    return latency.errors > FAILING_ERROR_RATIO * latency.requests


def service_table(
    services: Sequence[api.Service], chosen: api.Service, wanted: str, now: datetime
) -> list[Component]:
    wanted = wanted.strip().casefold()
    matching = [s for s in services if wanted in f"{s.name} {s.environment}".casefold()]
    if not matching:
        return [muted("No service matches the filter.")]
    shown = matching[:MOST_ROWS]
    several_environments = len({service.environment for service in services}) > 1
    columns = ["Service", "State", ">p50", ">p90", ">p99", ">Traffic", ">Errors"]
    rows = [_row(service, several_environments, now) for service in shown]
    if any(service.objectives for service in services):
        columns.append("Error budget")
        rows = [[*row, _budgets(each.objectives)] for row, each in zip(rows, shown, strict=True)]
    drawn = [
        table(
            columns,
            rows,
            marked=shown.index(chosen) if chosen in shown and len(services) > 1 else None,
        )
    ]
    if len(matching) > len(shown):
        drawn.append(muted(f"The worst {len(shown)} of {len(matching)}. Filter to find others."))
    return drawn


def _row(service: api.Service, with_environment: bool, now: datetime) -> list[Any]:
    name = dcc.Link(service.name, href=links.service(service.name, service.environment))
    state = [pill(*STATES[service.state])]
    if service.state == ServiceState.NO_DATA:
        state.append(html.Small(f"since {words.when(service.last_seen, now)}"))
    errors = words.error_share(service.recent)
    return [
        [name, html.Small(service.environment)] if with_environment else name,
        state,
        *(_percentile(service, percentile) for percentile in words.PERCENTILES),
        f"{words.number(service.rate_per_s)}/s",
        html.Span(errors, className="ink bad") if is_failing(service.recent) else errors,
    ]


def _percentile(service: api.Service, percentile: int) -> list[Component]:
    recent_ms = words.percentile_ms(service.recent, percentile)
    usual_ms = words.percentile_ms(service.usual, percentile)
    tone: Tone | None = None
    notes = []
    if recent_ms is None and service.recent.requests:
        notes.append("too few requests")
    elif recent_ms and usual_ms and recent_ms >= NOTABLE_RATIO * usual_ms:
        tone = "warn"
        notes.append(f"{words.factor(recent_ms / usual_ms)} usual {words.ms(usual_ms)}")
    elif usual_ms is not None:
        notes.append(f"usual {words.ms(usual_ms)}")
    for objective in service.objectives:
        if objective.is_overall and objective.percentile == percentile:
            # Failures miss an SLO too, but they have their own column.
            missed = objective.met is False and (recent_ms or 0) > objective.limit_ms / ROUNDING
            tone = "bad" if missed else tone
            notes.append(f"{'over ' if missed else ''}SLO {words.ms(objective.limit_ms)}")
    return two_lines(words.ms(recent_ms), " \N{MIDDLE DOT} ".join(notes), tone)


def _budgets(objectives: Sequence[api.Objective]) -> list[Component]:
    """The most troubled objective, with a few of the others in small print."""
    if not objectives:
        return [html.Small("no SLO")]
    worst, *others = sorted(objectives, key=lambda o: (not o.budget.requests, o.budget.trouble))
    tone, note = BUDGETS[worst.budget.state]
    first = ", ".join(filter(None, [_left(worst.budget), note]))
    lines = two_lines(first, _promise(worst), tone)
    for each in others[: MOST_BUDGETS - 1]:
        lines.append(html.Small(f"{_promise(each)}: {_left(each.budget) or 'no data'}"))
    if len(objectives) > MOST_BUDGETS:
        lines.append(html.Small(f"and {len(objectives) - MOST_BUDGETS} more"))
    return lines


def _promise(objective: api.Objective) -> str:
    return f"{objective.title} within {words.ms(objective.limit_ms)}"


def _left(budget: api.Budget) -> str:
    if budget.left_ratio is None:
        return ""
    return f"{budget.left_ratio:.0%} left" if budget.left_ratio > 0 else "spent"
