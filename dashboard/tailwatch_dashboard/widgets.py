"""Small pieces that pages share. Text given to them is always shown as text."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, Literal

from dash import dcc, html
from dash.development.base_component import Component

from tailwatch import api
from tailwatch_dashboard import links, words

Tone = Literal["bad", "warn", "good", "info", "quiet"]

GRAPH_CONFIG: Any = {"displayModeBar": False, "showSendToCloud": False, "showTips": False}


def card(title: Any, *children: Any, hint: str = "", **props: Any) -> Component:
    heading = html.Header([html.H2(title), html.Span(hint, className="muted")])
    return html.Section([heading, *children], className="card", **props)


def pill(tone: Tone, text: str) -> Component:
    """A state. Each tone has its own shape too, so colour is never the only sign."""
    return html.Span(text, className=f"pill {tone}")


def incident_pill(incident: api.Incident) -> Component:
    return pill("bad", "Firing") if incident.status == "firing" else pill("good", "Resolved")


def notice(tone: Tone, lead: str, detail: str = "") -> Component:
    return html.Div([html.Strong(lead), " ", *prose(detail)], className=f"notice {tone}")


def prose(text: str) -> list[Any]:
    """Text in which `backticks` mark code, as they do in the product's messages."""
    pieces = text.split("`")
    if len(pieces) % 2 == 0:
        return [text]
    return [html.Code(piece) if index % 2 else piece for index, piece in enumerate(pieces)]


def muted(text: Any) -> Component:
    return html.P(text, className="muted")


def table(
    columns: Sequence[str], rows: Iterable[Sequence[Any]], marked: int | None = None
) -> Component:
    """A column whose name begins with `>` holds numbers. Row `marked` is highlighted."""
    classes = ["number" if name.startswith(">") else None for name in columns]
    head = [
        html.Th(name.removeprefix(">"), className=kind)
        for name, kind in zip(columns, classes, strict=True)
    ]
    body = [
        html.Tr(
            [html.Td(cell, className=kind) for cell, kind in zip(row, classes, strict=True)],
            className="marked" if index == marked else None,
        )
        for index, row in enumerate(rows)
    ]
    return html.Div(html.Table([html.Thead(html.Tr(head)), html.Tbody(body)]), className="table")


def two_lines(first: Any, second: Any, tone: Tone | None = None) -> list[Component]:
    """A value, with what to compare it to in small print beneath."""
    return [html.Span(first, className=tone and f"ink {tone}"), html.Small(second)]


def time_cell(time: datetime, now: datetime) -> Component:
    return html.Time(words.when(time, now), dateTime=time.isoformat())


def span_cell(start: datetime, end: datetime | None) -> Component:
    return html.Span(words.lasting(start, end) if end else "ongoing", className="nowrap")


def incident_link(incident_id: int) -> Component:
    return dcc.Link(f"Incident {incident_id}", href=links.incident(incident_id), className="nowrap")


def spike_table(spikes: Sequence[api.Spike], now: datetime) -> Component:
    rows = [
        (
            time_cell(spike.started_at, now),
            span_cell(spike.started_at, spike.ended_at),
            two_lines(spike.service, spike.summary),
            words.UNKNOWN if spike.incident_id is None else incident_link(spike.incident_id),
        )
        for spike in spikes
    ]
    return table(["Began", "Lasted", "What", "Became"], rows)


def graph(graph_id: str) -> Component:
    blank = {"xaxis": {"visible": False}, "yaxis": {"visible": False}}
    clear = {"paper_bgcolor": "rgba(0,0,0,0)", "plot_bgcolor": "rgba(0,0,0,0)"}
    return dcc.Graph(
        id=graph_id, figure={"layout": blank | clear}, config=GRAPH_CONFIG, responsive=True
    )
