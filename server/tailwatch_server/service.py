"""Puts the model server together, runs it, and stops it in order."""

import asyncio
import gc
import logging
import resource
import secrets
import signal
import socket
import ssl
from contextlib import suppress
from pathlib import Path

import uvloop
from pydantic import SecretStr

from tailwatch.access import Gate
from tailwatch.config import Config, Role, Serve, Token
from tailwatch.config.security import Tls
from tailwatch.errors import UserError
from tailwatch.network import address, local_url
from tailwatch.tls import certified_names
from tailwatch_server.catalog import Entry, catalog
from tailwatch_server.deployment import Deployment
from tailwatch_server.grpc_front import start_grpc
from tailwatch_server.http import MAX_CONNECTIONS, Front
from tailwatch_server.models import Models
from tailwatch_server.registration import keep_registered
from tailwatch_server.routes import Routes
from tailwatch_server.saved import state_folder
from tailwatch_server.telemetry.hub import Telemetry

DRAIN_S = 5
CHECK_LOADING_EVERY_S = 1
# Requests leave no cycles, so Python's usual collection after 700 new objects only costs time.
GC_AFTER_OBJECTS = 20_000

log = logging.getLogger("tailwatch")


def run(config: Config, model: Path | None, listener: socket.socket) -> None:
    """Serve what is at `model`, and each `[[serve.model]]`, until SIGTERM or SIGINT."""
    entries = catalog(config.serve, model)
    if config.serve.require_token and not config.token:
        raise UserError("serve.require_token is set, but there is no token. Add a [[token]].")
    _allow_connections()
    uvloop.run(_serve(config, entries, listener))


async def _serve(config: Config, entries: list[Entry], listener: socket.socket) -> None:
    serve, port = config.serve, listener.getsockname()[1]
    loop = asyncio.get_running_loop()
    stop = loop.create_future()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.cancel)

    tls = _tls_context(config.tls) if config.tls else None
    grant = _grant() if serve.register_with and config.token else None
    tokens = (*config.token, grant) if grant else config.token
    gate = Gate(serve.host, tokens, str(serve.public_url or ""))
    telemetry = Telemetry(socket.gethostname(), port, serve)
    deployments = [Deployment(e, serve, state_folder(serve, port), telemetry) for e in entries]
    models = Models(deployments, gate, serve)
    grpc = await start_grpc(models, serve, port, config.tls)
    front = Front(Routes(models, gate, telemetry).route, serve.max_body_bytes)

    base = local_url(serve.host, port, tls=bool(tls))

    async def operate() -> None:
        await asyncio.gather(*(model.start() for model in deployments))
        _announce(base, serve, grpc[1] if grpc else None, deployments)
        # A full collection over everything that is imported would be a latency spike of our own.
        gc.freeze()
        gc.set_threshold(GC_AFTER_OBJECTS)
        if serve.register_with:
            await keep_registered(serve, port, list(models.by_name), grant, bool(tls))
        await asyncio.Event().wait()

    accepting = asyncio.create_task(front.serve(listener, models.catch_up, tls))
    tasks = [accepting, asyncio.create_task(operate()), asyncio.create_task(telemetry.run())]
    tasks.append(asyncio.create_task(_limit_loading(deployments, serve.load_timeout_s)))
    tasks += [asyncio.create_task(model.features.run()) for model in deployments if model.features]
    try:
        await asyncio.wait([stop, *tasks], return_when=asyncio.FIRST_COMPLETED)
    finally:
        accepting.cancel()
        await asyncio.gather(front.drain(DRAIN_S), *([grpc[0].stop(DRAIN_S)] if grpc else []))
        for task in tasks:
            task.cancel()
        await asyncio.gather(asyncio.wait(tasks), *(model.stop() for model in deployments))
    for task in tasks:
        if not task.cancelled():
            task.result()


async def _limit_loading(models: list[Deployment], timeout_s: float) -> None:
    while True:
        await asyncio.sleep(CHECK_LOADING_EVERY_S)
        for model in models:
            for driver in model.running:
                driver.limit_loading(timeout_s)


def _tls_context(tls: Tls) -> ssl.SSLContext:
    certified_names(tls)  # Says what is wrong with files that cannot be used.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tls.cert, tls.key)
    return context


def _grant() -> Token:
    return Token(name="tailwatch up", role=Role.OPERATOR, secret=SecretStr(secrets.token_urlsafe()))


def _allow_connections() -> None:
    """The usual soft limit of 1,024 files is reached just when a surge opens connections."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2 * MAX_CONNECTIONS if hard == resource.RLIM_INFINITY else hard
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(wanted, 1 << 16)), hard))


def _announce(base: str, serve: Serve, grpc_port: int | None, models: list[Deployment]) -> None:
    for model in models:
        url = f"{base}/v2/models/{model.name}/infer"
        log.info("Serving %s at %s", model.name, url)
        if any(d.signature and not d.signature.batchable for d in model.intake.drivers.values()):
            log.info("Requests run one at a time: its first dimension is not a free batch.")
    if grpc_port:
        log.info("gRPC is at %s", address(serve.host, grpc_port))
