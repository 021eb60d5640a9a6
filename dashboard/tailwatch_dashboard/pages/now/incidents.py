"""Open and resolved incidents, as Now lists them."""

from collections.abc import Sequence
from datetime import datetime

from dash import dcc, html
from dash.development.base_component import Component

from tailwatch import api
from tailwatch_dashboard import links, troubles, words
from tailwatch_dashboard.pages.incident.account import state_pill
from tailwatch_dashboard.widgets import (
    incident_link,
    muted,
    span_cell,
    table,
    time_cell,
    two_lines,
)

MOST_CARDS = 4


def open_incidents(incidents: Sequence[api.Incident], now: datetime) -> list[Component]:
    incidents = sorted(incidents, key=lambda each: list(api.Severity).index(each.severity))
    drawn = [_card(incident, now) for incident in incidents[:MOST_CARDS]]
    if rest := incidents[MOST_CARDS:]:
        others = [dcc.Link(other.service, href=links.incident(other.id)) for other in rest]
        drawn.append(html.P(["Also open:", *others], className="facts"))
    return drawn


def resolved_incidents(incidents: Sequence[api.Incident], now: datetime) -> Component:
    if not incidents:
        return muted("None so far.")
    rows = [
        (
            time_cell(incident.started_at, now),
            span_cell(incident.started_at, incident.ended_at),
            two_lines(incident.service, incident.summary),
            incident_link(incident.id),
        )
        for incident in incidents
    ]
    return table(["Began", "Lasted", "What", "Details"], rows)


def _card(incident: api.Incident, now: datetime) -> Component:
    # Nothing here counts seconds: a link that is redrawn under the pointer can lose a click.
    facts = [f"Incident {incident.id}", f"Since {words.when(incident.started_at, now)}"]
    if incident.acknowledged_by:
        facts.append(f"Acknowledged by {incident.acknowledged_by}")
    if incident.silence:
        facts.append(f"Silenced until {words.when(incident.silence.ends_at, now)}")
    if pattern := incident.pattern:
        facts.append(f"Pattern: {pattern.name}, {words.seen(pattern)}")
    text = [
        html.Div([state_pill(incident), html.Strong(troubles.title(incident))], className="row"),
        html.P(incident.summary),
        html.P([html.Span(fact) for fact in facts], className="facts"),
    ]
    return dcc.Link(
        [html.Div(text), html.Span("Open incident", className="button primary")],
        href=links.incident(incident.id),
        className="card open-incident",
    )
