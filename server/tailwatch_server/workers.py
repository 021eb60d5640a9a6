"""Child processes that the front talks to, and replaces when they die.

Messages are MessagePack, each behind its length, over a socket pair that the event loop watches.
"""

import asyncio
import logging
import os
import select
import socket
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing.process import BaseProcess
from typing import Any, cast

import msgspec

from tailwatch.children import kill_with_descendants, start_child

LENGTH = struct.Struct("<Q")
# A child that keeps dying before it is marked healthy is started again ever more slowly.
FIRST_PAUSE_S = 0.1
LONGEST_PAUSE_S = 10

log = logging.getLogger("tailwatch")


def frame(message: object) -> bytes:
    body = msgspec.msgpack.encode(message)
    return LENGTH.pack(len(body)) + body


def receive(channel: socket.socket, kind: Any) -> Iterator[Any]:
    """The child's side: each message from the front, until the front hangs up."""
    decoder = msgspec.msgpack.Decoder(kind)
    with channel.makefile("rb", 1 << 16) as stream, suppress(ConnectionError):
        while len(head := stream.read(LENGTH.size)) == LENGTH.size:
            (length,) = LENGTH.unpack(head)
            if len(body := stream.read(length)) == length:
                yield decoder.decode(body)


def keep_from_descendants(channel: socket.socket) -> None:
    """The child's side: a copy in a process that it starts would hide its death from the front."""

    def close() -> None:
        if channel.fileno() >= 0:
            os.close(channel.detach())  # `close` would wait for the reader in `receive`.

    channel.set_inheritable(False)
    os.register_at_fork(after_in_child=close)


class Worker(asyncio.Protocol):
    """The front's side of a child that runs `target(channel, *args)`."""

    def __init__(self, name: str, target: Callable[..., None], *args: Any) -> None:
        self.name = name
        self.pid: int | None = None
        self.started_s = 0.0
        self._stopped = False
        self._command = target, args
        self._transport: asyncio.Transport | None = None
        self._socket: socket.socket | None = None
        self._buffer = bytearray()
        self._lost = asyncio.Event()
        self._pause_s = FIRST_PAUSE_S

    def on_message(self, body: bytearray) -> None:
        """The child has sent a message."""

    def on_lost(self) -> None:
        """The child has died."""

    def send(self, message: object) -> None:
        if self._transport and not self._transport.is_closing():
            self._transport.write(frame(message))

    def poll(self) -> None:
        """Take what the child has sent, without waiting for the loop's next turn."""
        if self._socket and self._transport and not self._transport.is_closing():
            try:
                data = self._socket.recv(1 << 16)
            except OSError:  # Nothing yet, or an end that the loop will see too.
                return
            self.data_received(data)

    def give_way(self, for_s: float) -> None:
        """Sleep until the child has sent something, so that it gets a core that we share."""
        if self._socket and self._transport and not self._transport.is_closing():
            waiting = select.poll()
            waiting.register(self._socket, select.POLLIN)
            waiting.poll(1000 * for_s)

    def unsent_bytes(self) -> int:
        return self._transport.get_write_buffer_size() if self._transport else 0

    def restart(self) -> None:
        """Kill the child. Nothing more is heard from it."""
        if self._transport:
            self._transport.abort()

    def stop(self) -> None:
        """The same, with no successor and no `on_lost`."""
        self._stopped = True
        self.restart()

    async def keep_running(self, grace_s: float = 0) -> None:
        """Run the child until stopped or cancelled. It then has `grace_s` to end by itself."""
        while not self._stopped:
            try:
                ending = f"ended with code {await self._run_child(grace_s)}"
            except OSError as error:  # Out of memory, processes or files, which may pass.
                ending = f"cannot start: {error}"
            if self._stopped:
                return
            log.warning("%s %s; starting another.", self.name, ending)
            await asyncio.sleep(self._pause_s)
            self._pause_s = min(2 * self._pause_s, LONGEST_PAUSE_S)

    async def _run_child(self, grace_s: float) -> int | None:
        target, args = self._command
        self._lost.clear()
        self.started_s = time.monotonic()
        ours, theirs = socket.socketpair()
        with theirs:
            child = start_child(self.name, target, theirs, *args)
        self.pid, self._socket = child.pid, ours
        try:
            await asyncio.get_running_loop().create_unix_connection(lambda: self, sock=ours)
            if not self._stopped:
                await self._lost.wait()
        finally:
            self.pid = None
            if self._transport:
                self._transport.close()
            await asyncio.to_thread(_end, child, grace_s)
        return child.exitcode

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._buffer.clear()

    def connection_lost(self, exc: Exception | None) -> None:
        self._transport = None
        self._lost.set()
        if not self._stopped:
            self.on_lost()

    def data_received(self, data: bytes) -> None:
        buffer = self._buffer
        buffer += data
        while len(buffer) >= LENGTH.size:
            end = LENGTH.size + LENGTH.unpack_from(buffer)[0]
            if len(buffer) < end:
                return
            body = buffer[LENGTH.size : end]
            del buffer[:end]
            self.on_message(body)

    def mark_healthy(self) -> None:
        self._pause_s = FIRST_PAUSE_S


def _end(child: BaseProcess, grace_s: float) -> None:
    child.join(grace_s)
    kill_with_descendants(child)
