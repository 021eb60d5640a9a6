"""Which of its two ports the relay can have."""

import logging
import socket
from contextlib import suppress

import httpx

from tailwatch.config import Config
from tailwatch.errors import UserError
from tailwatch.network import is_loopback, listen

HTTP, GRPC = "otlp_http_port", "otlp_grpc_port"

log = logging.getLogger("tailwatch")


def open_ports(config: Config, collector: httpx.URL, asked: set[str]) -> dict[str, socket.socket]:
    """Sockets by setting. A port that nobody asked for is done without, if it cannot be had.

    Many machines run an OpenTelemetry Collector on the default ports, and want only the samples.
    """
    if not config.agent.relay:
        return {}
    if not is_loopback(config.host) and not config.token:
        raise UserError(
            f'On {config.host} senders need a token. Add a [[token]] with role = "ingest" to the '
            "config, or leave out --host."
        )
    port = collector.port or (443 if collector.scheme == "https" else 80)
    # Taking a port of a collector that is down would keep it from starting, and make a loop.
    is_beside = port in (config.otlp_http_port, config.otlp_grpc_port) and _is_here(collector.host)
    sockets = {}
    for setting in (HTTP, GRPC):
        option = f"--{setting.replace('_', '-')}"
        number = getattr(config, setting)
        is_asked = setting in asked or number != Config.model_fields[setting].default
        try:
            if is_beside and (number == port or not is_asked):
                raise UserError(
                    f"Port {number} is left to the collector, which --otlp puts on this machine. "
                    f"Choose another with {option}."
                )
            sockets[setting] = listen(config.host, number, option)
        except UserError as error:
            if is_asked:
                raise UserError(f"{error} For samples alone, use --no-relay.") from None
            log.warning("%s The agent goes on without that port.", error)
    return sockets


def _is_here(host: str) -> bool:
    """Only an address of this machine can be bound."""
    with suppress(OSError, UnicodeError):
        for family, kind, _, _, where in socket.getaddrinfo(host, 0, type=socket.SOCK_DGRAM):
            with suppress(OSError), socket.socket(family, kind) as probe:
                probe.bind(where)
                return True
    return False
