"""How to send the first traces."""

from dash import html
from dash.development.base_component import Component

from tailwatch import api
from tailwatch.network import address
from tailwatch_dashboard.widgets import card, muted, prose


def welcome(status: api.Status, host: str | None) -> Component:
    """`host` is the name by which the browser reached tailwatch."""
    host = host or "127.0.0.1"
    endpoint = f"http://{address(host, status.otlp_http_port)}"
    app = card(
        "Connect an OpenTelemetry app",
        html.P("Start it with these variables. It needs no tailwatch code."),
        html.Pre(
            "export OTEL_SERVICE_NAME=my-model\n"
            f"export OTEL_EXPORTER_OTLP_ENDPOINT={endpoint}\n"
            "export OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf"
        ),
        muted(
            prose(
                "Where tokens are required, also set `OTEL_EXPORTER_OTLP_HEADERS` to "
                "`Authorization=Bearer%20TOKEN`, with an ingest token."
            )
        ),
    )
    server = card(
        "Or serve an ONNX model",
        html.P("The bundled server traces every stage of every request."),
        html.Pre(f"tailwatch serve model.onnx \\\n  --replicas 2 \\\n  --otlp {endpoint}"),
        muted(prose("No model at hand? `tailwatch demo` brings one, with traffic and a fault.")),
    )
    return html.Div([app, server], className="columns even")
