"""The dashboard as an ASGI app: its frame, its routes and its response headers."""

import logging
import ssl
from contextlib import suppress

from dash import Dash, Input, Output, dcc, html
from dash.development.base_component import Component
from fastapi import FastAPI, Response
from fastapi.responses import HTMLResponse
from starlette.types import ASGIApp

from tailwatch.client import Client
from tailwatch.errors import NotFound, UserError
from tailwatch_dashboard import links
from tailwatch_dashboard.backend import Backend
from tailwatch_dashboard.pages import not_found
from tailwatch_dashboard.pages.incident import page as incident
from tailwatch_dashboard.pages.now import page as now

log = logging.getLogger(__name__)

INDEX = """<!DOCTYPE html>
<html lang="en">
<head>
{%metas%}<title>{%title%}</title>
<link rel="icon" href="/assets/logo.svg" type="image/svg+xml">{%css%}
</head>
<body>{%app_entry%}<footer>{%config%}{%scripts%}{%renderer%}</footer></body>
</html>"""


def create_app(api_url: str, trust: ssl.SSLContext | bool = True) -> ASGIApp:
    """The dashboard of the JSON API at `api_url`. It needs no lifespan events."""
    server = FastAPI(
        openapi_url=None, telemetry={"tracing": False, "metrics": False, "logs": False}
    )
    app = Dash(
        __name__,
        server=server,  # type: ignore[arg-type]
        title="tailwatch",
        update_title=None,
        index_string=INDEX,
        suppress_callback_exceptions=True,  # A page's components exist only while it is open.
        add_log_handler=False,
        on_error=lambda error: log.error("A dashboard callback failed", exc_info=error),
        enable_mcp=False,
        shared_storage=None,
    )
    app.enable_dev_tools(debug=False, dev_tools_disable_version_check=True)
    app.layout = _frame()

    backend = Backend(api_url, trust)
    now.register(app, backend)
    incident.register(app, backend)

    @app.callback(Output("page", "children"), Input("url", "pathname"))
    async def open_page(path: str) -> Component:
        return await backend.call(_page, path)

    _add_headers(app)  # These hooks run last to first, so deep links get the headers too.
    _serve_deep_links(app)
    return server


def _frame() -> Component:
    brand = [html.Img(src="/assets/logo.svg", alt=""), html.Span("tailwatch")]
    bar = [
        dcc.Link(brand, href=links.NOW, className="brand"),
        html.Nav([dcc.Link("Now", href=links.NOW)]),
        html.Span(id="updated", className="updated"),
    ]
    return html.Div(
        [
            dcc.Location(id="url", refresh=False),
            html.Header(bar, className="topbar"),
            html.Div(id="lost", className="lost", role="alert"),
            html.Main(id="page"),
        ]
    )


def _page(client: Client, path: str) -> Component:
    if path == links.NOW:
        return now.layout()
    incident_id = links.incident_id_in(path)
    if incident_id is None:
        return not_found.layout("There is no such page.")
    with suppress(UserError):  # The page's own refresh says what is wrong, and keeps trying.
        try:
            client.incident(incident_id)
        except NotFound:
            return not_found.layout(f"There is no incident {incident_id}.")
    return incident.layout(incident_id)


def _serve_deep_links(app: Dash) -> None:
    """Dash's own catch-all needs lifespan events, and answers 200 to a mistyped API path."""

    def serve(response: Response) -> Response:
        request = app.backend.request_adapter()
        if response.status_code != 404:
            return response
        if links.incident_id_in(request.path) is not None:
            return HTMLResponse(app.index())
        wants_page = "text/html" in request.headers.get("accept", "")
        return HTMLResponse(app.index(), 404) if wants_page else response

    app.backend.after_request(serve)


def _add_headers(app: Dash) -> None:
    # The browser itself refuses other hosts, and a page that frames this one to steal a click.
    policy = (
        f"default-src 'self'; script-src 'self' {' '.join(app.csp_hashes())}; "
        "style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; frame-ancestors 'none'"
    )

    def add(response: Response) -> Response:
        response.headers["Content-Security-Policy"] = policy
        request = app.backend.request_adapter()
        if request.path.startswith("/assets/") and "m" in request.args:  # Its modification time.
            response.headers["Cache-Control"] = "max-age=31536000, immutable"
        return response

    app.backend.after_request(add)
