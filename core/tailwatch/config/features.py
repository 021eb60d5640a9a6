"""A model's `features` table. What can change live is in `Policy.feature_cache`."""

import re
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, field_validator

from tailwatch.config.section import Credential, Section

KEY = "{key}"
MAX_KEY_BYTES = 512
REDIS_SCHEMES = ("redis", "rediss")

Key = Annotated[str, Field(min_length=1, max_length=MAX_KEY_BYTES)]


class Features(Section, frozen=True):
    url: SecretStr = Field(description=f"redis://, rediss://, or http(s):// with {KEY} in it.")
    token: Credential | None = Field(None, description="A bearer token, or Redis's password.")
    input: str = Field(min_length=1, description="The model's input that the features become.")
    parameter: str = Field(
        "feature_key", min_length=1, description="The request parameter that names the key."
    )
    key_prefix: str = Field("", description="Put before every key, so callers reach no others.")
    default: tuple[int | float, ...] | None = Field(
        None, min_length=1, description="Features of an unknown key. Unset: refuse the request."
    )
    prefetch: tuple[Key, ...] = Field((), max_length=100_000, description="Keys loaded at start.")
    max_value_bytes: int = Field(1 << 20, ge=2, le=64 << 20, description="Largest value taken.")

    @field_validator("url")
    @classmethod
    def _is_a_store(cls, url: SecretStr) -> SecretStr:
        """No message quotes the URL, which may hold a password."""
        text = url.get_secret_value().strip()
        try:
            parts = urlsplit(text)
            valid = bool(parts.hostname) and parts.port != 0 and text.isprintable()
        except ValueError:
            valid = False
        if not valid or parts.scheme not in (*REDIS_SCHEMES, "http", "https"):
            raise ValueError(f"give redis://HOST:PORT/DB or http://HOST/PATH/{KEY}")
        if parts.scheme in REDIS_SCHEMES:
            # The client would take any other path for database 0.
            if KEY in text or not re.fullmatch(r"/?[0-9]*", parts.path):
                raise ValueError(f"a Redis URL's path is a number, with no {KEY}: set `key_prefix`")
        elif KEY in parts.netloc or KEY not in parts.path + parts.query:
            raise ValueError(f"put {KEY} in the URL's path or query, and not in its host")
        return SecretStr(text)
