"""The protocol's health and metadata, for HTTP and gRPC alike."""

from importlib.metadata import version as installed
from typing import Any

import msgspec
from fastapi import APIRouter, HTTPException, Request

from tailwatch_server.protocol import BadRequest, Catalog, find

SERVER = {
    "name": "tailwatch",
    "version": installed("tailwatch"),
    "extensions": ["binary_tensor_data", "parameters", "schedule_policy"],
}


def model_metadata(catalog: Catalog, model: str, version: str) -> dict[str, Any]:
    _, signature = find(catalog, model, version)
    return {
        "name": model,
        "versions": [each.version for each in catalog.served() if each.name == model],
        "platform": signature.platform,
        "inputs": msgspec.to_builtins(signature.inputs),
        "outputs": msgspec.to_builtins(signature.outputs),
    }


def metadata_routes(catalog: Catalog) -> APIRouter:
    """For `app.include_router`. The app turns `HTTPException` into the protocol's error."""
    router = APIRouter()

    # Handlers are async so that they run on the loop, which alone may touch the catalog.
    @router.get("/v2")
    async def server_metadata() -> dict[str, Any]:
        return SERVER

    @router.get("/v2/health/live")
    async def live() -> dict[str, bool]:
        return {"live": True}

    @router.get("/v2/health/ready")
    async def ready() -> dict[str, bool]:
        if not catalog.is_ready():
            raise HTTPException(503, "No replica is ready.")
        return {"ready": True}

    async def model(request: Request) -> dict[str, Any]:
        name, version = request.path_params["name"], request.path_params.get("version", "")
        try:
            if not request.scope["route"].path.endswith("/ready"):
                return model_metadata(catalog, name, version)
            if not find(catalog, name, version)[0].ready:
                raise HTTPException(503, "No replica is ready.")
        except BadRequest as error:
            raise HTTPException(error.status, str(error)) from None
        return {"name": name, "ready": True}

    for path in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}"):
        router.get(path)(model)
        router.get(f"{path}/ready")(model)
    return router
