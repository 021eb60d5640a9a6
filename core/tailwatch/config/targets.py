"""The `[[target]]` tables: the model servers that actions may change."""

from pydantic import (
    Field,
    HttpUrl,
)

from tailwatch.config.section import Credential, Section


class Target(Section, frozen=True):
    """A `tailwatch serve` that actions may change. No other address is ever controlled."""

    service: str
    url: HttpUrl
    token: Credential | None = Field(None, description="An operator token of that server.")
