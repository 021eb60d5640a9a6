"""Where a wrong link ends."""

from dash import dcc, html
from dash.development.base_component import Component

from tailwatch_dashboard import links
from tailwatch_dashboard.widgets import muted


def layout(message: str) -> Component:
    return html.Div(
        [
            html.H1(message),
            muted("The link may be cut short, or it may be from another tailwatch."),
            dcc.Link("See what is happening now", href=links.NOW, className="button primary"),
        ],
        id="not-found",
        className="not-found",
    )
