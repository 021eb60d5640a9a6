"""HTTP/1.1 on callbacks, with httptools as the parser.

ASGI costs a task and several dicts for each request, which is more than a small model does. This
front reads whole requests, hands each to one function, and writes the replies in order.
"""

import asyncio
import socket
import ssl
import sys
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import cast

import httptools

from tailwatch.conventions import NS_PER_S
from tailwatch_server.cores import take_turns_on_one_core
from tailwatch_server.exchange import Exchange as Exchange
from tailwatch_server.protocol import error_body, error_reply
from tailwatch_server.sockets import accept
from tailwatch_server.wires import SOCKETS_AT_ONCE, Wire, Wires

MAX_HEAD_BYTES = 64 << 10
MAX_CONNECTIONS = 10_000
MAX_PIPELINED = 64
# For an idle connection, for a request to arrive whole, and for a client to take its replies.
PATIENCE_S = 75
HANDSHAKE_S = 10
# Clients repeat a request's head to the byte, so the parser's reading of it is remembered.
MAX_KNOWN_HEADS = 2048
MAX_KNOWN_HEAD_BYTES = 2048
UNREPEATABLE = frozenset((b"transfer-encoding", b"expect", b"traceparent"))
LAST_WORDS_S = 0.5
POST = b"POST"
STOPPING = error_reply(503, "The server is stopping. Send the request again.")

Handler = Callable[[Exchange], None]


class Refused(Exception):
    """Raised in a parser callback with a status and a message, to stop reading a request."""


class Front:
    """`route` reads only a request's head, and its answer holds for all with the same head."""

    def __init__(self, route: Callable[[Exchange], Handler], max_body_bytes: int) -> None:
        self.route = route
        self.max_body_bytes = max_body_bytes
        self.connections: set[Connection] = set()
        self.catch_up: Callable[[], None] = lambda: None
        self.reads = 0
        # For a head's bytes: those of the whole request, its headers, target and handler.
        self.known_heads: dict[bytes, tuple[int, dict[bytes, bytes], bytes, Handler]] = {}

    async def serve(
        self, listener: socket.socket, catch_up: Callable[[], None], tls: ssl.SSLContext | None
    ) -> None:
        """Accept connections until cancelled. Those that are open go on being served."""
        take_turns_on_one_core()
        self.catch_up = catch_up
        wires = Wires(listener, catch_up) if sys.platform == "linux" and not tls else None
        connect = partial(
            asyncio.get_running_loop().connect_accepted_socket,
            ssl=tls,
            ssl_handshake_timeout=HANDSHAKE_S if tls else None,
        )

        async def hand_to_loop(sock: socket.socket, peer: str) -> None:
            with suppress(OSError):
                await connect(partial(Connection, self, peer), sock)

        def adopt(sock: socket.socket, peer: str) -> None:
            if wires:
                connection = Connection(self, peer)
                connection.connection_made(Wire(wires, sock, connection))
            else:
                tasks.create_task(hand_to_loop(sock, peer))

        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(accept(listener, adopt))
            while True:
                await asyncio.sleep(PATIENCE_S / 10)
                now_ns = time.monotonic_ns()
                for connection in list(self.connections):
                    if connection.pending:
                        connection.active_ns = now_ns
                    elif connection.active_ns < now_ns - PATIENCE_S * NS_PER_S:
                        connection.transport.abort()

    async def drain(self, within_s: float) -> None:
        """Let requests in progress end, refuse those that do not, and close every connection."""
        await self._close_when_answered(within_s)
        for exchange in [e for each in self.connections for e in each.pending if not e.response]:
            exchange.answer(STOPPING)
        await self._close_when_answered(LAST_WORDS_S)
        for connection in list(self.connections):
            connection.transport.abort()

    async def _close_when_answered(self, within_s: float) -> None:
        give_up = time.monotonic() + within_s
        while self.connections and time.monotonic() < give_up:
            for connection in list(self.connections):
                if connection.pending:
                    connection.pending[-1].keep_alive = False
                else:
                    connection.transport.close()
            await asyncio.sleep(0.01)


