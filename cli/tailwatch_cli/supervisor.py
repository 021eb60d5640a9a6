"""Runs the collector and the analyzer as two processes, so a heavy query never stalls ingest."""

import logging
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing.process import BaseProcess
from typing import Any, TextIO

import httpx
from pydantic import HttpUrl

from tailwatch.children import start_child, start_logging, stop_children
from tailwatch.config import Config
from tailwatch.config.security import Tls
from tailwatch.errors import UserError
from tailwatch.network import listen, local_url
from tailwatch.tls import certified_names, own_trust
from tailwatch_cli import parts
from tailwatch_cli.tokens import with_tokens
from tailwatch_store.control.database import Control
from tailwatch_store.folder import Folder

POLL_S = 0.1
RESTART_PAUSE_S = 1

log = logging.getLogger("tailwatch")


class Supervisor:
    """Children that are restarted when they die, and stopped last to first."""

    def __init__(self) -> None:
        self._recipes: dict[str, tuple[Any, ...]] = {}
        self._children: dict[str, BaseProcess] = {}

    def add(self, name: str, target: Callable[..., object], *args: Any) -> None:
        self._recipes[name] = (target, *args)
        self._children[name] = start_child(name, target, *args)

    def wait_until_ready(self, *urls: str, tls: Tls | None = None) -> None:
        with httpx.Client(trust_env=False, timeout=1, verify=own_trust(tls)) as http:
            for url in urls:
                while not _answers(http, url):
                    for name, child in self._children.items():
                        if not child.is_alive():
                            raise UserError(f"The {name} could not start. Its reason is above.")
                    time.sleep(POLL_S)

    def watch(self, duration_s: float = float("inf")) -> None:
        until_s = time.monotonic() + duration_s
        while (left_s := until_s - time.monotonic()) > 0:
            time.sleep(min(left_s, RESTART_PAUSE_S))
            for name, child in self._children.items():
                if not child.is_alive():
                    log.warning("The %s ended with status %s; restarting.", name, child.exitcode)
                    self._children[name] = start_child(name, *self._recipes[name])

    def stop(self) -> None:
        stop_children(reversed(self._children.values()))


@contextmanager
def supervised() -> Iterator[Supervisor]:
    """A second Ctrl-C does not cut the stopping short, which would leave data unsealed."""
    supervisor = Supervisor()
    try:
        yield supervisor
    finally:
        _on_stop_signals(signal.SIG_IGN)
        supervisor.stop()


@contextmanager
def stack(config: Config) -> Iterator[tuple[Config, Supervisor]]:
    """Start all of `tailwatch up`. The config that comes back has the tokens in use.

    Ctrl-C and SIGTERM end the block quietly.
    """
    start_logging()
    _on_stop_signals(_leave)
    if config.tls:  # Links must use a name that the certificate is for.
        named = HttpUrl(_shown_url(config, config.port))
        config = config.model_copy(update={"public_url": config.public_url or named})
    with ExitStack() as held:
        # These stay open here, so senders wait instead of being refused while a child restarts.
        web = held.enter_context(listen(config.host, config.port, "--port"))
        otlp = held.enter_context(listen(config.host, config.otlp_http_port, "--otlp-http-port"))
        listen(config.host, config.otlp_grpc_port, "--otlp-grpc-port").close()
        folder = Folder(config.data)
        held.enter_context(folder.claim())
        Control(folder).migrate()
        config = with_tokens(config, folder)

        supervisor = held.enter_context(supervised())
        # The analyzer stops last, so it publishes all that the collector has acknowledged.
        supervisor.add("analyzer", parts.analyzer, config, web)
        supervisor.add("collector", parts.collector, config, otlp)
        yield config, supervisor


def announce(config: Config, supervisor: Supervisor, file: TextIO | None = None) -> None:
    """Wait until the stack answers, and say where."""
    ports = (config.port, config.otlp_http_port, config.otlp_grpc_port)
    probes = (f"{local_url(config.host, port, tls=bool(config.tls))}/readyz" for port in ports[:2])
    supervisor.wait_until_ready(*probes, tls=config.tls)
    dashboard, otlp_http, otlp_grpc = (_shown_url(config, port) for port in ports)
    lines = {
        "Dashboard": dashboard,
        "OTLP": f"{otlp_http} (HTTP), {otlp_grpc} (gRPC)",
        "Analysts": Folder(config.data).analysts,
        "Webhooks": len(config.webhook) or "none in the config, so incidents page nobody",
    }
    if config.webhook and not config.public_url and config.host in ("0.0.0.0", "::"):
        lines["Links"] = f"pages link to {dashboard}; set public_url to where on-call can reach it"
    print(
        *(f"{name:<10} {value}" for name, value in lines.items()), sep="\n", file=file, flush=True
    )


def _shown_url(config: Config, port: int) -> str:
    if not config.tls:
        return local_url(config.host, port)
    names = certified_names(config.tls)
    host = config.host if config.host in names or not names else names[0]
    return local_url(host, port, tls=True)


def _answers(http: httpx.Client, url: str) -> bool:
    try:
        return http.get(url).is_success
    except httpx.TransportError:
        return False


def _on_stop_signals(handler: Any) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handler)


def _leave(*_: object) -> None:
    raise SystemExit(0)
