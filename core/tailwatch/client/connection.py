"""One call to the API, with its refusals as our errors."""

import ssl
from collections.abc import Callable
from functools import cache
from typing import Any, Self, TypeVar

import httpx
from pydantic import TypeAdapter, ValidationError

from tailwatch import api
from tailwatch.errors import Conflict, NotFound, Unavailable, UserError

T = TypeVar("T")

ERRORS = {404: NotFound, 409: Conflict, 502: Unavailable, 503: Unavailable}

_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


class Connection:
    def __init__(
        self,
        url: str = "http://127.0.0.1:8400",
        token: str | None = None,
        *,
        http: httpx.Client | None = None,
        ca_file: str | None = None,
    ) -> None:
        """`http` lets many clients, each with its own token, share one pool of connections.

        `ca_file` is the certificate to trust for `https`, where a private authority signed it.
        """
        self._url = url.rstrip("/")
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        verify = ssl.create_default_context(cafile=ca_file) if ca_file else True
        self._http = http or httpx.Client(timeout=30, verify=verify)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def _call(self, result: type[T], path: str, body: object = None, **query: Any) -> T:
        return self._request("GET" if body is None else "POST", result, path, body, **query)

    def _request(
        self,
        method: str,
        result: type[T],
        path: str,
        /,
        body: object = None,
        timeout_s: float | None = None,
        **query: Any,
    ) -> T:
        try:
            reply = self._http.request(
                method,
                self._url + api.PREFIX + path,
                params={name: value for name, value in query.items() if value is not None},
                json=body,
                headers=self._headers,
                timeout=timeout_s or httpx.USE_CLIENT_DEFAULT,
            )
        except (httpx.InvalidURL, httpx.UnsupportedProtocol):
            raise UserError(
                f"{self._url!r} is no address. Write it as http://127.0.0.1:8400."
            ) from None
        except httpx.TransportError as error:
            raise Unavailable(
                f"No answer from {self._url}: {error}. Is `tailwatch up` running there?"
            ) from None
        if not reply.is_success:
            ours = reply.headers.get("content-type") == "application/json"
            message = reply.json().get("detail") if ours else None
            raise ERRORS.get(reply.status_code, UserError)(
                message or f"{self._url} answered {reply.status_code} {reply.reason_phrase}."
            )
        try:
            parsed: T = _adapter(result).validate_json(reply.content)
        except ValidationError:
            raise UserError(
                f"The answer from {self._url} is not tailwatch's, or is of another version. "
                "Check the address, and any proxy on the way."
            ) from None
        return parsed
