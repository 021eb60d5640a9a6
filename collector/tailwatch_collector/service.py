"""The collector's process."""

import signal
import socket
from contextlib import ExitStack, closing

import uvicorn
import uvloop

from tailwatch.access import Gate
from tailwatch.config import Config
from tailwatch.tls import uvicorn_options
from tailwatch_collector.agent.sampler import Sampler
from tailwatch_collector.otlp.grpc import start_grpc
from tailwatch_collector.otlp.http import HttpReceiver
from tailwatch_collector.otlp.signals import METRICS, parse_export
from tailwatch_collector.prometheus.scraper import Scraper
from tailwatch_collector.upkeep import Upkeep
from tailwatch_collector.writer import Writer
from tailwatch_store.folder import Folder
from tailwatch_store.hot import HotStore

DRAIN_S = 2  # How long exports in flight may take once the collector is told to stop.
# Longer than the 90 s for which Go's HTTP client keeps an idle connection, so it closes first.
KEEP_ALIVE_S = 120


def run(config: Config, http_socket: socket.socket) -> None:
    """Serve until SIGTERM, then seal what is hot. The caller holds the data folder's lock."""
    with ExitStack() as parts:
        folder = Folder(config.data)
        hot = parts.enter_context(closing(HotStore(folder)))
        upkeep = parts.enter_context(closing(Upkeep(hot, folder)))
        writer = parts.enter_context(closing(Writer(hot, config.collector, upkeep.note_commit)))

        def submit(body: bytes) -> object:
            return writer.submit(parse_export(METRICS, body))

        if config.collector.sample_host:
            parts.enter_context(closing(Sampler(submit)))
        parts.enter_context(closing(Scraper(config, submit)))
        uvloop.run(_serve(config, http_socket, writer))


async def _serve(config: Config, http_socket: socket.socket, writer: Writer) -> None:
    gate = Gate(config.host, config.token, str(config.public_url or "") or None)
    http = uvicorn.Server(
        uvicorn.Config(
            HttpReceiver(writer, gate, config.collector),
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
    )
    # uvicorn raises the signal again once it has stopped, which must not end the process.
    signal.signal(signal.SIGTERM, lambda *_: setattr(http, "should_exit", True))
    grpc = await start_grpc(writer, gate, config)  # First, so that /readyz speaks for both.
    try:
        await http.serve([http_socket])
    finally:
        await grpc.stop(DRAIN_S)
