"""The dashboard's only way to the product: the JSON API, called as the viewer."""

import asyncio
import ssl
from collections.abc import Callable
from typing import Any, TypeVar

import httpx
from dash import ctx

from tailwatch.access import secret_in
from tailwatch.client import Client

T = TypeVar("T")

TIMEOUT_S = 15


class Backend:
    def __init__(self, api_url: str, trust: ssl.SSLContext | bool) -> None:
        self._api_url = api_url
        self._http = httpx.Client(trust_env=False, timeout=TIMEOUT_S, verify=trust)

    async def call(self, work: Callable[..., T], *arguments: Any) -> T:
        """Run `work(client, *arguments)` for the current callback, with its caller's token.

        It runs in a thread, since the API may be served by the very loop that would be blocked.
        """
        secret = secret_in(ctx.headers.get("authorization", ""))
        client = Client(self._api_url, secret.decode(errors="replace"), http=self._http)
        return await asyncio.to_thread(work, client, *arguments)
