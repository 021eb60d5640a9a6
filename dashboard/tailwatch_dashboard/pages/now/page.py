"""The layout of Now, and what fills it."""

from datetime import datetime, timedelta
from typing import Any
from urllib.parse import urlsplit

from dash import Dash, Input, dcc, html
from dash.development.base_component import Component

from tailwatch import api
from tailwatch_dashboard import links, refresh
from tailwatch_dashboard.backend import Backend
from tailwatch_dashboard.figures.latency import from_first_request, latency_panel, traffic_panel
from tailwatch_dashboard.figures.timeline import Mark, Window, timeline
from tailwatch_dashboard.pages.now import incidents
from tailwatch_dashboard.pages.now.headline import headline
from tailwatch_dashboard.pages.now.services import service_table
from tailwatch_dashboard.pages.now.welcome import welcome
from tailwatch_dashboard.refresh import Drawing, Moment
from tailwatch_dashboard.widgets import card, graph, muted, spike_table

LONGEST_WINDOW = timedelta(minutes=15)
SILENCE_SHOWN = timedelta(minutes=2)
RECENT_ROWS = 6

SLOTS = (
    "now-headline.children",
    "now-welcome.children",
    "now-open.children",
    "now-body.hidden",
    "now-chart-title.children",
    "now-chart.figure",
    "now-chart.style",
    "now-services.children",
    "now-spikes.children",
    "now-resolved.children",
)


def layout() -> Component:
    search = dcc.Input(id="now-filter", type="search", placeholder="Filter services", debounce=0.2)
    recent = [
        card("Recent spikes", html.Div(id="now-spikes")),
        card("Resolved incidents", html.Div(id="now-resolved")),
    ]
    body = [
        card(
            html.Span(id="now-chart-title"),
            graph("now-chart"),
            hint="Spikes are shaded. Drag to zoom",
        ),
        card("Services", search, html.Div(id="now-services"), hint="Last minute, worst first"),
        html.Div(recent, className="columns even"),
    ]
    return html.Div(
        [
            *refresh.parts("now"),
            html.Div(muted("Loading\N{HORIZONTAL ELLIPSIS}"), id="now-headline"),
            html.Div(id="now-welcome"),
            html.Div(id="now-open", className="stack"),
            html.Div(body, id="now-body", className="stack", hidden=True),
        ],
        key="now",
        className="stack",
    )


def register(app: Dash, backend: Backend) -> None:
    arguments = [Input("url", "href"), Input("now-filter", "value")]
    refresh.register(app, backend, "now", draw, SLOTS, arguments)


def draw(moment: Moment, url: str, wanted: str | None) -> Drawing:
    client, now, address = moment.client, moment.now, urlsplit(url)
    services = client.services()
    firing = client.incidents("firing")
    resolved = client.incidents("resolved", limit=RECENT_ROWS)
    spikes = client.spikes(limit=RECENT_ROWS)
    lead = headline(services, firing, moment.stale)
    slots = {
        "now-headline.children": html.Div(
            [html.H1(lead.sentence), muted(lead.detail)], className=f"headline {lead.tone}"
        ),
        "now-welcome.children": None if services else welcome(moment.status, address.hostname),
        "now-open.children": incidents.open_incidents(firing, now),
        "now-body.hidden": not services,
        "now-spikes.children": spike_table(spikes, now) if spikes else muted("No spikes so far."),
        "now-resolved.children": incidents.resolved_incidents(resolved, now),
    }
    if services:
        chosen = _chosen(services, firing, *links.service_in(address.query))
        slots["now-services.children"] = service_table(services, chosen, wanted or "", now)
        slots |= _chart(moment, chosen)
    return Drawing(lead.sentence, slots)


def _chosen(
    services: list[api.Service],
    firing: list[api.Incident],
    name: str | None,
    environment: str | None,
) -> api.Service:
    """The one in the link, or else the one that is blamed, or else the most troubled."""
    for wanted, place in [(name, environment), *((i.service, i.environment) for i in firing)]:
        for service in services:
            if service.name == wanted and place in (None, service.environment):
                return service
    return services[0]


def _chart(moment: Moment, service: api.Service) -> dict[str, Any]:
    long_silent = moment.now - service.last_seen > LONGEST_WINDOW / 2
    end = service.last_seen + SILENCE_SHOWN if long_silent else moment.now

    def read(start: datetime) -> tuple[api.LatencySeries, Window]:
        series = moment.client.latency(service.name, start, end, service.environment)
        return from_first_request(series, Window(start, end))

    series, window = read(end - LONGEST_WINDOW)
    if end - window.start < LONGEST_WINDOW / 5:
        series, window = read(window.start)  # A short range comes in finer steps.
    marks = [
        Mark(spike.started_at, spike.ended_at or end)
        for spike in moment.client.spikes(service.name, limit=30)
        if spike.environment == service.environment
    ]
    panels = [
        latency_panel(series, service.usual, service.objectives, window, height_px=190),
        traffic_panel(series, window),
    ]
    subject = links.service(service.name, service.environment)
    return {
        "now-chart-title.children": service.name,
        **timeline("now-chart", panels, window, marks, subject),
    }
