"""Acknowledging and silencing an incident."""

from datetime import datetime
from typing import Any

from dash import Dash, Input, Output, State, ctx, dcc, html
from dash.development.base_component import Component

from tailwatch import api
from tailwatch.client import Client
from tailwatch.errors import UserError
from tailwatch_dashboard import troubles, words
from tailwatch_dashboard.backend import Backend
from tailwatch_dashboard.widgets import card, notice

SLOTS = (
    "acknowledge.hidden",
    "silence-open.hidden",
    "silence-scope.options",
    "silence-state.children",
    "silence-banner.hidden",
    "silence-end.hidden",
    "silence-id.data",
)

HOURS = {"1 hour": 1, "4 hours": 4, "1 day": 24, "1 week": 168}


def buttons() -> list[Component]:
    return [
        html.Button("Acknowledge", id="acknowledge", className="button", hidden=True),
        html.Button("Silence\N{HORIZONTAL ELLIPSIS}", id="silence-open", className="button"),
    ]


def parts() -> list[Component]:
    scope = dcc.RadioItems(value="service", id="silence-scope", inline=True)
    hours = dcc.RadioItems(list(HOURS), "1 hour", id="silence-hours", inline=True)
    reason = dcc.Input(id="silence-reason", type="text", maxLength=1000)
    actions = [
        html.Button("Start silence", id="silence-start", className="button primary"),
        html.Button("Cancel", id="silence-cancel", className="button plain"),
    ]
    form = card(
        "Silence",
        html.Fieldset([html.Legend("What"), scope]),
        html.Fieldset([html.Legend("For"), hours]),
        html.Div(html.Label(["Reason", reason]), className="fields"),
        html.Div(actions, className="row"),
        hint="Incidents are still recorded. One that outlasts the silence pages then",
        id="silence-form",
        hidden=True,
    )
    banner = [
        html.Div(id="silence-state", className="grow"),
        html.Button("End silence", id="silence-end", className="button"),
    ]
    return [
        form,
        html.Div(id="response-outcome", role="status"),
        html.Div(banner, id="silence-banner", className="row", hidden=True),
        dcc.Store(id="silence-id"),
    ]


def draw(incident: api.Incident, now: datetime) -> dict[str, Any]:
    firing = incident.status == "firing"
    silence = incident.silence if firing else None
    state = None
    if silence:
        by = f"by {silence.author}" if silence.id else "for maintenance"
        lead = f"Silenced {by} until {words.when(silence.ends_at, now)}:"
        state = notice("info", lead, silence.reason)
    return {
        "acknowledge.hidden": not firing or bool(incident.acknowledged_by),
        "silence-open.hidden": bool(silence),
        "silence-scope.options": {key: label for key, (label, _) in _scopes(incident).items()},
        "silence-state.children": state,
        "silence-banner.hidden": not silence,
        "silence-end.hidden": not (silence and silence.id),
        "silence-id.data": silence and silence.id,
    }


def register(app: Dash, backend: Backend) -> None:
    clicked = ("acknowledge", "silence-open", "silence-cancel", "silence-start", "silence-end")

    @app.callback(
        Output("response-outcome", "children"),
        Output("silence-form", "hidden"),
        [Input(name, "n_clicks") for name in clicked],
        State("incident-id", "data"),
        State("silence-id", "data"),
        [State(f"silence-{name}", "value") for name in ("scope", "hours", "reason")],
        running=[(Output("silence-start", "disabled"), True, False)],
        prevent_initial_call=True,
    )
    async def respond(*values: Any) -> tuple[Component | None, bool]:
        incident_id, silence_id, *form = values[len(clicked) :]
        button = ctx.triggered_id
        try:
            if button == "acknowledge":
                await backend.call(Client.acknowledge, int(incident_id))
            elif button == "silence-end":
                await backend.call(Client.end_silence, silence_id)
            elif button == "silence-start":
                return await backend.call(_silence, int(incident_id), *form), True
        except UserError as error:
            return notice("bad", "Not done.", str(error)), button != "silence-start"
        return None, button != "silence-open"


def _scopes(incident: api.Incident) -> dict[str, tuple[str, dict[str, Any]]]:
    """Each choice's label and what it matches. There is always one under `service`."""
    where = f" in {incident.environment}" if incident.environment else ""
    place = {"environment": incident.environment}
    of_type = {"type": incident.type}
    if incident.type is api.IncidentType.TAILWATCH:
        return {"service": ("All of tailwatch's own trouble", of_type)}
    if troubles.is_crowd(incident):
        return {"service": (f"Any service that falls silent{where}", place | of_type)}
    service = place | {"service": incident.service}
    scopes: dict[str, tuple[str, dict[str, Any]]] = {
        "service": (f"All of {incident.service}{where}", service),
        "type": (f"Only its {incident.type} incidents", service | of_type),
    }
    if pattern := incident.pattern:
        scopes["pattern"] = f"Only pattern {pattern.id}", {"pattern_id": pattern.id}
    return scopes


def _silence(
    client: Client, incident_id: int, choice: str, hours: str, reason: str | None
) -> Component | None:
    incident = client.incident(incident_id)
    if not (reason and reason.strip()):
        raise UserError("Give a reason, for whoever finds this silence later.")
    if choice not in (scopes := _scopes(incident)):
        raise UserError("The incident has changed. Choose again what to silence.")
    label, scope = scopes[choice]
    client.silence(api.SilenceRequest(**scope, reason=reason, duration_s=HOURS[hours] * 3600))
    # An open incident shows its silence by itself.
    return notice("good", f"Silenced for {hours}:", label) if incident.ended_at else None
