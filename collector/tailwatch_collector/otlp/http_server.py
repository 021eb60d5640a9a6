"""The HTTP server in front of a sink, for the collector and for the agent's relay."""

import uvicorn

from tailwatch.access import Gate
from tailwatch.config import Config
from tailwatch.tls import uvicorn_options
from tailwatch_collector.otlp.http import HttpReceiver
from tailwatch_collector.otlp.ingest import Sink

DRAIN_S = 2  # How long exports in flight may take once the process is told to stop.
# Longer than the 90 s for which Go's HTTP client keeps an idle connection, so it closes first.
KEEP_ALIVE_S = 120


def http_server(sink: Sink, gate: Gate, config: Config) -> uvicorn.Server:
    settings = uvicorn.Config(
        HttpReceiver(sink, gate, config.collector),
        http="httptools",
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_S,
        timeout_graceful_shutdown=DRAIN_S,
        **uvicorn_options(config.tls),
    )
    return uvicorn.Server(settings)
