"""The `[[webhook]]`, `[[maintenance]]` and `[heartbeat]` tables: who is told what, and when."""

import base64
import re
from datetime import time
from typing import Annotated, Any, Literal, Self, get_args
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    Field,
    HttpUrl,
    Secret,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)

from tailwatch.api import IncidentType, Severity, WebhookFormat
from tailwatch.config.section import Credential, Section

PAGERDUTY_URL = "https://events.pagerduty.com/v2/enqueue"
ALERTS_PATH = "/api/v2/alerts"

Day = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
DAYS: tuple[Day, ...] = get_args(Day)
Names = Annotated[tuple[str, ...], Field(min_length=1)]


def _signing_key(secret: SecretStr) -> SecretStr:
    try:
        key = base64.b64decode(secret.get_secret_value().removeprefix("whsec_"), validate=True)
    except ValueError:
        key = b""
    if len(key) < 24:
        raise ValueError("it must be 24 or more bytes in base64, as from `openssl rand -base64 32`")
    return secret


class Webhook(Section, frozen=True):
    url: SecretStr = Field(description="Often a credential, so it is never shown whole.")
    format: WebhookFormat = "alertmanager"
    name: str | None = Field(None, min_length=1, max_length=100, description="Default: its host.")
    routing_key: Credential | None = Field(None, description="PagerDuty's integration key.")
    token: Credential | None = Field(None, description="Sent as a bearer token.")
    secret: Annotated[Credential, AfterValidator(_signing_key)] | None = Field(
        None, description="Signs each notice, as Standard Webhooks lays down."
    )
    services: Names = Field(("*",), description="`*` stands for any text.")
    environments: Names = ("*",)
    severities: tuple[Severity, ...] = Field(tuple(Severity), min_length=1)

    @property
    def address(self) -> str:
        """Where notices go. It is as secret as `url`."""
        url = self.url.get_secret_value().strip()
        if self.format != "alertmanager_api":
            return url
        start, mark, query = url.partition("?")
        return start.rstrip("/").removesuffix(ALERTS_PATH) + ALERTS_PATH + mark + query

    @property
    def receiver(self) -> str:
        """What may be shown. In Apprise's URLs even the host can be a token."""
        if self.format == "apprise":
            return self.name or self.address.partition("://")[0]
        url = HttpUrl(self.address)
        return self.name or f"{url.host}:{url.port}"

    @model_validator(mode="before")
    @classmethod
    def _defaults(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        if table.get("format") == "pagerduty":
            # A PagerDuty service wakes someone for every event, unless it is set up otherwise.
            table = {"url": PAGERDUTY_URL, "severities": [Severity.CRITICAL]} | table
        lists = ("services", "environments", "severities")
        return table | {key: [table[key]] for key in lists if isinstance(table.get(key), str)}

    @field_validator("url")
    @classmethod
    def _is_url(cls, url: SecretStr) -> SecretStr:
        if not re.fullmatch(r"[A-Za-z][\w+.-]{0,30}://.*", url.get_secret_value().strip()):
            raise ValueError("it must be a whole URL, such as https://oncall.example/hook")
        return url

    @model_validator(mode="after")
    def _fits_its_format(self) -> Self:
        if (self.format == "pagerduty") != bool(self.routing_key):
            raise ValueError('format = "pagerduty" and routing_key go together; give both')
        if self.format == "apprise":
            if self.secret or self.token:
                raise ValueError("Apprise takes no secret or token; put credentials in the url")
            return self
        try:
            host = HttpUrl(self.address).host
        except ValidationError:
            raise ValueError('url must be a valid http(s) URL, or set format = "apprise"') from None
        for own, ending in (("slack", "hooks.slack.com"), ("pagerduty", ".pagerduty.com")):
            if self.format == "alertmanager" and str(host).endswith(ending):
                raise ValueError(f'{host} does not take this format; set format = "{own}"')
        return self


class Maintenance(Section, frozen=True):
    """A silence that recurs every week, by the clock on a wall."""

    days: tuple[Day, ...] = Field(DAYS, min_length=1, description="Those on which it starts.")
    start: time
    duration_minutes: int = Field(ge=1, le=7 * 24 * 60)
    timezone: ZoneInfo
    service: str = Field("*", min_length=1)
    environment: str | None = None
    type: IncidentType | None = None
    reason: str = "Planned maintenance"

    @field_validator("start", mode="before")
    @classmethod
    def _is_wall_time(cls, start: Any) -> Any:
        if not re.fullmatch(r"\d\d:\d\d(:\d\d)?", str(start)):
            raise ValueError('it must be a time of day, such as "02:30"')
        return start


class Heartbeat(Section, frozen=True):
    url: Secret[HttpUrl] = Field(description="A dead-man's switch, which pages when calls stop.")
    every_s: float = Field(60, ge=1)
