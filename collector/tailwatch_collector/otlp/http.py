"""OTLP over HTTP, as a bare ASGI application: every error must be a `google.rpc.Status`."""

import asyncio
import gzip
import io
import zlib
from collections.abc import Mapping
from typing import Any

from google.protobuf.json_format import MessageToJson
from google.protobuf.message import Message
from google.rpc.status_pb2 import Status
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

from tailwatch.access import Denied, Gate
from tailwatch.config import Collector, Role
from tailwatch_collector.otlp import counters, errors
from tailwatch_collector.otlp.bodies import READ_TIMEOUT_S, Bodies
from tailwatch_collector.otlp.ingest import Sink, ingest, refuse
from tailwatch_collector.otlp.signals import SIGNALS

JSON, PROTOBUF = "application/json", "application/x-protobuf"
PATHS = {signal.http_path: signal for signal in SIGNALS}
ERROR_HEADERS = {405: {"Allow": "POST"}, 503: {"Retry-After": str(errors.RETRY_AFTER_S)}}


class HttpReceiver:
    def __init__(self, sink: Sink, gate: Gate, limits: Collector) -> None:
        self._sink = sink
        self._gate = gate
        self._bodies = Bodies(limits)

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        request = Request(scope, receive)
        media = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        try:
            response = await self._respond(request, media)
        except ClientDisconnect:
            return
        except Exception as error:
            refusal = refuse(error)
            status = Status(code=refusal.grpc_status.value[0], message=refusal.message)
            headers = (
                error.headers
                if isinstance(error, Denied)
                else ERROR_HEADERS.get(refusal.http_status)
            )
            response = _encode(status, media, refusal.http_status, headers)
        await response(scope, receive, send)

    async def _respond(self, request: Request, media: str) -> Response:
        path = request.scope["path"]
        if path in ("/healthz", "/readyz") and request.method in ("GET", "HEAD"):
            ready = path == "/healthz" or self._sink.is_ready()
            return JSONResponse({"status": "ok" if ready else "unavailable"}, 200 if ready else 503)
        if path == "/metrics" and request.method == "GET":
            self._gate.admit(request.headers, Role.VIEWER)
            return Response(generate_latest(counters.REGISTRY), media_type=CONTENT_TYPE_PLAIN_0_0_4)
        self._gate.admit(request.headers, Role.INGEST)
        if path not in PATHS:
            raise errors.NoSuchPath("Nothing is here. Post OTLP to /v1/traces or /v1/metrics.")
        if request.method != "POST":
            raise errors.WrongMethod(f"Send OTLP to {path} with POST.")
        if media not in (JSON, PROTOBUF):
            raise errors.UnsupportedMedia(f"Set Content-Type to {PROTOBUF} or {JSON}.")
        with self._bodies.room() as hold:
            chunks, size_bytes = [], 0
            async with asyncio.timeout(READ_TIMEOUT_S):
                async for chunk in request.stream():
                    hold(size_bytes := size_bytes + len(chunk))
                    chunks.append(chunk)
            encoding = request.headers.get("content-encoding", "").strip().lower()
            body = _inflate(b"".join(chunks), encoding, self._bodies.max_bytes + 1)
            del chunks
            hold(len(body))
            reply = await ingest(self._sink, PATHS[path], body, is_json=media == JSON)
        return _encode(reply, media)


def _inflate(body: bytes, encoding: str, most_bytes: int) -> bytes:
    try:
        match encoding:
            case "" | "identity":
                return body
            case "gzip":
                return gzip.GzipFile(fileobj=io.BytesIO(body)).read(most_bytes)
            case "deflate":
                stream = zlib.decompressobj()
                inflated = stream.decompress(body, most_bytes)
                if not stream.eof and len(inflated) < most_bytes:
                    raise EOFError("it is cut short")
                return inflated
    except (OSError, EOFError, zlib.error) as error:
        raise errors.Malformed(f"The body is not valid {encoding}: {error}.") from None
    raise errors.UnsupportedMedia("Set Content-Encoding to gzip or deflate, or leave it out.")


def _encode(
    message: Message, media: str, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    if media == PROTOBUF:
        return Response(message.SerializeToString(), status, headers, PROTOBUF)
    return Response(MessageToJson(message, indent=None), status, headers, JSON)
