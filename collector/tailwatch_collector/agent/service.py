"""The agent's process. It loads neither Arrow nor DuckDB, so that it fits on every machine."""

import asyncio
import logging
import signal
import socket
from collections.abc import Mapping
from contextlib import AsyncExitStack, ExitStack, closing
from functools import partial

import uvloop

from tailwatch.access import Gate
from tailwatch.config import Config
from tailwatch.errors import UserError
from tailwatch.network import address, is_loopback
from tailwatch.tls import certified_names
from tailwatch_collector.agent.backlog import Backlog
from tailwatch_collector.agent.ports import GRPC, HTTP, open_ports
from tailwatch_collector.agent.relay import Relay
from tailwatch_collector.agent.sampler import Sampler
from tailwatch_collector.agent.upstream import Upstream
from tailwatch_collector.otlp.grpc import start_grpc
from tailwatch_collector.otlp.http_server import DRAIN_S, http_server
from tailwatch_collector.otlp.signals import METRICS

log = logging.getLogger("tailwatch")


def run(config: Config, asked_ports: set[str]) -> None:
    """Sample and relay until SIGTERM or Ctrl-C. `asked_ports` are those named by flags."""
    if not config.agent.otlp:
        raise UserError("Name the collector to send to, as in --otlp http://collector:4318.")
    upstream = Upstream(config.agent)
    if config.tls:
        certified_names(config.tls)  # Says what is wrong with the pair.
    sockets = open_ports(config, upstream.url, asked_ports)
    log.info("Sending this machine's samples to %s.", upstream.name)
    with ExitStack() as parts:
        backlog = Backlog(partial(upstream.post, METRICS), config.agent.max_buffer_bytes)
        parts.enter_context(closing(backlog))
        parts.enter_context(closing(Sampler(backlog.offer, config.agent)))
        host_name = config.agent.host_name or socket.gethostname()
        relay = Relay(upstream, host_name if is_loopback(config.host) else None)
        uvloop.run(_serve(config, sockets, parts.enter_context(closing(relay))))


async def _serve(config: Config, sockets: Mapping[str, socket.socket], relay: Relay) -> None:
    stopping = asyncio.Event()
    loop = asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        # uvicorn stops on these itself, and then raises them again.
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stopping.set))
    gate = Gate(config.host, config.token)
    async with AsyncExitStack() as servers:
        if GRPC in sockets:  # First, so that /readyz speaks for both.
            sockets[GRPC].close()  # gRPC opens its own.
            servers.push_async_callback((await start_grpc(relay, gate, config)).stop, DRAIN_S)
            log.info("Relaying OTLP/gRPC from %s.", address(config.host, config.otlp_grpc_port))
        if HTTP in sockets:
            log.info("Relaying OTLP/HTTP from %s.", address(config.host, config.otlp_http_port))
            await http_server(relay, gate, config).serve([sockets[HTTP]])
        else:
            await stopping.wait()
