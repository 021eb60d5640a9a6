"""What the top of the page says for each type of incident, and how on-call has answered it."""

from datetime import datetime
from typing import Any

from dash import dcc, html
from dash.development.base_component import Component

from tailwatch import api
from tailwatch.api import IncidentType
from tailwatch_dashboard import links, troubles, words
from tailwatch_dashboard.pages.incident import summary
from tailwatch_dashboard.widgets import card, incident_pill, pill, prose

MOST_NAMED = 50
SILENT_AFTER_S = 30

SLOTS = (
    *summary.SLOTS,
    "incident-what.children",
    "incident-what-area.hidden",
    "incident-cause-area.hidden",
)


def cards() -> Component:
    what = card("What happened", html.Div(id="incident-what", className="stack"))
    areas = {"incident-what-area": what, "incident-cause-area": summary.cause_card()}
    return html.Div(
        [html.Div(each, id=name, className="fill") for name, each in areas.items()],
        className="fill",
    )


def is_explained(incident: api.Incident) -> bool:
    return incident.type in troubles.SPIKES or incident.explanation.summary != incident.summary


def state_pill(incident: api.Incident) -> Component:
    if incident.status == "firing" and incident.severity is api.Severity.WARNING:
        return pill("warn", "Warning")
    return incident_pill(incident)


def draw(incident: api.Incident, now: datetime) -> dict[str, Any]:
    is_spike = incident.type in troubles.SPIKES
    slots = summary.draw(incident, now) | {
        "incident-status.children": state_pill(incident),
        "incident-title.children": troubles.title(incident),
        "incident-facts.children": _facts(incident, now),
        "incident-what-area.hidden": is_spike,
        "incident-cause-area.hidden": not is_explained(incident),
    }
    if is_spike:
        return slots
    what: list[Component] = [html.P(prose(incident.summary), className="sentence")]
    if troubles.is_crowd(incident):
        named = [_link(incident, name) for name in sorted(incident.services)[:MOST_NAMED]]
        what.append(html.P(named, className="facts"))
    return slots | {"incident-what.children": what, "incident-pattern.children": None}


def _link(incident: api.Incident, service: str) -> Component:
    return dcc.Link(service, href=links.service(service, incident.environment))


def _facts(incident: api.Incident, now: datetime) -> list[Component]:
    is_spike = incident.type in troubles.SPIKES
    of_one = incident.type is not IncidentType.TAILWATCH and not troubles.is_crowd(incident)
    others = [name for name in incident.services if name != incident.service]
    unpaged = f"Nobody was paged: {'it was silenced' if incident.silence else 'its data came late'}"
    facts: list[Any] = [
        f"Incident {incident.id}",
        of_one and _link(incident, incident.service),
        incident.environment and f"Environment: {incident.environment}",
        f"Raised {words.when(incident.paged_at, now)}" if incident.paged_at else unpaged,
        is_spike and others and f"Also affected: {words.listing(others)}",
        incident.acknowledged_at
        and f"Acknowledged by {incident.acknowledged_by}, "
        f"{words.when(incident.acknowledged_at, now)}",
        incident.accepted_by and f"Accepted as normal by {incident.accepted_by}",
    ]
    quiet_s = (now - incident.last_data_at).total_seconds()
    if is_spike and not incident.ended_at and quiet_s > SILENT_AFTER_S:
        silent = f"No traces since {words.when(incident.last_data_at, now)}, so it stays open"
        facts.append(html.Span(silent, className="ink warn"))
    return [html.Span(fact) for fact in facts if fact]
