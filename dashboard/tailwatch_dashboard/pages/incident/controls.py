"""Routing and batching, changed by hand.

A refresh writes only `controls-live`. In the browser, `assets/controls.js` copies that to the
form, and to `controls-base`, unless the form is being edited. A change is sent with the revision
of `controls-base`, so it cannot undo one that its author has not seen.
"""

from typing import Any

from dash import ClientsideFunction, Dash, Input, Output, State, dcc, html
from dash.development.base_component import Component
from pydantic import ValidationError

from tailwatch import api
from tailwatch.errors import UserError
from tailwatch.policy import Batching, Routing
from tailwatch_dashboard.backend import Backend
from tailwatch_dashboard.pages.incident.remedy import Server, act
from tailwatch_dashboard.widgets import card, muted, notice

SLOTS = ("controls.hidden", "controls-form.hidden", "controls-live.data", "controls-state.children")

BATCHING = {"max_size": "Max batch size", "max_wait_ms": "Max wait, ms"}
FIELDS = [f"controls-{name}" for name in ("routing", *BATCHING)]


def layout() -> Component:
    options: Any = {routing.value: routing.replace("_", " ").capitalize() for routing in Routing}
    routing = [html.Legend("Routing"), dcc.RadioItems(options, id="controls-routing", inline=True)]
    batching = [
        html.Label([title, dcc.Input(id=f"controls-{name}", type="text", inputMode="numeric")])
        for name, title in BATCHING.items()
    ]
    buttons = [
        html.Button("Apply changes", id="controls-apply", className="button", disabled=True),
        html.Button("Discard", id="controls-discard", className="button plain", hidden=True),
    ]
    form = [
        html.Fieldset(routing),
        html.Div(batching, className="fields"),
        html.Div(id="controls-conflict", className="notice warn", role="status"),
        html.Div(buttons, className="row"),
        html.Div(id="controls-outcome", role="status"),
    ]
    return card(
        "Server settings",
        html.Div(id="controls-state"),
        html.Div(form, id="controls-form", className="stack"),
        dcc.Store(id="controls-live"),
        dcc.Store(id="controls-base"),
        id="controls",
        hidden=True,
    )


def draw(service: str, server: Server) -> dict[str, Any]:
    if server is None:
        return {"controls.hidden": True}
    if isinstance(server, UserError):
        return {
            "controls.hidden": False,
            "controls-form.hidden": True,
            "controls-state.children": notice("warn", "They cannot be read.", str(server)),
        }
    policy = server.policy
    ready = sum(replica.ready for replica in server.replicas)
    state = f"Revision {server.revision}. {ready} of {len(server.replicas)} replicas ready."
    values = [policy.routing, *(f"{getattr(policy.batching, name):.15g}" for name in BATCHING)]
    return {
        "controls.hidden": False,
        "controls-form.hidden": False,
        "controls-state.children": muted(state),
        "controls-live.data": {"service": service, "revision": server.revision, "values": values},
    }


def register(app: Dash, backend: Backend) -> None:
    app.clientside_callback(
        ClientsideFunction("controls", "follow"),
        [Output(field, "value") for field in FIELDS],
        Output("controls-base", "data"),
        Output("controls-apply", "disabled"),
        Output("controls-discard", "hidden"),
        Output("controls-conflict", "children"),
        Input("controls-live", "data"),
        Input("controls-discard", "n_clicks"),
        [Input(field, "value") for field in FIELDS],
        State("controls-base", "data"),
    )

    @app.callback(
        Output("controls-outcome", "children"),
        Input("controls-apply", "n_clicks"),
        State("incident-id", "data"),
        State("controls-base", "data"),
        *(State(field, "value") for field in FIELDS),
        prevent_initial_call=True,
    )
    async def apply_changes(
        _clicks: int, incident_id: str, base: dict[str, Any], routing: str, *typed: str
    ) -> Component:
        try:
            batching = Batching.model_validate(dict(zip(BATCHING, typed, strict=True)))
        except ValidationError as error:
            problems = [f"{BATCHING[str(p['loc'][0])]}: {p['msg']}." for p in error.errors()]
            return notice("bad", "Not applied.", " ".join(problems))
        request = api.ActionRequest(
            service=base["service"],
            change={"routing": routing, "batching": batching.model_dump()},
            revision=base["revision"],
            incident_id=int(incident_id),
        )
        return await backend.call(act, request)
