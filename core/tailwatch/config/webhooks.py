"""The `[[webhook]]` tables: who is told of incidents."""

from typing import Literal

from pydantic import (
    Field,
    HttpUrl,
    Secret,
)

from tailwatch.config.section import Section


class Webhook(Section, frozen=True):
    url: Secret[HttpUrl] = Field(description="Often a credential, so it is never shown whole.")
    format: Literal["alertmanager"] = "alertmanager"
