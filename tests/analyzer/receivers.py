"""Receivers on loopback that refuse what the real service's documentation says it refuses."""

import json
import re
import threading
from contextlib import contextmanager
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator, BaseModel, Field, HttpUrl, model_validator

ROUTING_KEY = "s3cret" + "0" * 26


class Strict(BaseModel, extra="forbid"):
    pass


def _escaped(text):
    assert not re.search(r"[<>]|&(?!amp;|lt;|gt;)", text), "Slack reads these as markup"
    return text


class PlainText(Strict):
    type: Literal["plain_text"]
    text: Annotated[str, Field(min_length=1, max_length=3000), AfterValidator(_escaped)]
    emoji: bool


class Link(Strict):
    type: Literal["mrkdwn"]
    text: str = Field(pattern=r"^<http[^<>|]+\|[\w ]+>$", max_length=3000)
    verbatim: Literal[True]


class Block(Strict):
    type: Literal["header", "section", "context"]
    text: PlainText | None = None
    elements: list[PlainText | Link] = Field([], max_length=10)

    @model_validator(mode="after")
    def _whole(self):
        assert self.elements if self.type == "context" else self.text
        assert self.type != "header" or len(self.text.text) <= 150
        return self


class SlackMessage(Strict):
    text: Annotated[str, Field(max_length=4000), AfterValidator(_escaped)]
    mrkdwn: Literal[False]
    unfurl_links: bool
    blocks: list[Block] = Field(max_length=50)


class Payload(Strict):
    summary: str = Field(min_length=1, max_length=1024)
    source: str = Field(min_length=1)
    severity: Literal["critical", "error", "warning", "info"]
    timestamp: datetime | None = None
    group: str | None = None
    class_: str | None = Field(None, alias="class")
    custom_details: dict | None = None


class PagerDutyEvent(Strict):
    routing_key: str = Field(min_length=32, max_length=32)
    event_action: Literal["trigger", "acknowledge", "resolve"]
    dedup_key: str = Field(min_length=1, max_length=255)
    payload: Payload | None = None
    client: str | None = None
    client_url: HttpUrl | None = None
    links: list[dict[Literal["href", "text"], str]] = []

    @model_validator(mode="after")
    def _whole(self):
        assert self.payload or self.event_action != "trigger"
        return self


SCHEMAS = {"slack": SlackMessage, "pagerduty": PagerDutyEvent}


class Call(NamedTuple):
    headers: dict
    content: bytes
    status: int


class Mock(ThreadingHTTPServer):
    def __init__(self, format):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.format, self.calls = format, []
        self.refusal = None  # A status, headers and a text.
        scheme = "json" if format == "apprise" else "http"
        self.url = f"{scheme}://127.0.0.1:{self.server_port}/hook/s3cret"

    def table(self, **settings):
        key = {"routing_key": ROUTING_KEY} if self.format == "pagerduty" else {}
        return {"url": self.url, "format": self.format, **key, **settings}

    @property
    def bodies(self):
        return [json.loads(call.content) for call in self.calls if call.status < 300]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        content = self.rfile.read(int(self.headers.get("content-length", 0)))
        taken = 202 if self.server.format == "pagerduty" else 200
        status, headers, text = self.server.refusal or (taken, {}, "ok")
        try:
            if schema := SCHEMAS.get(self.server.format):
                schema.model_validate_json(content)
        except ValueError as error:
            status, text = 400, "invalid_payload"
            print(error)
        self.server.calls.append(Call(dict(self.headers), content, status))
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode())

    do_GET = do_POST

    def log_message(self, *_):
        pass


@contextmanager
def mocked(format="alertmanager"):
    with Mock(format) as mock:
        threading.Thread(target=mock.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield mock
        finally:
            mock.shutdown()