class Connection(asyncio.Protocol):
    transport: asyncio.Transport | Wire

    def __init__(self, front: Front, peer: str = "") -> None:
        self.peer = peer
        self.pending: deque[Exchange] = deque()
        self.active_ns = self._came_ns = self._read_ns = time.monotonic_ns()
        self.front = front
        self._parser = httptools.HttpRequestParser(self)
        self._incoming = self._nothing = Exchange(self, "", 0, 0, 0, {})
        self._between_requests = True
        self._chunks: list[bytes] = []
        self._head_bytes = self._body_bytes = self._unparsed_bytes = 0
        self._last_request_read = self._client_lags = self._paused = False

    def connection_made(self, transport: asyncio.BaseTransport | Wire) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._has_wire = type(transport) is Wire
        self.front.connections.add(self)
        if len(self.front.connections) > MAX_CONNECTIONS:
            self._refuse(503, f"The server already has {MAX_CONNECTIONS} connections.")
            self.transport.close()

    def connection_lost(self, exc: Exception | None) -> None:
        self.front.connections.discard(self)
        self._chunks.clear()
        abandoned, self.pending = self.pending, deque()
        for exchange in abandoned:
            if exchange.on_abandoned:
                exchange.on_abandoned()

    def data_received(self, data: bytes) -> None:
        self.front.reads += 1
        if not self.front.reads % SOCKETS_AT_ONCE:
            self.front.catch_up()
        now_ns = time.monotonic_ns()
        self.received(data, now_ns, now_ns)

    def received(self, data: bytes, came_ns: int, read_ns: int) -> None:
        if self._last_request_read:
            return
        head_bytes = 0
        if self._between_requests and not self.pending:
            head, _, body = data.partition(b"\r\n\r\n")
            if body and len(head) < MAX_KNOWN_HEAD_BYTES:
                known = self.front.known_heads.get(head)
                if known and known[0] == len(data):
                    _, headers, target, handle = known
                    exchange = Exchange(
                        self,
                        self.peer,
                        came_ns,
                        came_ns,
                        read_ns,
                        headers,
                        POST,
                        target,
                        body,
                        True,
                    )
                    self.active_ns = read_ns
                    self.pending.append(exchange)
                    handle(exchange)
                    return
                head_bytes = len(head) + 4
        self._came_ns, self._read_ns = came_ns, read_ns
        self._parse(data)
        if head_bytes:
            self._remember(data, head_bytes)
        if self._between_requests:
            self._incoming = self._nothing  # An idle connection must not hold its last body.

    def _remember(self, data: bytes, head_bytes: int) -> None:
        """Keep the head if `data` was one whole, plain request."""
        last, known = self._incoming, self.front.known_heads
        if (
            self._between_requests
            and not self._last_request_read
            and len(data) == head_bytes + len(last.body)
            and data.startswith(b"POST ")
            and UNREPEATABLE.isdisjoint(last.headers)
        ):
            if len(known) >= MAX_KNOWN_HEADS:
                known.clear()
            handle = self.front.route(last)
            known[data[: head_bytes - 4]] = len(data), last.headers, last.target, handle

    def _parse(self, data: bytes) -> None:
        self._unparsed_bytes += len(data)
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserCallbackError as error:
            if not isinstance(error.__context__, Refused):
                raise
            self._refuse(*error.__context__.args)
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserError as error:
            self._refuse(400, f"This is not valid HTTP/1.1: {error}.")
        # The parser gathers a header that never ends without calling back.
        if self._unparsed_bytes > len(data) + MAX_HEAD_BYTES:
            self._refuse(431, f"The headers are longer than {MAX_HEAD_BYTES} bytes.")

    def pause_writing(self) -> None:
        self._client_lags = True
        self._throttle()

    def resume_writing(self) -> None:
        self._client_lags = False
        self._throttle()

    def on_message_begin(self) -> None:
        self._incoming = self._begin()
        self._between_requests = False
        self.active_ns = self._read_ns
        self._head_bytes = self._body_bytes = 0

    def on_url(self, part: bytes) -> None:
        self._incoming.target += part
        self._head_bytes += len(part)

    def on_header(self, name: bytes, value: bytes) -> None:
        self._incoming.headers[name.lower()] = value
        self._head_bytes += len(name) + len(value)

    def on_headers_complete(self) -> None:
        if self._head_bytes > MAX_HEAD_BYTES:
            raise Refused(431, f"The headers are longer than {MAX_HEAD_BYTES} bytes.")
        headers = self._incoming.headers
        self._check_size(int(headers.get(b"content-length", 0)))
        if b"expect" in headers and not self.pending and not self._parser.should_upgrade():
            self.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def on_body(self, chunk: bytes) -> None:
        self._unparsed_bytes = 0
        self._body_bytes += len(chunk)
        self._check_size(self._body_bytes)
        self._chunks.append(chunk)

    def on_message_complete(self) -> None:
        if self._parser.should_upgrade():
            return  # The parser has skipped the body, and raises next.
        exchange = self._incoming
        exchange.method = self._parser.get_method()
        exchange.keep_alive = self._parser.should_keep_alive()
        exchange.received_ns, exchange.read_ns = self._came_ns, self._read_ns
        exchange.body = b"".join(self._chunks)
        self._chunks.clear()
        self._unparsed_bytes = 0
        self._between_requests = True
        self._last_request_read = not exchange.keep_alive
        self.pending.append(exchange)
        if len(self.pending) >= MAX_PIPELINED:
            self._throttle()
        self.front.route(exchange)(exchange)

    def send(self, answered: Exchange, response: bytes) -> None:
        """Write the responses that are ready and have none unwritten before them."""
        pending = self.pending
        if len(pending) == 1 and answered.keep_alive and self._has_wire and pending[0] is answered:
            pending.clear()
            self.transport.write(response)
            return
        answered.response = response
        while pending and (ready := pending[0].response):
            exchange = pending.popleft()
            exchange.response = None
            if self.transport.is_closing():
                continue
            self.transport.write(ready)
            if not exchange.keep_alive:
                # A full close with a refused body still unread would reset the connection, and
                # the client would never see why it was refused.
                self._last_request_read = True
                transport = self.transport
                (transport.write_eof if transport.can_write_eof() else transport.close)()
        if self._paused:
            self._throttle()

    def _begin(self) -> Exchange:
        return Exchange(self, self.peer, self._came_ns, self._came_ns, self._read_ns, {})

    def _decline_upgrade(self, rest: bytes) -> None:
        """Java's client offers HTTP/2 by default, and the parser stops at such an offer."""
        offer = self._incoming
        if offer.headers.pop(b"upgrade", None) is None:
            self._refuse(405, "This server is not a proxy.")
            return
        head = b"%b %b HTTP/1.1\r\n" % (self._parser.get_method(), offer.target)
        head += b"".join(b"%b: %b\r\n" % header for header in offer.headers.items())
        self._parser = httptools.HttpRequestParser(self)
        self._unparsed_bytes = 0
        self._parse(head + b"\r\n" + rest)

    def _check_size(self, body_bytes: int) -> None:
        if body_bytes > (limit := self.front.max_body_bytes):
            raise Refused(413, f"The body is over {limit} bytes. Raise serve.max_body_bytes.")

    def _refuse(self, status: int, message: str) -> None:
        if not self._last_request_read:
            self._last_request_read = True
            self._chunks.clear()
            self.pending.append(refusal := self._begin())
            refusal.reply(status, error_body(message))

    def _throttle(self) -> None:
        pause = self._client_lags or len(self.pending) >= MAX_PIPELINED
        if pause != self._paused and not self.transport.is_closing():
            self._paused = pause
            (self.transport.pause_reading if pause else self.transport.resume_reading)()
