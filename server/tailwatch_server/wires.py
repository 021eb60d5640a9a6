"""Plain TCP connections on Linux, read many at a time and with the time at which their data came.

The event loop's own transports tell neither how long a request lay unread, which is part of its
deadline, nor when a turn of reading begins. And a run of system calls followed by a run of Python
costs far less than the two in alternation.
"""

import asyncio
import logging
import select
import socket
import struct
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from tailwatch.conventions import NS_PER_MS, NS_PER_S

READ_BYTES = 64 << 10
READS_IN_A_ROW = 16  # Of one connection, so that an upload neither crawls nor holds up the others.
SOCKETS_AT_ONCE = 32
MAX_SOCKETS_A_TURN = 1024
MAX_UNSENT_BYTES = 64 << 10  # Past this the client lags, until it has taken everything.

_SO_TIMESTAMPNS = 35
_TIMESPEC = struct.Struct("ll")
_STAMP_BYTES = socket.CMSG_SPACE(_TIMESPEC.size)

log = logging.getLogger("tailwatch")


class Receiver(Protocol):
    def received(self, data: bytes, came_ns: int, read_ns: int) -> None: ...
    def pause_writing(self) -> None: ...
    def resume_writing(self) -> None: ...
    def connection_lost(self, exc: Exception | None) -> None: ...


class Wires:
    """`catch_up` is called before each few sockets are read, for work that should not wait."""

    def __init__(self, listener: socket.socket, catch_up: Callable[[], None]) -> None:
        with suppress(OSError):  # A sandbox may lack it. Data then counts as come when it is read.
            listener.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
        self.loop = asyncio.get_running_loop()
        self.epoll = select.epoll()
        self.watched: dict[int, Wire] = {}
        self._catch_up = catch_up
        self._steady_since_ns = time.monotonic_ns()
        self._wall_ns = time.time_ns() - self._steady_since_ns
        self.loop.add_reader(self.epoll.fileno(), self._read)

    def _read(self) -> None:
        self._catch_up()
        watched = self.watched
        ready = [watched[number] for number, _ in self.epoll.poll(0, MAX_SOCKETS_A_TURN)]
        for start in range(0, len(ready), SOCKETS_AT_ONCE):
            if start:
                self._catch_up()
            wires = ready[start : start + SOCKETS_AT_ONCE]
            for _ in range(READS_IN_A_ROW):
                if not (wires := self._read_once(wires)):
                    break

    def _read_once(self, wires: list["Wire"]) -> list["Wire"]:
        """Returns those that may have more."""
        reads, more = [], []
        for wire in wires:
            if wire.reading:
                try:
                    reads.append((wire, wire.socket.recvmsg(READ_BYTES, _STAMP_BYTES)))
                except BlockingIOError:
                    pass
                except OSError:
                    wire.abort()
        # Stamps are on the wall clock, so none tells of a time before that was last set.
        wall_ns = time.time_ns() - (read_ns := time.monotonic_ns())
        if abs(wall_ns - self._wall_ns) >= NS_PER_MS:
            self._steady_since_ns = read_ns
        self._wall_ns, since_ns = wall_ns, self._steady_since_ns
        for wire, (data, notes, _, _) in reads:
            if not data:
                wire.close()
                continue
            came_ns = read_ns
            if notes:
                seconds, nanoseconds = _TIMESPEC.unpack(notes[0][2])
                came_ns = seconds * NS_PER_S + nanoseconds - wall_ns
                if came_ns < since_ns:
                    came_ns = since_ns
            try:
                wire.receiver.received(data, came_ns if came_ns < read_ns else read_ns, read_ns)
            except Exception:
                log.exception("A request could not be handled.")
                wire.abort()
            if len(data) == READ_BYTES:
                more.append(wire)
        return more


class Wire:
    """What HTTP needs of an `asyncio.Transport`, with the same meanings."""

    __slots__ = (
        "_closing",
        "_ending",
        "_lags",
        "_unsent",
        "_wires",
        "reading",
        "receiver",
        "socket",
    )

    def __init__(self, wires: Wires, connected: socket.socket, receiver: Receiver) -> None:
        self.socket, self.receiver, self._wires = connected, receiver, wires
        self.reading = self._closing = self._ending = self._lags = False
        self._unsent = bytearray()
        connected.setblocking(False)
        self.resume_reading()

    def is_closing(self) -> bool:
        return self._closing

    def pause_reading(self) -> None:
        if self.reading:
            self.reading = False
            self._wires.epoll.unregister(self.socket)
            del self._wires.watched[self.socket.fileno()]

    def resume_reading(self) -> None:
        if not (self.reading or self._closing):
            self._wires.epoll.register(self.socket, select.EPOLLIN)
            self._wires.watched[self.socket.fileno()] = self
            self.reading = True

    def write(self, data: bytes) -> None:
        if self._closing or self._ending:
            return
        sent = 0
        if not self._unsent:
            try:
                if (sent := self.socket.send(data)) == len(data):
                    return
            except BlockingIOError:
                pass
            except OSError:
                self.abort()
                return
            self._wires.loop.add_writer(self.socket.fileno(), self._write_more)
        self._unsent += memoryview(data)[sent:]
        if len(self._unsent) > MAX_UNSENT_BYTES and not self._lags:
            self._lags = True
            self.receiver.pause_writing()

    def can_write_eof(self) -> bool:
        return True

    def write_eof(self) -> None:
        self._ending = True
        if not self._unsent:
            with suppress(OSError):
                self.socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        """Once all that was written has been sent."""
        self.pause_reading()
        self._closing = True
        if not self._unsent:
            self.abort()

    def abort(self) -> None:
        if self.socket.fileno() < 0:
            return
        self.pause_reading()
        self._closing = True
        if self._unsent:
            self._wires.loop.remove_writer(self.socket.fileno())
            self._unsent.clear()
        self.socket.close()
        self._wires.loop.call_soon(self.receiver.connection_lost, None)

    def _write_more(self) -> None:
        try:
            del self._unsent[: self.socket.send(self._unsent)]
        except BlockingIOError:
            return
        except OSError:
            self.abort()
            return
        if self._unsent:
            return
        self._wires.loop.remove_writer(self.socket.fileno())
        if self._closing:
            self.abort()
            return
        if self._ending:
            self.write_eof()
        if self._lags:
            self._lags = False
            self.receiver.resume_writing()
