"""A replica process, and what it says to the front."""

import gc
import socket
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from tailwatch.errors import UserError
from tailwatch_server.protocol import Job, Signature
from tailwatch_server.workers import frame, receive


class Ready(Struct, tag=True):
    signature: Signature


class Broken(Struct, tag=True):
    message: str


class Done(Struct, tag=True):
    """A status and a body for each job. Times are on the monotonic clock, which processes share."""

    replies: list[tuple[int, bytes]]
    started_ns: int
    decoded_ns: int
    computed_ns: int


def run_replica(channel: socket.socket, name: str, file: Path, threads: int) -> None:
    # Imported here because the front imports this module, and has no use for ONNX Runtime.
    from tailwatch_server.batches import run_batch
    from tailwatch_server.runtime import OnnxModel

    with suppress(ConnectionError):
        try:
            model = OnnxModel(file, threads)
        except UserError as error:
            channel.sendall(frame(Broken(str(error))))
            return
        gc.freeze()
        channel.sendall(frame(Ready(model.signature)))
        for jobs in receive(channel, list[Job]):
            channel.sendall(frame(run_batch(name, model, jobs)))
