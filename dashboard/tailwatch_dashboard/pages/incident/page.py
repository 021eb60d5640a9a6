"""The layout of Incident, and what fills it: the answer first, then the evidence."""

from datetime import timedelta
from typing import Any

from dash import Dash, Input, State, dcc, html
from dash.development.base_component import Component

from tailwatch import api
from tailwatch.errors import UserError
from tailwatch_dashboard import refresh, troubles
from tailwatch_dashboard.backend import Backend
from tailwatch_dashboard.figures.latency import from_first_request, latency_panel, traffic_panel
from tailwatch_dashboard.figures.resources import resource_panels, unavailable
from tailwatch_dashboard.figures.timeline import Mark, Window, timeline
from tailwatch_dashboard.pages.incident import (
    account,
    controls,
    evidence,
    record,
    remedy,
    response,
    results,
    summary,
)
from tailwatch_dashboard.refresh import Drawing, Moment
from tailwatch_dashboard.widgets import card, graph, muted

LEAST_MARGIN = timedelta(seconds=90)

SLOTS = (
    "incident-loading.hidden",
    "incident-body.hidden",
    "incident-results.children",
    "incident-chart.figure",
    "incident-chart.style",
    "incident-unavailable.children",
    "incident-evidence.children",
    "incident-examples.children",
    "incident-record.children",
    "incident-deliveries.children",
    "incident-timeline.hidden",
    "test-webhooks.hidden",
    *account.SLOTS,
    *response.SLOTS,
    *remedy.SLOTS,
    *controls.SLOTS,
)


def layout(incident_id: int) -> Component:
    chart = card(
        "Timeline",
        graph("incident-chart"),
        html.P(id="incident-unavailable", className="muted"),
        hint="The incident is shaded. Drag to zoom, double-click to go back",
        id="incident-timeline",
    )
    wide = [
        chart,
        html.Div(id="incident-examples"),
        html.Div(id="incident-record", className="stack"),
    ]
    narrow = [
        html.Div(id="incident-evidence", className="stack"),
        controls.layout(),
        record.deliveries_card(),
    ]
    buttons = [*response.buttons(), remedy.accept_button()]
    top = [summary.heading(), html.Div(buttons, id="incident-buttons", className="row")]
    body = [
        html.Div(top, className="row spread"),
        *response.parts(),
        html.Div(id="accept-outcome", role="status"),
        html.Div([account.cards(), remedy.fix_card()], className="columns level"),
        html.Div(id="incident-results", className="stack"),
        html.Div(
            [html.Div(wide, className="stack"), html.Div(narrow, className="stack")],
            className="columns",
        ),
    ]
    return html.Div(
        [
            *refresh.parts("incident"),
            dcc.Store(id="incident-id", data=str(incident_id)),  # JavaScript rounds large numbers.
            html.Div(muted("Loading\N{HORIZONTAL ELLIPSIS}"), id="incident-loading"),
            html.Div(body, id="incident-body", className="stack", hidden=True),
        ],
        key=f"incident-{incident_id}",
        className="stack",
    )


def register(app: Dash, backend: Backend) -> None:
    changes = ("fix", "accept", "controls", "response", "test")
    outcomes = [Input(f"{name}-outcome", "children") for name in changes]
    arguments = [State("incident-id", "data")]
    refresh.register(app, backend, "incident", draw, SLOTS, arguments, also_on=outcomes)
    remedy.register(app, backend)
    controls.register(app, backend)
    response.register(app, backend)
    record.register(app, backend)


def draw(moment: Moment, incident_id: str) -> Drawing:
    client = moment.client
    incident = client.incident(int(incident_id))
    actions = client.actions(incident_id=incident.id, limit=10)
    server = _server(moment, incident.service)
    explained = account.is_explained(incident)
    own = incident.type is api.IncidentType.TAILWATCH
    slots = {
        "incident-loading.hidden": True,
        "incident-body.hidden": False,
        "incident-results.children": results.results(actions, moment.now),
        "incident-evidence.children": evidence.cards(incident.explanation) if explained else None,
        "incident-examples.children": evidence.examples(incident.explanation, moment.now),
        "incident-record.children": record.cards(moment, incident),
        "incident-deliveries.children": record.deliveries(moment, incident),
        "incident-timeline.hidden": own,
        "test-webhooks.hidden": not moment.status.webhooks,
        **account.draw(incident, moment.now),
        **response.draw(incident, moment.now),
        **remedy.draw(client, incident, actions, server),
        **controls.draw(incident.service, server),
        **({} if own else _chart(moment, incident, actions)),
    }
    return Drawing(f"{incident.status.capitalize()}: {incident.service}", slots)


def _server(moment: Moment, service: str) -> remedy.Server:
    if service not in moment.status.targets:
        return None
    try:
        return moment.client.server(service)
    except UserError as error:
        return error


def _chart(moment: Moment, incident: api.Incident, actions: list[api.Action]) -> dict[str, Any]:
    client, explanation = moment.client, incident.explanation
    applied = [action.applied_at for action in actions if action.status == "applied"]
    is_spike = incident.type in troubles.SPIKES
    last = incident.ended_at or (incident.last_data_at if is_spike else moment.now)
    margin = max(LEAST_MARGIN, (last - incident.started_at) / 2)
    window = Window(incident.started_at - margin, min(moment.now, last + margin))
    series = client.latency(incident.service, window.start, window.end, incident.environment)
    series, window = from_first_request(series, window)
    readings = client.resources(incident.service, window.start, window.end, incident.environment)
    usual, objectives = explanation.normal, []
    for service in client.services():
        if (service.name, service.environment) == (incident.service, incident.environment):
            usual, objectives = usual if usual.p50_ms else service.usual, service.objectives
    suspect = explanation.causes[0].instance if explanation.causes else None
    panels = [
        latency_panel(series, usual, objectives, window, height_px=180),
        traffic_panel(series, window),
        *resource_panels(readings, suspect),
    ]
    marks = [Mark(incident.started_at, incident.ended_at or window.end)]
    marks += [Mark(time, label=f"Action {n}") for n, time in enumerate(sorted(applied), 1)]
    missing = ", ".join(unavailable(readings))
    return {
        "incident-unavailable.children": missing and f"Readings unavailable: {missing}.",
        **timeline("incident-chart", panels, window, marks, str(incident.id)),
    }
