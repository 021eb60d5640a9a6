"""One bounded HTTP GET."""

import asyncio
import ssl
import zlib
from dataclasses import dataclass

import httpx

from tailwatch.errors import UserError

MOST_REDIRECTS = 3


class ScrapeError(UserError):
    """Its message is stored and logged, so it quotes no URL, token or label value."""


@dataclass(frozen=True)
class Fetched:
    body: bytes
    peer: str  # The IP address that answered.


def new_client(tls: ssl.SSLContext, accept: str) -> httpx.AsyncClient:
    return httpx.AsyncClient(
        verify=tls,
        trust_env=False,
        timeout=None,
        limits=httpx.Limits(keepalive_expiry=600),
        headers={"accept": accept, "accept-encoding": "gzip", "user-agent": "tailwatch"},
    )


async def fetch(
    client: httpx.AsyncClient, url: str, token: str | None, timeout_s: float, max_bytes: int
) -> Fetched:
    if token and not (token.isascii() and token.isprintable()):
        raise ScrapeError("The token is not one line of ASCII. Correct it.")
    headers = {"authorization": f"Bearer {token.strip()}"} if token else {}
    try:
        async with asyncio.timeout(timeout_s):
            request = client.build_request("GET", url, headers=headers)
            try:
                return await _follow(client, request, max_bytes)
            except (httpx.RemoteProtocolError, httpx.ReadError):
                # Servers close idle connections at about the scrape interval, so the two race.
                return await _follow(client, request, max_bytes)
    except TimeoutError:
        raise ScrapeError(f"No whole answer in {timeout_s:g} s. Raise timeout_s.") from None
    except httpx.ConnectError as error:
        cure = "Set ca_file." if "CERTIFICATE" in str(error) else "Check the address."
        raise ScrapeError(f"Cannot connect: {str(error).rstrip('.')}. {cure}") from None
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError, zlib.error) as error:
        kind = type(error).__name__
        raise ScrapeError(f"No valid HTTP answer ({kind}). Check the port and scheme.") from None


async def _follow(client: httpx.AsyncClient, request: httpx.Request, max_bytes: int) -> Fetched:
    origin = request.url.scheme, request.url.netloc
    for _ in range(MOST_REDIRECTS + 1):
        response = await client.send(request, stream=True)
        try:
            if response.next_request is None:
                return await _read(response, max_bytes)
            request = response.next_request
        finally:
            await response.aclose()
        if (request.url.scheme, request.url.netloc) != origin:
            raise ScrapeError("It redirects to another host, port or scheme. List that instead.")
    raise ScrapeError(f"It redirects more than {MOST_REDIRECTS} times. Check the path.")


async def _read(response: httpx.Response, max_bytes: int) -> Fetched:
    if response.status_code != 200:
        cure = "token" if response.status_code in (401, 403) else "path and the target"
        raise ScrapeError(f"It answered HTTP {response.status_code}. Check the {cure}.")
    peer = response.extensions["network_stream"].get_extra_info("server_addr")
    too_large = ScrapeError(f"The body is over {max_bytes:,} bytes. Raise max_body_bytes.")
    body = bytearray()
    async for chunk in response.aiter_raw():  # httpx would inflate without a limit.
        body += chunk
        if len(body) > max_bytes:
            raise too_large
    if response.headers.get("content-encoding") == "gzip":
        inflater = zlib.decompressobj(wbits=31)
        body[:] = inflater.decompress(body, max_bytes + 1)
        if len(body) > max_bytes:
            raise too_large
        if not inflater.eof:
            raise ScrapeError("The gzip body is cut short. Check the target.")
    return Fetched(bytes(body), peer[0] if peer else "")
