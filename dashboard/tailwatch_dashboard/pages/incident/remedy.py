"""The two ways to end an incident: apply the proposed fix, or accept the latency as normal."""

from typing import Any

from dash import Dash, Input, Output, State, dcc, html
from dash.development.base_component import Component

from tailwatch import api
from tailwatch.client import Client
from tailwatch.control import ServerState
from tailwatch.errors import UserError
from tailwatch_dashboard.backend import Backend
from tailwatch_dashboard.widgets import card, muted, notice, prose

# The blamed service's model server, or why it cannot be read, or None if it is no target.
Server = ServerState | UserError | None

SLOTS = ("fix-text.children", "fix-request.data", "fix-apply.hidden", "accept-area.hidden")

CONFIRMATION = (
    "Accept this as normal?\n\n"
    "It becomes the baseline, so it will not page anyone again. "
    "An SLO that is still broken keeps the incident open."
)
NEVER_NORMAL = (api.IncidentType.BUDGET, api.IncidentType.TAILWATCH)


def fix_card() -> Component:
    return card(
        "What to do",
        html.Div(id="fix-text"),
        html.Button("Apply fix", id="fix-apply", className="button primary", hidden=True),
        html.Div(id="fix-outcome", role="status"),
        dcc.Store(id="fix-request"),
    )


def accept_button() -> Component:
    button = html.Button("Accept as normal", className="button")
    confirmed = dcc.ConfirmDialogProvider(button, id="accept", message=CONFIRMATION)
    return html.Div(confirmed, id="accept-area", hidden=True)


def draw(
    client: Client, incident: api.Incident, actions: list[api.Action], server: Server
) -> dict[str, Any]:
    text, fix = _proposal(client, incident, actions, server)
    return {
        "fix-text.children": text,
        # The click applies the request that was on the page, with the revision it was made for.
        "fix-request.data": fix and fix.action.model_dump_json(),
        "fix-apply.hidden": fix is None,
        "accept-area.hidden": incident.status != "firing" or incident.type in NEVER_NORMAL,
    }


def register(app: Dash, backend: Backend) -> None:
    @app.callback(
        Output("fix-outcome", "children"),
        Input("fix-apply", "n_clicks"),
        State("fix-request", "data"),
        running=[(Output("fix-apply", "disabled"), True, False)],
        prevent_initial_call=True,
    )
    async def apply_fix(_clicks: int, request: str) -> Component:
        return await backend.call(act, api.ActionRequest.model_validate_json(request))

    @app.callback(
        Output("accept-outcome", "children"),
        Input("accept", "submit_n_clicks"),
        State("incident-id", "data"),
        prevent_initial_call=True,
    )
    async def accept(_clicks: int, incident_id: str) -> Component:
        return await backend.call(_accept, int(incident_id))


def act(client: Client, request: api.ActionRequest) -> Component:
    """Send an action, and say in words what became of it."""
    try:
        action = client.act(request)
    except UserError as error:
        return notice("bad", "Not applied.", str(error))
    if action.status == "failed":
        return notice("bad", "Not applied.", action.error or "")
    return notice("good", "Applied", action.summary)


def _accept(client: Client, incident_id: int) -> Component:
    try:
        incident = client.accept(incident_id)
    except UserError as error:
        return notice("bad", "Not accepted.", str(error))
    broken = any(alert.rule == "slo" and not alert.ended_at for alert in incident.alerts)
    detail = "The incident stays open until its SLO is met." if broken else ""
    return notice("good", "Accepted as normal.", detail)


def _proposal(
    client: Client, incident: api.Incident, actions: list[api.Action], server: Server
) -> tuple[list[Component], api.Fix | None]:
    causes = incident.explanation.causes
    unexplained = "Look on the timeline for what else changed, and check what was deployed."
    advice = html.P(prose(causes[0].advice if causes else incident.advice or unexplained))
    if incident.status == "resolved":
        again = [muted("If the cause remains or comes back:"), advice]
        return [html.H3("Nothing now: it is over"), *again], None
    if incident.type in (api.IncidentType.SILENCE, api.IncidentType.TAILWATCH):
        return [advice], None
    if any(action.measuring for action in actions):
        # A second change now would spoil the comparison for the first.
        watch = html.P("Latency before and after the change is compared live, below.")
        return [html.H3("Watch the effect"), watch], None
    if server is None:
        how = "tailwatch can apply fixes to a `tailwatch serve` that is listed as a `[[target]]`."
        return [advice, muted(prose(how))], None
    if isinstance(server, UserError):
        return [advice, notice("warn", "No fix can be proposed.", str(server))], None
    fixes = client.fixes(incident.id)
    if not fixes:
        return [advice, muted("No further change of routing or batching is likely to help.")], None
    return [html.H3(fixes[0].title), html.P(prose(fixes[0].reason))], fixes[0]
