"""Offers this server to `tailwatch up` as a target of actions."""

import asyncio
import logging
import socket
from collections.abc import Sequence

import httpx

from tailwatch.config import Serve, Token
from tailwatch.control import REGISTER_EVERY_S, REGISTER_PATH
from tailwatch.network import address

TIMEOUT_S = 3

log = logging.getLogger("tailwatch")


async def keep_registered(
    serve: Serve, port: int, models: Sequence[str], grant: Token | None, tls: bool
) -> None:
    """`grant` is the token with which the analyzer may call back. It lasts for this run only."""
    assert serve.register_with
    host = socket.gethostname() if serve.host in ("0.0.0.0", "::") else serve.host
    scheme = "https" if tls else "http"
    offer = {
        "url": str(serve.public_url or f"{scheme}://{address(host, port)}"),
        "token": grant.secret.get_secret_value() if grant else None,
    }
    secret = serve.register_token.get_secret_value() if serve.register_token else None
    headers = {"Authorization": f"Bearer {secret}"} if secret else {}
    where = f"{serve.register_with.host}:{serve.register_with.port}"
    said: dict[str, str] = {}
    async with httpx.AsyncClient(
        base_url=str(serve.register_with), headers=headers, timeout=TIMEOUT_S
    ) as http:
        while True:
            for model in models:
                problem = await _register(http, offer | {"service": model})
                if said.get(model) == problem:
                    continue
                said[model] = problem
                if problem:
                    log.warning("Cannot register %s with %s: %s", model, where, problem)
                else:
                    log.info("Registered %s with %s, which may now change it.", model, where)
            await asyncio.sleep(REGISTER_EVERY_S)


async def _register(http: httpx.AsyncClient, offer: dict[str, str | None]) -> str:
    """Return what went wrong, if anything."""
    try:
        reply = await http.put(REGISTER_PATH, json=offer)
    except httpx.HTTPError:
        return "it does not answer. Is `tailwatch up` running there?"
    if reply.status_code in (401, 403):
        return "it refused. Set serve.register_token to one of its operator tokens."
    return "" if reply.is_success else f"it answered {reply.status_code}: {reply.text[:200]}"
