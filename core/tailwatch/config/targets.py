"""The `[[target]]` tables: the model servers that actions may change."""

from pathlib import Path

from pydantic import Field, HttpUrl

from tailwatch.config.section import Credential, Section


class Address(Section, frozen=True):
    service: str
    url: HttpUrl
    token: Credential | None = Field(None, description="An operator token of that server.")


class Target(Address, frozen=True):
    """A `tailwatch serve` that actions may change. No other address is ever controlled."""

    ca_file: Path | None = Field(
        None, description="For https: its certificate or its authority's. Unset: the public ones."
    )


class Offer(Address, frozen=True):
    """What a server that registers says of itself. It can name no file on this machine."""

    certificate: str | None = Field(
        None, max_length=20_000, description="For https: the one certificate to trust, in PEM."
    )
