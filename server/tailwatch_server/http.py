"""HTTP/1.1 on callbacks, with httptools as the parser.

ASGI costs a task and several dicts for each request, which is more than a small model does. This
front reads whole requests, hands each to one function, and writes the replies in order.
"""

import asyncio
import socket
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import cast

import httptools

from tailwatch.conventions import NS_PER_S
from tailwatch_server.cores import take_turns_on_one_core
from tailwatch_server.exchange import Exchange as Exchange
from tailwatch_server.protocol import error_body, error_reply
from tailwatch_server.sockets import accept, unread_ns

MAX_HEAD_BYTES = 64 << 10
MAX_CONNECTIONS = 10_000
MAX_PIPELINED = 64
# For an idle connection, for a request to arrive whole, and for a client to take its replies.
PATIENCE_S = 75
# Clients repeat a request's head to the byte, so the parser's reading of it is remembered.
MAX_KNOWN_HEADS = 2048
MAX_KNOWN_HEAD_BYTES = 2048
UNREPEATABLE = frozenset((b"transfer-encoding", b"expect", b"traceparent"))
# Sockets are read in the order in which their data came. So after one that has not waited, the
# kernel is not asked about the next few.
PUNCTUAL_FOR_NS = 500_000
LAST_WORDS_S = 0.5
STOPPING = error_reply(503, "The server is stopping. Send the request again.")


class Refused(Exception):
    """Raised in a parser callback with a status and a message, to stop reading a request."""


class Front:
    def __init__(self, handle: Callable[[Exchange], None], max_body_bytes: int) -> None:
        self.handle = handle
        self.max_body_bytes = max_body_bytes
        self.connections: set[Connection] = set()
        # For a head's bytes: those of the whole request, and its headers, method and target.
        self.known_heads: dict[bytes, tuple[int, dict[bytes, bytes], bytes, bytes]] = {}
        self.punctual_until_ns = 0

    async def serve(self, listener: socket.socket) -> None:
        """Accept connections until cancelled. Those that are open go on being served."""
        take_turns_on_one_core()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(accept(listener, partial(Connection, self)))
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
    transport: asyncio.Transport

    def __init__(self, front: Front, sock: socket.socket, peer: str = "") -> None:
        self.peer = peer
        self.pending: deque[Exchange] = deque()
        self.active_ns = self._began_ns = self._read_ns = time.monotonic_ns()
        self._socket = sock
        self.front = front
        self._parser = httptools.HttpRequestParser(self)
        self._incoming = self._nothing = Exchange(self, 0, 0, {})
        self._between_requests = True
        # False while its data may be older than that of other sockets: at first, and after a pause.
        self._in_turn = False
        self._chunks: list[bytes] = []
        self._head_bytes = self._body_bytes = self._unparsed_bytes = 0
        self._last_request_read = self._client_lags = self._paused = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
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
        if self._last_request_read:
            return
        front, now_ns = self.front, time.monotonic_ns()
        began_ns = now_ns
        if now_ns > front.punctual_until_ns or not self._in_turn:
            began_ns -= unread_ns(self._socket)
            if self._in_turn and began_ns == now_ns:
                front.punctual_until_ns = now_ns + PUNCTUAL_FOR_NS
            self._in_turn = True
        head_bytes = 0
        if self._between_requests and not self.pending:
            head_bytes = data.find(b"\r\n\r\n", 0, MAX_KNOWN_HEAD_BYTES) + 4
            known = front.known_heads.get(data[:head_bytes])
            if known and known[0] == len(data):
                _, headers, method, target = known
                body = data[head_bytes:]
                exchange = Exchange(self, began_ns, now_ns, headers, method, target, body, True)
                self.active_ns = now_ns
                self.pending.append(exchange)
                front.handle(exchange)
                return
        self._began_ns, self._read_ns = began_ns, now_ns
        self._parse(data)
        if head_bytes >= 4:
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
            known[data[:head_bytes]] = len(data), last.headers, last.method, last.target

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
        self._incoming = Exchange(self, self._began_ns, self._read_ns, {})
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
        exchange.received_ns = self._read_ns
        exchange.body = b"".join(self._chunks)
        self._chunks.clear()
        self._unparsed_bytes = 0
        self._between_requests = True
        self._last_request_read = not exchange.keep_alive
        self.pending.append(exchange)
        if len(self.pending) >= MAX_PIPELINED:
            self._throttle()
        self.front.handle(exchange)

    def send(self, answered: Exchange, response: bytes) -> None:
        """Write the responses that are ready and have none unwritten before them."""
        answered.response, pending = response, self.pending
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
                self.transport.write_eof()
        if self._paused:
            self._throttle()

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
            self.pending.append(refusal := Exchange(self, self._began_ns, self._read_ns, {}))
            refusal.reply(status, error_body(message))

    def _throttle(self) -> None:
        pause = self._client_lags or len(self.pending) >= MAX_PIPELINED
        if pause != self._paused and not self.transport.is_closing():
            self._paused, self._in_turn = pause, False
            (self.transport.pause_reading if pause else self.transport.resume_reading)()
