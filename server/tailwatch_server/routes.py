"""Inference goes straight to the driver. Health, metadata and control are a FastAPI app."""

import asyncio
import logging
from functools import lru_cache
from importlib.metadata import version
from typing import Any
from urllib.parse import unquote

import httpx
import msgspec
from fastapi import FastAPI, HTTPException, Request, Response
from pydantic import ValidationError
from starlette.exceptions import HTTPException as RoutingError

from tailwatch.access import Denied, Gate
from tailwatch.config import Role
from tailwatch.control import POLICY_PATH, STATE_PATH, PolicyUpdate, ServerState
from tailwatch.errors import Conflict
from tailwatch_server.driver import Driver
from tailwatch_server.http import Exchange, error_body
from tailwatch_server.protocol import Signature

MODEL_PATHS = ("/v2/models/{name}", "/v2/models/{name}/versions/{version}")

log = logging.getLogger("tailwatch")


class Routes:
    def __init__(self, driver: Driver, gate: Gate) -> None:
        self._driver = driver
        self._gate = gate
        self._app = httpx.ASGITransport(_app(driver, gate))
        self._tasks: set[asyncio.Task[None]] = set()
        # Callers repeat these few values, and parsing them costs more than the rest of a request.
        self._refusal = lru_cache(256)(self._refusal_of)
        self._is_inference = lru_cache(256)(self._names_this_model)

    def handle(self, exchange: Exchange) -> None:
        headers, signature = exchange.headers, self._driver.signature
        if refusal := self._refusal(headers.get(b"host", b""), headers.get(b"origin")):
            exchange.reply(403, refusal)
        elif exchange.method == b"POST" and self._is_inference(
            exchange.target, signature.version if signature else None
        ):
            if b"inference-header-content-length" in headers or b"content-encoding" in headers:
                exchange.reply(415, error_body("Send plain JSON: no binary data, no compression."))
            else:
                self._driver.infer(exchange)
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

    def _names_this_model(self, target: bytes, model_version: str | None) -> bool:
        path = unquote(target.partition(b"?")[0])
        name = self._driver.identity.model
        return any(
            path == f"{p.format(name=name, version=model_version)}/infer" for p in MODEL_PATHS
        )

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
    about = {"name": "tailwatch", "version": version("tailwatch"), "extensions": []}

    @app.exception_handler(RoutingError)
    @app.exception_handler(Denied)
    async def refuse(_: Request, error: RoutingError | Denied) -> Response:
        status, text = (
            (error.status, str(error))
            if isinstance(error, Denied)
            else (error.status_code, error.detail)
        )
        return Response(error_body(text), status, error.headers, "application/json")

    def signature_of(request: Request) -> Signature:
        name, signature = driver.identity.model, driver.signature
        if (asked := request.path_params["name"]) != name:
            raise HTTPException(404, f"There is no model {asked!r}; this server has {name!r}.")
        if signature is None:
            raise HTTPException(503, "The model is loading.")
        if (asked := request.path_params.get("version", signature.version)) != signature.version:
            raise HTTPException(404, f"There is no version {asked}, only {signature.version}.")
        return signature

    @app.get("/v2")
    async def server_metadata() -> dict[str, Any]:
        return about

    @app.get("/v2/health/live")
    async def live() -> dict[str, bool]:
        return {"live": True}

    @app.get("/v2/health/ready")
    async def ready() -> dict[str, bool]:
        if not driver.is_ready():
            raise HTTPException(503, "No replica is ready.")
        return {"ready": True}

    async def model_ready(request: Request) -> dict[str, Any]:
        signature_of(request)
        return {"name": driver.identity.model, **await ready()}

    async def model_metadata(request: Request) -> dict[str, Any]:
        signature = signature_of(request)
        return {
            "name": driver.identity.model,
            "versions": [signature.version],
            "platform": "onnx_onnxv1",
            "inputs": msgspec.to_builtins(signature.inputs),
            "outputs": msgspec.to_builtins(signature.outputs),
        }

    async def misdirected_inference(request: Request) -> None:
        signature_of(request)
        raise HTTPException(503, "The model has only now loaded. Try again.")

    for path in MODEL_PATHS:
        app.get(path)(model_metadata)
        app.get(f"{path}/ready")(model_ready)
        app.post(f"{path}/infer")(misdirected_inference)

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
