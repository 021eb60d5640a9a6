"""What happened, since when, and why."""

from datetime import datetime
from typing import Any

from dash import html
from dash.development.base_component import Component

from tailwatch import api
from tailwatch_dashboard import words
from tailwatch_dashboard.widgets import card, two_lines

SLOTS = (
    "incident-status.children",
    "incident-title.children",
    "incident-facts.children",
    "incident-age.children",
    "incident-cause.children",
    "incident-change.children",
    "incident-pattern.children",
)


def heading() -> Component:
    title = [html.Span(id="incident-status"), html.H1(id="incident-title")]
    facts = [html.Span(id="incident-age"), html.Span(id="incident-facts", className="facts")]
    return html.Div([html.Div(title, className="row"), html.P(facts, className="facts")])


def cause_card() -> Component:
    return card(
        "Likely cause",
        html.Div(id="incident-cause"),
        html.Div(id="incident-change", className="figures"),
        html.P(id="incident-pattern", className="pattern"),
    )


def draw(incident: api.Incident, now: datetime) -> dict[str, Any]:
    explanation = incident.explanation
    return {
        "incident-age.children": _age(incident, now),
        "incident-cause.children": _cause(explanation),
        "incident-change.children": _change(explanation),
        "incident-pattern.children": _pattern(incident.pattern, now),
    }


def _age(incident: api.Incident, now: datetime) -> str:
    began = words.when(incident.started_at, now)
    if incident.ended_at:
        return f"Began {began}, lasted {words.lasting(incident.started_at, incident.ended_at)}"
    return f"Since {began}, {words.lasting(incident.started_at, now)} ago"


def _cause(explanation: api.Explanation) -> list[Component]:
    """A cause's sentence names it, and gives the evidence after a colon."""
    if not explanation.causes:
        return [html.H3("Cannot tell"), html.P(explanation.summary)]
    name, colon, evidence = explanation.summary.partition(": ")
    return [html.P([html.Strong(name + colon), evidence], className="sentence")]


def _change(explanation: api.Explanation) -> list[Component]:
    figures: list[Component] = []
    for percentile in words.PERCENTILES:
        during_ms = words.percentile_ms(explanation.during, percentile)
        normal_ms = words.percentile_ms(explanation.normal, percentile)
        if during_ms is not None:
            normally = "" if normal_ms is None else f", normally {words.ms(normal_ms)}"
            figures.append(html.Div(two_lines(words.ms(during_ms), f"p{percentile}{normally}")))
    if during := explanation.during.requests:
        errors = words.error_share(explanation.during)
        figures.append(html.Div(two_lines(errors, f"errors in {words.count(during, 'request')}")))
    return figures


def _pattern(pattern: api.Pattern | None, now: datetime) -> Any:
    if pattern is None:
        return html.Span("It matches no known pattern.", className="muted")
    since = f", first at {words.when(pattern.first_seen, now)}" if pattern.spike_count > 1 else ""
    return [
        f"Pattern {pattern.id}: ",
        html.Strong(pattern.name),
        f", {words.seen(pattern)}{since}.",
    ]
