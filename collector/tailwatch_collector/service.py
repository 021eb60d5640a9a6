"""The collector's process."""

import signal
import socket
from contextlib import ExitStack, closing
from functools import partial

import uvloop

from tailwatch.access import Gate
from tailwatch.config import Config
from tailwatch_collector.agent.backlog import Backlog
from tailwatch_collector.agent.sampler import Sampler
from tailwatch_collector.otlp.grpc import start_grpc
from tailwatch_collector.otlp.http_server import DRAIN_S, http_server
from tailwatch_collector.own_points import store_points
from tailwatch_collector.prometheus.scraper import Scraper
from tailwatch_collector.upkeep import Upkeep
from tailwatch_collector.writer import Writer
from tailwatch_store.folder import Folder
from tailwatch_store.hot import HotStore


def run(config: Config, http_socket: socket.socket) -> None:
    """Serve until SIGTERM, then seal what is hot. The caller holds the data folder's lock."""
    with ExitStack() as parts:
        folder = Folder(config.data)
        hot = parts.enter_context(closing(HotStore(folder)))
        upkeep = parts.enter_context(closing(Upkeep(hot, folder)))
        writer = parts.enter_context(closing(Writer(hot, config.collector, upkeep.note_commit)))
        store = partial(store_points, writer)
        if config.collector.sample_host:
            backlog = parts.enter_context(closing(Backlog(store, config.agent.max_buffer_bytes)))
            parts.enter_context(closing(Sampler(backlog.offer)))
        parts.enter_context(closing(Scraper(config, store)))
        uvloop.run(_serve(config, http_socket, writer))


async def _serve(config: Config, http_socket: socket.socket, writer: Writer) -> None:
    gate = Gate(config.host, config.token, str(config.public_url or "") or None)
    http = http_server(writer, gate, config)
    # uvicorn raises the signal again once it has stopped, which must not end the process.
    signal.signal(signal.SIGTERM, lambda *_: setattr(http, "should_exit", True))
    grpc = await start_grpc(writer, gate, config)  # First, so that /readyz speaks for both.
    try:
        await http.serve([http_socket])
    finally:
        await grpc.stop(DRAIN_S)
