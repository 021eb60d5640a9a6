"""Webhooks, and the notices that they are sent."""

from datetime import datetime
from enum import StrEnum
from typing import Literal

from pydantic import Field

from tailwatch.api.base import Message
from tailwatch.api.incident_kinds import Severity

WebhookFormat = Literal["alertmanager", "alertmanager_api", "slack", "pagerduty", "apprise"]


class Notice(StrEnum):
    FIRING = "firing"
    UPDATED = "updated"  # A correction, which wakes nobody.
    ACKNOWLEDGED = "acknowledged"
    REPLACED = "replaced"  # Closes a page after one of another severity has taken its place.
    RESOLVED = "resolved"
    TEST = "test"


class Delivery(Message, frozen=True):
    id: int
    incident_id: int | None = Field(description="None for a test.")
    receiver: str = Field(description="The webhook's name. Its whole URL is a secret.")
    notice: Notice
    status: Literal["pending", "delivered", "abandoned"]
    attempts: int
    error: str | None
    created_at: datetime
    tried_at: datetime | None = Field(None, description="The latest attempt.")


class Webhook(Message, frozen=True):
    name: str
    format: WebhookFormat
    signed: bool
    services: list[str]
    environments: list[str]
    severities: list[Severity]
    pending: int
    delivered_at: datetime | None = Field(description="When it last took a notice.")
    failing_since: datetime | None
    error: str | None


class WebhookTest(Message, frozen=True, extra="forbid"):
    name: str | None = Field(None, description="None: every webhook.")
