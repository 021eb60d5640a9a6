"""Inference goes straight to the driver. Health, metadata and control are a FastAPI app."""

import asyncio
import logging
from functools import lru_cache

import httpx
from fastapi import FastAPI, HTTPException, Request, Response
from pydantic import ValidationError
from starlette.exceptions import HTTPException as RoutingError

from tailwatch.access import Denied, Gate
from tailwatch.config import Role
from tailwatch.control import POLICY_PATH, STATE_PATH, PolicyUpdate, ServerState
from tailwatch.errors import Conflict
from tailwatch_server.driver import Driver
from tailwatch_server.http import Exchange
from tailwatch_server.metadata import metadata_routes
from tailwatch_server.protocol import error_body
from tailwatch_server.rest import inference_target

log = logging.getLogger("tailwatch")


class Routes:
    def __init__(self, driver: Driver, gate: Gate) -> None:
        self._driver = driver
        self._gate = gate
        self._app = httpx.ASGITransport(_app(driver, gate))
        self._tasks: set[asyncio.Task[None]] = set()
        # Callers repeat these few values, and parsing them costs more than the rest of a request.
        self._refusal = lru_cache(256)(self._refusal_of)

    def handle(self, exchange: Exchange) -> None:
        headers = exchange.headers
        if refusal := self._refusal(headers.get(b"host", b""), headers.get(b"origin")):
            exchange.reply(403, refusal)
        elif exchange.method == b"POST" and (asked := inference_target(exchange.target)):
            self._driver.infer(exchange, *asked)
        else:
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


def _app(driver: Driver, gate: Gate) -> FastAPI:
    # Handlers are async so that they run on the loop, which alone may touch the driver.
    app = FastAPI(
        openapi_url=None,
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    app.include_router(metadata_routes(driver))

    @app.exception_handler(RoutingError)
    @app.exception_handler(Denied)
    async def refuse(_: Request, error: RoutingError | Denied) -> Response:
        status, text = (
            (error.status, str(error))
            if isinstance(error, Denied)
            else (error.status_code, error.detail)
        )
        return Response(error_body(text), status, error.headers, "application/json")

    @app.get(STATE_PATH)
    async def state(request: Request) -> ServerState:
        gate.admit(request.headers, Role.VIEWER)
        return driver.state()

    @app.put(POLICY_PATH)
    async def change_policy(request: Request) -> ServerState:
        caller = gate.admit(request.headers, Role.OPERATOR)
        try:
            update = PolicyUpdate.model_validate_json(await request.body())
            driver.update(update)
        except ValidationError as error:
            problems = (
                f"{'.'.join(map(str, p['loc'])) or 'body'}: {p['msg']}" for p in error.errors()
            )
            raise HTTPException(422, "; ".join(problems)) from None
        except Conflict as error:
            raise HTTPException(409, str(error)) from None
        log.info("%s set the policy to %s", caller, update.policy.model_dump_json())
        return driver.state()

    return app
