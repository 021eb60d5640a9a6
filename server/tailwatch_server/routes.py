"""Inference goes straight to its model. Health, metadata and control are a FastAPI app."""

import asyncio
import logging
from functools import lru_cache, partial

import httpx
from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.exceptions import HTTPException

from tailwatch.access import Denied, Gate
from tailwatch.config import Role
from tailwatch.control import problems
from tailwatch.errors import Conflict, NotFound, UserError
from tailwatch_server.control_routes import control_routes
from tailwatch_server.http import Exchange, Handler
from tailwatch_server.metadata import metadata_routes
from tailwatch_server.models import LOOP, NO_TOKEN, Models
from tailwatch_server.pending import FORWARDED
from tailwatch_server.protocol import error_body, error_message
from tailwatch_server.rest import inference_target
from tailwatch_server.telemetry.hub import METRICS_TYPE, Telemetry

STATUS_CODES: dict[type, int] = {NotFound: 404, Conflict: 409}

log = logging.getLogger("tailwatch")


class Routes:
    def __init__(self, models: Models, gate: Gate, telemetry: Telemetry) -> None:
        self._models = models
        self._gate = gate
        self._app = httpx.ASGITransport(_app(models, gate, telemetry))
        self._tasks: set[asyncio.Task[None]] = set()
        # Callers repeat these few values, and parsing them costs more than the rest of a request.
        self._refusal = lru_cache(256)(self._refusal_of)

    def route(self, exchange: Exchange) -> Handler:
        headers = exchange.headers
        if refusal := self._refusal(headers.get(b"host", b""), headers.get(b"origin")):
            return partial(Exchange.reply, status=403, body=refusal)
        if exchange.method == b"POST" and (asked := inference_target(exchange.target)):
            return self._models.route(headers, *asked)
        return self._to_app

    def _to_app(self, exchange: Exchange) -> None:
        task = asyncio.create_task(self._ask_app(exchange))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _refusal_of(self, host: bytes, origin: bytes | None) -> bytes | None:
        headers = {"host": host.decode("latin-1")}
        if origin is not None:
            headers["origin"] = origin.decode("latin-1")
        try:
            self._gate.refuse_web_pages(headers)
        except Denied as denied:
            return error_body(str(denied))
        return None

    async def _ask_app(self, exchange: Exchange) -> None:
        try:
            request = httpx.Request(
                exchange.method.decode(),
                httpx.URL("http://server", raw_path=exchange.target),
                headers=list(exchange.headers.items()),
                content=exchange.body,
            )
        except (httpx.InvalidURL, UnicodeDecodeError):
            exchange.reply(400, error_body("The request's path is malformed."))
            return
        try:
            response = await self._app.handle_async_request(request)
            body = await response.aread()
        except Exception:
            log.exception("%s %s failed", request.method, request.url.path)
            exchange.reply(500, error_body("The server failed; its log says why."))
            return
        headers = [b"%b: %b\r\n" % h for h in response.headers.raw if h[0] != b"content-length"]
        exchange.reply(response.status_code, body, b"".join(headers))


def _app(models: Models, gate: Gate, telemetry: Telemetry) -> FastAPI:
    async def guard(request: Request) -> None:
        """Probes carry no token. Metadata is as open as inference is."""
        path, headers = request.scope["route"].path, request.headers
        offered = headers.get("authorization", "").encode("latin-1")
        if models.needs_token and not path.startswith("/v2/health/") and not models.holder(offered):
            raise Denied(401, error_message(NO_TOKEN))
        if FORWARDED.decode() in headers and models.forwards(request.path_params.get("name")):
            raise HTTPException(LOOP.status, error_message(LOOP))

    app = FastAPI(
        openapi_url=None,
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False},
        exception_handlers=dict.fromkeys(
            (HTTPException, UserError, ValidationError, RequestValidationError), _refuse
        ),
    )
    app.include_router(metadata_routes(models), dependencies=[Depends(guard)])
    app.include_router(control_routes(models, gate))

    @app.get("/metrics")
    async def metrics(request: Request) -> Response:
        gate.admit(request.headers, Role.VIEWER)
        return Response(telemetry.metrics(), media_type=METRICS_TYPE)

    return app


async def _refuse(_: Request, error: Exception) -> Response:
    status, text, headers = STATUS_CODES.get(type(error), 422), str(error), None
    match error:
        case Denied():
            status, headers = error.status, error.headers
        case HTTPException():
            status, text, headers = error.status_code, error.detail, dict(error.headers or {})
        case ValidationError() | RequestValidationError():
            text = problems(error.errors())
    return Response(error_body(text), status, headers, "application/json")
