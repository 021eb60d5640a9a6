"""Each action, with latency before and after it."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from dash import html
from dash.development.base_component import Component

from tailwatch import api
from tailwatch_dashboard import words
from tailwatch_dashboard.widgets import Tone, pill


def results(actions: Sequence[api.Action], now: datetime) -> list[Component]:
    """The newest first. Those that were applied are numbered as on the timeline."""
    drawn, number = [], 0
    for action in sorted(actions, key=lambda action: action.applied_at):
        number += action.status == "applied"
        drawn.append(_result(action, number, now))
    return drawn[::-1]


def _result(action: api.Action, number: int, now: datetime) -> Component:
    who = html.Small(f"By {action.actor} at {words.when(action.applied_at, now)}")
    if action.status != "applied":
        state = pill("bad", "Failed") if action.status == "failed" else pill("info", "Applying")
        about = [html.Div([state, action.summary], className="row"), html.P(action.error), who]
        return html.Section(about, className="card")
    state = pill("info", "Measuring") if action.measuring else pill("quiet", "Measured")
    heading = html.Div([html.H2(f"Action {number}"), state], className="row")
    before, after = action.before, action.after
    more_errors = after.errors * before.requests > before.errors * after.requests
    errors = html.Span(words.error_share(after), className="ink bad" if more_errors else None)
    pairs = [
        _latency(action, 99),
        _latency(action, 50),
        _pair("Errors", words.error_share(before), errors),
        _pair("Requests counted", f"{before.requests:,.0f}", f"{after.requests:,.0f}"),
    ]
    return html.Section(
        [html.Div([heading, html.P(action.summary), who]), *pairs], className="card result"
    )


def _latency(action: api.Action, percentile: int) -> Component:
    before_ms = words.percentile_ms(action.before, percentile)
    after_ms = words.percentile_ms(action.after, percentile)
    tone: Tone | None = None
    if not before_ms or not after_ms:
        verdict = "waiting for requests" if action.measuring and before_ms else "too few requests"
    elif before_ms / after_ms >= words.CLEAR_RISE:
        tone, verdict = "good", f"{words.factor(before_ms / after_ms)} faster"
    elif after_ms / before_ms >= words.CLEAR_RISE:
        tone, verdict = "bad", f"{words.factor(after_ms / before_ms)} slower"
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
