"""HTTP/1.1 on callbacks, with httptools as the parser.

ASGI costs a task and several dicts for each request, which is more than a small model does. This
front reads whole requests, hands each to one function, and writes the replies in order.
"""

import asyncio
import socket
import time
from collections import deque
from collections.abc import Callable
from http import HTTPStatus
from typing import cast
from urllib.parse import quote

import httptools
import msgspec

from tailwatch.conventions import NS_PER_S
from tailwatch_server.checking import Checker
from tailwatch_server.protocol import Checked, Marks, Reply, error_body
from tailwatch_server.rest import JSON_LENGTH, check_body, inflate

MAX_HEAD_BYTES = 64 << 10
MAX_CONNECTIONS = 10_000
MAX_PIPELINED = 64
# For an idle connection, for a request to arrive whole, and for a client to take its replies.
PATIENCE_S = 75

JSON = b"content-type: application/json\r\n"
BINARY = b"content-type: application/octet-stream\r\n" + JSON_LENGTH + b": %d\r\n"
STATUS_LINES = {s.value: f"HTTP/1.1 {s.value} {s.phrase}\r\n".encode() for s in HTTPStatus}


class Exchange:
    """A request and its response. For inference it is a `Call`; other routes use `reply`."""

    __slots__ = (
        "began_ns",
        "body",
        "connection",
        "headers",
        "id",
        "keep_alive",
        "method",
        "on_abandoned",
        "received_ns",
        "response",
        "target",
    )

    def __init__(self, connection: "Connection", began_ns: int) -> None:
        self.connection = connection
        self.began_ns = self.received_ns = began_ns
        self.method = self.target = self.body = b""
        self.headers: dict[bytes, bytes] = {}
        self.id: str | None = None
        self.keep_alive = False
        self.response: bytes | None = None
        self.on_abandoned: Callable[[], None] | None = None

    def check(self, checker: Checker) -> Checked:
        body, headers = self.body, self.headers
        if encoding := headers.get(b"content-encoding"):
            body = inflate(body, encoding, self.connection.front.max_body_bytes)
        checked, self.id = check_body(checker, body, headers.get(JSON_LENGTH))
        return checked

    def answer(self, reply: Reply, marks: Marks | None = None) -> None:
        status, body, headers = reply.status, reply.body, JSON
        if status == 200:
            if self.id is not None or marks:
                extras = {"id": self.id, "parameters": marks or None}
                opening = msgspec.json.encode({k: v for k, v in extras.items() if v is not None})
                body = b"%b,%b" % (opening[:-1], body[1:])
            if reply.json_bytes:
                headers = BINARY % (reply.json_bytes + len(body) - len(reply.body))
        elif status in (429, 503):
            headers += b"retry-after: 1\r\n"
        if marks:
            for name, value in marks.items():
                text = str(value).lower() if isinstance(value, bool) else quote(value)
                headers += f"tailwatch-{name.replace('_', '-')}: {text}\r\n".encode()
        self.reply(status, body, headers)

    def reply(self, status: int, body: bytes, headers: bytes = JSON) -> None:
        self.on_abandoned = None
        self.response = b"%b%bconnection: %b\r\ncontent-length: %d\r\n\r\n%b" % (
            STATUS_LINES[status],
            headers,
            b"keep-alive" if self.keep_alive else b"close",
            len(body),
            b"" if self.method == b"HEAD" else body,
        )
        self.connection.flush()


class Refused(Exception):
    """Raised in a parser callback with a status and a message, to stop reading a request."""


class Front:
    def __init__(self, handle: Callable[[Exchange], None], max_body_bytes: int) -> None:
        self.handle = handle
        self.max_body_bytes = max_body_bytes
        self.connections: set[Connection] = set()

    async def serve(self, listener: socket.socket) -> None:
        """Accept connections until cancelled. Those that are open go on being served."""
        loop = asyncio.get_running_loop()
        server = await loop.create_server(lambda: Connection(self), sock=listener, backlog=2048)
        try:
            while True:
                await asyncio.sleep(PATIENCE_S / 10)
                stale_ns = time.monotonic_ns() - PATIENCE_S * NS_PER_S
                for connection in list(self.connections):
                    if not connection.pending and connection.active_ns < stale_ns:
                        connection.transport.abort()
        finally:
            server.close()

    async def drain(self, within_s: float) -> None:
        """Let requests in progress end, then close every connection."""
        give_up = time.monotonic() + within_s
        while self.connections and time.monotonic() < give_up:
            for connection in list(self.connections):
                if connection.pending:
                    connection.pending[-1].keep_alive = False
                else:
                    connection.transport.close()
            await asyncio.sleep(0.01)
        for connection in list(self.connections):
            connection.transport.abort()


class Connection(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self, front: Front) -> None:
        self.pending: deque[Exchange] = deque()
        self.active_ns = self._read_ns = time.monotonic_ns()
        self.front = front
        self._parser = httptools.HttpRequestParser(self)
        self._incoming = Exchange(self, self._read_ns)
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
        abandoned, self.pending = self.pending, deque()
        for exchange in abandoned:
            if exchange.on_abandoned:
                exchange.on_abandoned()

    def data_received(self, data: bytes) -> None:
        if self._last_request_read:
            return
        self._read_ns = time.monotonic_ns()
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
        self._incoming = Exchange(self, self._read_ns)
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
        self._last_request_read = not exchange.keep_alive
        self.pending.append(exchange)
        if len(self.pending) >= MAX_PIPELINED:
            self._throttle()
        self.front.handle(exchange)

    def flush(self) -> None:
        """Write the responses that are ready and have none unwritten before them."""
        while self.pending and (response := self.pending[0].response):
            exchange = self.pending.popleft()
            if self.transport.is_closing():
                continue
            self.transport.write(response)
            self.active_ns = time.monotonic_ns()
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
        self.data_received(head + b"\r\n" + rest)

    def _check_size(self, body_bytes: int) -> None:
        if body_bytes > (limit := self.front.max_body_bytes):
            raise Refused(413, f"The body is over {limit} bytes. Raise serve.max_body_bytes.")

    def _refuse(self, status: int, message: str) -> None:
        if not self._last_request_read:
            self._last_request_read = True
            self._chunks.clear()
            self.pending.append(refusal := Exchange(self, self._read_ns))
            refusal.reply(status, error_body(message))

    def _throttle(self) -> None:
        pause = self._client_lags or len(self.pending) >= MAX_PIPELINED
        if pause != self._paused and not self.transport.is_closing():
            self._paused = pause
            (self.transport.pause_reading if pause else self.transport.resume_reading)()
