"""Where the child processes begin. Each imports only its own libraries, and the parent none."""

import socket
from pathlib import Path

from tailwatch.config import Config
from tailwatch.network import local_url
from tailwatch.tls import own_trust


def collector(config: Config, listener: socket.socket) -> None:
    from tailwatch_collector.service import run

    run(config, listener)


def analyzer(config: Config, listener: socket.socket) -> None:
    from tailwatch_analyzer.service import run
    from tailwatch_dashboard.app import create_app

    api_url = local_url(config.host, config.port, tls=bool(config.tls))
    run(config, listener, create_app(api_url, own_trust(config.tls)))


def server(config: Config, model: Path, listener: socket.socket) -> None:
    from tailwatch_server.service import run

    run(config, model, listener)
