"""Puts the model server together, runs it, and stops it in order."""

import asyncio
import gc
import logging
import signal
import socket
from pathlib import Path

import uvloop

from tailwatch.access import Gate
from tailwatch.config import Config
from tailwatch.errors import UserError
from tailwatch.network import is_loopback, local_url
from tailwatch_server.driver import Driver
from tailwatch_server.http import Front
from tailwatch_server.routes import Routes
from tailwatch_server.telemetry.records import Identity
from tailwatch_server.telemetry.reporter import report

DRAIN_S = 5

log = logging.getLogger("tailwatch")


def run(config: Config, model: Path, listener: socket.socket) -> None:
    """Serve an ONNX file, or a folder's `model.onnx`, until SIGTERM or SIGINT."""
    file = model / "model.onnx" if model.is_dir() else model
    if not file.is_file():
        raise UserError(f"There is no file {file}. Name an ONNX file, or a folder with model.onnx.")
    name = config.serve.name or (model.resolve().name if model.is_dir() else model.stem)
    if "/" in name or not name.isprintable():
        raise UserError(f"The name {name!r} cannot be part of a URL. Choose another with --name.")
    identity = Identity(name, socket.gethostname(), listener.getsockname()[1])
    uvloop.run(_serve(config, identity, file.resolve(), listener))


async def _serve(config: Config, identity: Identity, file: Path, listener: socket.socket) -> None:
    settings = config.serve
    loop = asyncio.get_running_loop()
    stop = loop.create_future()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.cancel)

    driver = Driver(identity, file, settings)
    gate = Gate(settings.host, config.token)
    front = Front(Routes(driver, gate).handle, settings.max_body_bytes)
    accepting = asyncio.create_task(front.serve(listener))
    workers = [asyncio.create_task(replica.keep_running()) for replica in driver.replicas]
    if settings.otlp:
        workers.append(asyncio.create_task(report(driver, settings)))
    # A full collection over everything that is imported would be a latency spike of our own.
    gc.freeze()

    ends = [stop, accepting, *workers]
    try:
        await asyncio.wait([driver.loaded, *ends], return_when=asyncio.FIRST_COMPLETED)
        if driver.loaded.done():
            driver.loaded.result()
            _announce(config, driver)
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
    finally:
        driver.loaded.cancel()
        accepting.cancel()
        await front.drain(DRAIN_S)
        for task in workers:
            task.cancel()
        await asyncio.wait([accepting, *workers])
    for task in (accepting, *workers):
        if not task.cancelled():
            task.result()


def _announce(config: Config, driver: Driver) -> None:
    name, url = driver.identity.model, local_url(config.serve.host, driver.identity.port)
    log.info("Serving %s at %s/v2/models/%s/infer", name, url, name)
    if driver.signature and not driver.signature.batchable:
        log.info("Requests run one at a time: this model's first dimension is not a free batch.")
    if not is_loopback(config.serve.host) and not config.token:
        log.warning("The control API is closed on this address until a [[token]] is configured.")
