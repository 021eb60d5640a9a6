"""The analyzer's process."""

import signal
import socket

import uvicorn
from starlette.types import ASGIApp

from tailwatch.config import Config
from tailwatch.tls import uvicorn_options
from tailwatch_analyzer.analyzer import Analyzer
from tailwatch_analyzer.api.app import SAFE_HEADERS, create_app


def run(config: Config, listener: socket.socket, dashboard: ASGIApp) -> None:
    """Serve until SIGTERM."""
    analyzer = Analyzer(config)
    settings = uvicorn.Config(
        create_app(analyzer, dashboard),
        log_config=None,
        access_log=False,
        ws="none",
        headers=SAFE_HEADERS,
        timeout_graceful_shutdown=2,
        **uvicorn_options(config.tls),
    )
    server = uvicorn.Server(settings)
    # uvicorn raises the signal again once it has stopped, which would cut the last pass short.
    signal.signal(signal.SIGTERM, server.handle_exit)
    with analyzer.running():
        server.run([listener])
