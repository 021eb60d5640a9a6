"""The feature stores. Each gives a key's value, or None for a key that it does not have."""

from typing import Protocol, cast
from urllib.parse import quote, urlsplit

import httpx

from tailwatch.config.features import KEY, REDIS_SCHEMES, Features
from tailwatch.errors import UserError
from tailwatch.network import is_loopback

MAX_CONNECTIONS = 32


class StoreDown(Exception):
    """The store failed as a whole. The message holds no URL, key or credential."""


class BadValue(Exception):
    """The store is well, but this key's value cannot be used."""


class Store(Protocol):
    async def get(self, key: str) -> bytes | None: ...

    async def close(self) -> None: ...


def open_store(config: Features) -> Store:
    is_redis = urlsplit(config.url.get_secret_value()).scheme in REDIS_SCHEMES
    return RedisStore(config) if is_redis else HttpStore(config)


class RedisStore:
    def __init__(self, config: Features) -> None:
        # Imported here because most servers have no use for it, and it takes a while.
        from redis.asyncio import Redis

        self._max_bytes = config.max_value_bytes
        try:
            self._client = Redis.from_url(
                config.url.get_secret_value(),
                password=config.token.get_secret_value() if config.token else None,
                max_connections=MAX_CONNECTIONS,
            )
            self._client.connection_pool.make_connection()  # Checks the options; opens nothing.
        except (ValueError, TypeError):
            raise UserError(
                "The Redis URL in `features.url` has an option that is not valid. Remove it."
            ) from None

    async def get(self, key: str) -> bytes | None:
        from redis import RedisError, ResponseError

        try:
            # A range, so that a huge value is never read. It is empty for a key that is absent.
            value = await self._client.getrange(key, 0, self._max_bytes)
            return cast(bytes, value) if value or await self._client.exists(key) else None
        except (RedisError, OSError) as error:
            if isinstance(error, ResponseError) and "WRONGTYPE" in str(error):
                raise BadValue("it is not a Redis string") from None
            raise StoreDown(type(error).__name__) from None

    async def close(self) -> None:
        await self._client.aclose()


class HttpStore:
    def __init__(self, config: Features) -> None:
        self._url, self._max_bytes = config.url.get_secret_value(), config.max_value_bytes
        headers = {"accept": "application/json", "accept-encoding": "identity"}
        if config.token:
            headers["authorization"] = f"Bearer {config.token.get_secret_value()}"
        self._client = httpx.AsyncClient(
            headers=headers,
            timeout=None,  # The cache has one for the whole fetch.
            limits=httpx.Limits(max_keepalive_connections=MAX_CONNECTIONS),
            trust_env=not is_loopback(urlsplit(self._url).hostname or ""),
        )

    async def get(self, key: str) -> bytes | None:
        value = b""
        try:
            async with self._client.stream("GET", self._url.replace(KEY, quote(key, ""))) as reply:
                async for part in reply.aiter_raw():
                    if len(value := value + part) > self._max_bytes:
                        break
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise StoreDown(type(error).__name__) from None
        if reply.status_code in (400, 414, 422):
            # One caller's odd keys must not open the breaker for everyone.
            raise BadValue(f"the store refuses the key with {reply.status_code}")
        if reply.status_code not in (200, 404):
            raise StoreDown(f"it answers {reply.status_code}")
        return value if reply.status_code == 200 else None

    async def close(self) -> None:
        await self._client.aclose()
