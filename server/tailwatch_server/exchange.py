"""One HTTP request and its response."""

from collections.abc import Callable
from http import HTTPStatus
from typing import TYPE_CHECKING
from urllib.parse import quote

import msgspec
from msgspec import Struct

from tailwatch_server.checking import Checker
from tailwatch_server.protocol import Checked, Marks, Reply
from tailwatch_server.rest import JSON_LENGTH, check_body, inflate

if TYPE_CHECKING:
    from tailwatch_server.http import Connection

JSON = b"content-type: application/json\r\n"
BINARY = b"content-type: application/octet-stream\r\n" + JSON_LENGTH + b": %d\r\n"
RETRY = JSON + b"retry-after: 1\r\n"
STATUS_LINES = {status: b"HTTP/1.1 %d \r\n" % status for status in range(100, 600)} | {
    each.value: f"HTTP/1.1 {each.value} {each.phrase}\r\n".encode() for each in HTTPStatus
}
# A whole response to a POST on a connection that stays open, but for its length and its JSON.
_PLAIN = {
    status: line
    + (RETRY if status in (429, 503) else JSON)
    + b"connection: keep-alive\r\ncontent-length: %d\r\n\r\n%b"
    for status, line in STATUS_LINES.items()
}


class Exchange(Struct, eq=False):
    """For inference it is a `Call`. Other routes use `reply`."""

    connection: "Connection"
    peer: str
    began_ns: int
    received_ns: int
    read_ns: int
    headers: dict[bytes, bytes]
    method: bytes = b""
    target: bytes = b""
    body: bytes = b""
    keep_alive: bool = False
    id: str | None = None
    response: bytes | None = None
    on_abandoned: Callable[[], None] | None = None

    def check(self, checker: Checker) -> Checked:
        if b"content-encoding" in self.headers:
            # The job holds on to the inflated body, so that is the size that a queue must count.
            headers, limit = dict(self.headers), self.connection.front.max_body_bytes
            self.body = inflate(self.body, headers.pop(b"content-encoding"), limit)
            self.headers = headers
        checked, self.id = check_body(checker, self.body, self.headers.get(JSON_LENGTH))
        return checked

    def answer(self, reply: Reply, marks: Marks | None = None) -> None:
        status, body = reply.status, reply.body
        if self.id is None and self.keep_alive and not marks and not reply.json_bytes:
            self.on_abandoned = None
            self.connection.send(self, _PLAIN[status] % (len(body), body))
            return
        headers = RETRY if status in (429, 503) else JSON
        if status == 200 and (self.id is not None or marks):
            extras = {"id": self.id, "parameters": marks or None}
            opening = msgspec.json.encode({k: v for k, v in extras.items() if v is not None})
            body = b"%b,%b" % (opening[:-1], body[1:])
        if reply.json_bytes:
            headers = BINARY % (reply.json_bytes + len(body) - len(reply.body))
        for name, value in (marks or {}).items():
            text = str(value).lower() if isinstance(value, bool) else quote(value)
            headers += f"tailwatch-{name.replace('_', '-')}: {text}\r\n".encode()
        self.reply(status, body, headers)

    def reply(self, status: int, body: bytes, headers: bytes = JSON) -> None:
        self.on_abandoned = None
        response = b"%b%bconnection: %b\r\ncontent-length: %d\r\n\r\n%b" % (
            STATUS_LINES[status],
            headers,
            b"keep-alive" if self.keep_alive else b"close",
            len(body),
            b"" if self.method == b"HEAD" else body,
        )
        self.connection.send(self, response)
