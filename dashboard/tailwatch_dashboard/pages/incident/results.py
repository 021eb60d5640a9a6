"""Each action, with latency before and after it, its verdict, and a way to undo it."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from dash import ALL, Dash, Input, Output, ctx, html
from dash.development.base_component import Component
from dash.exceptions import PreventUpdate

from tailwatch import api
from tailwatch.client import Client
from tailwatch.errors import UserError
from tailwatch_dashboard import words
from tailwatch_dashboard.backend import Backend
from tailwatch_dashboard.widgets import Tone, notice, pill

TONES: dict[api.Outcome, Tone] = {
    api.Outcome.HELPED: "good",
    api.Outcome.NO_CHANGE: "quiet",
    api.Outcome.WORSE: "bad",
    api.Outcome.CANNOT_TELL: "warn",
}
UNDOINGS = {"undo": "Undo", "rollback": "Rollback", "expiry": "Expiry"}
UNDONE = {"undo": "Undone", "rollback": "Rolled back", "expiry": "Expired"}


def results(actions: Sequence[api.Action], now: datetime) -> list[Component]:
    """The newest first. An undo is shown with the action that it undid."""
    undos = {action.undoes: action for action in reversed(actions) if action.undoes}
    return [_result(each, undos.get(each.id), now) for each in actions if not each.undoes]


def label(action: api.Action) -> str:
    return UNDOINGS.get(action.kind) or f"Action {action.id}"


def register(app: Dash, backend: Backend) -> None:
    @app.callback(
        Output("fix-outcome", "children", allow_duplicate=True),
        Input({"undo": ALL}, "n_clicks"),
        prevent_initial_call=True,
    )
    async def undo(_clicks: list[int | None]) -> Component:
        if not (ctx.triggered_id and ctx.triggered[0]["value"]):  # A button was only drawn.
            raise PreventUpdate
        return await backend.call(_undo, ctx.triggered_id["undo"])


def _undo(client: Client, action_id: int) -> Component:
    try:
        undo = client.undo(action_id)
    except UserError as error:
        return notice("bad", "Not undone.", str(error))
    return notice("good", "Undone", f"{undo.summary} {undo.reason}")


def _result(action: api.Action, undo: api.Action | None, now: datetime) -> Component:
    who = f"By {action.actor} at {words.when(action.applied_at, now)}"
    if action.status != "applied":
        state = pill("bad", "Failed") if action.status == "failed" else pill("info", "Applying")
        about = [html.Div([state, action.summary], className="row"), html.P(action.error)]
        return html.Section([*about, html.Small(who)], className="card")
    if action.undoable and action.expires_at:
        who += f". Expires at {words.when(action.expires_at, now)}"
    outcome = action.verdict.outcome if action.verdict else None
    states = [
        pill(TONES[outcome], outcome.words.capitalize()) if outcome else pill("info", "Measuring")
    ]
    if undo and undo.status == "applied":
        states.append(pill("quiet", UNDONE[undo.kind]))
    heading = html.Div([html.H2(label(action)), *states], className="row")
    before, after = action.before, action.after
    more_errors = after.errors * before.requests > before.errors * after.requests
    errors = html.Span(words.error_share(after), className="ink bad" if more_errors else None)
    pairs = [
        _latency(action, 99),
        _latency(action, 50),
        _pair("Errors", words.error_share(before), errors),
        _pair("Requests counted", f"{before.requests:,.0f}", f"{after.requests:,.0f}"),
    ]
    about = [html.Div([heading, html.P(action.summary), html.Small(who)]), *pairs]
    return html.Section([*about, _footer(action, undo, now)], className="card result")


def _footer(action: api.Action, undo: api.Action | None, now: datetime) -> Component:
    verdict = action.verdict.summary if action.verdict else "Its verdict will be here."
    said: list[Component] = [html.P(verdict)]
    if undo and undo.error:
        said.append(html.P(f"{UNDOINGS[undo.kind]} failed. {undo.error}", className="ink bad"))
    elif undo and undo.status == "applied":
        when = f"{UNDONE[undo.kind]} by {undo.actor} at {words.when(undo.applied_at, now)}"
        said.append(html.Small(f"{when}: {undo.summary}"))
    button = html.Button("Undo", id={"undo": action.id}, className="button")
    return html.Footer(
        [html.Div(said), button if action.undoable else None], className="row spread"
    )


def _latency(action: api.Action, percentile: int) -> Component:
    before_ms = words.percentile_ms(action.before, percentile)
    after_ms = words.percentile_ms(action.after, percentile)
    outcome = action.verdict.outcome if action.verdict else None
    tone: Tone | None = None  # Only a verdict gives credit or blame.
    if not before_ms or not after_ms:
        verdict = "waiting for requests" if action.measuring and before_ms else "too few requests"
    elif before_ms / after_ms >= words.CLEAR_RISE:
        tone = "good" if outcome is api.Outcome.HELPED else None
        verdict = f"{words.factor(before_ms / after_ms)} faster"
    elif after_ms / before_ms >= words.CLEAR_RISE:
        tone = "bad" if outcome is api.Outcome.WORSE else None
        verdict = f"{words.factor(after_ms / before_ms)} slower"
    else:
        verdict = "about the same"
    return _pair(
        [f"p{percentile} ", html.Span(verdict, className=f"ink {tone or 'quiet'}")],
        _value(before_ms, f"p{percentile}-before"),
        _value(after_ms, f"p{percentile}-after"),
    )


def _value(value_ms: float | None, name: str) -> Component:
    data: dict[str, Any] = {"data-testid": name}
    if value_ms is not None:
        data["data-ms"] = value_ms
    return html.Span(words.ms(value_ms), **data)


def _pair(title: Any, before: Any, after: Any) -> Component:
    sides = [
        html.Div([html.Span(before), html.Small("before")]),
        html.Div([html.Span(after), html.Small("after")]),
    ]
    return html.Div([html.H4(title), html.Div(sides, className="figures")], className="pair")
