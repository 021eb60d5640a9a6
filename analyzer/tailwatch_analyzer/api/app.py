"""The HTTP application on `--port`: the API, with the dashboard behind it."""

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from starlette.datastructures import Headers
from starlette.middleware.gzip import GZipMiddleware
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from tailwatch import api
from tailwatch.access import Denied, Gate
from tailwatch.config import Role
from tailwatch.errors import Conflict, NotFound, Unavailable, UserError
from tailwatch_analyzer.analyzer import Analyzer
from tailwatch_analyzer.api import (
    actions,
    charts,
    comparisons,
    explanations,
    health,
    incidents,
    oncall,
    patterns,
    registration,
    resources,
    slos,
    traces,
    whatif,
)

ROUTES = (
    *(charts, traces, resources, slos, explanations, comparisons, whatif),
    *(incidents, oncall, patterns, actions, registration),
)
STATUS_CODES = {NotFound: 404, Conflict: 409, Unavailable: 503}
MAX_BODY_BYTES = 1 << 20

# No other site may frame the pages: it could lure an operator into a click on "Apply".
SAFE_HEADERS = [("x-frame-options", "DENY"), ("x-content-type-options", "nosniff")]


def create_app(analyzer: Analyzer, dashboard: ASGIApp) -> FastAPI:
    config = analyzer.config
    app = FastAPIOffline(  # Its /docs loads nothing from the internet.
        title="tailwatch",
        version=health.VERSION,
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
        telemetry={"tracing": False, "metrics": False, "logs": False},
        exception_handlers={UserError: _refusal, RequestValidationError: _invalid},
    )
    app.state.analyzer = analyzer
    app.state.gate = Gate(config.host, config.token, str(config.public_url or ""))
    app.include_router(health.router)
    for routes in ROUTES:
        app.include_router(routes.router, prefix=api.PREFIX)
    app.mount("/", _unless_api(dashboard))
    app.add_middleware(GZipMiddleware, compresslevel=4)
    app.add_middleware(_Guard, gate=app.state.gate)
    return app


class _Guard:
    def __init__(self, app: ASGIApp, gate: Gate) -> None:
        self._app, self._gate = app, gate

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["path"] not in health.OPEN_PATHS:
            try:
                self._admit(Headers(scope=scope))
            except Denied as denied:
                response = await _refusal(Request(scope), denied)
                return await response(scope, receive, send)
        return await self._app(scope, receive, send)

    def _admit(self, headers: Headers) -> None:
        self._gate.admit(headers, Role.VIEWER)
        if "transfer-encoding" in headers:
            raise Denied(411, "Send the body with a Content-Length.")
        if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            raise Denied(413, f"The body is larger than {MAX_BODY_BYTES:,} bytes.")


def _unless_api(dashboard: ASGIApp) -> ASGIApp:
    """The dashboard answers every path, but a mistyped API call must not get a page."""

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"].startswith(("/api/", "/v1/")):
            call = f"{scope['method']} {scope['path']}"
            raise NotFound(
                f"There is no {call}. The API is listed at /docs; OTLP has its own port."
            )
        await dashboard(scope, receive, send)

    return route


async def _refusal(_: Request, error: UserError) -> JSONResponse:
    if isinstance(error, Denied):
        return JSONResponse({"detail": str(error)}, error.status, error.headers)
    return JSONResponse({"detail": str(error)}, STATUS_CODES.get(type(error), 400))


async def _invalid(_: Request, error: RequestValidationError) -> JSONResponse:
    problems = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
    return JSONResponse({"detail": "; ".join(problems)}, 422)
