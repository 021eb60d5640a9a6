"""Fixes, and the record of those that were applied."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from tailwatch.api.base import Latency, Message


class ActionRequest(Message, frozen=True, extra="forbid"):
    service: str
    change: dict[str, Any] = Field(
        description="The parts of the server's policy to change.",
        examples=[{"routing": "least_outstanding"}, {"batching": {"max_wait_ms": 0}}],
    )
    revision: int | None = Field(None, description="Refuse if the server is at another revision.")
    incident_id: int | None = None


class Fix(Message, frozen=True):
    title: str
    reason: str
    action: ActionRequest


class Action(Message, frozen=True):
    id: int
    service: str
    incident_id: int | None
    actor: str
    summary: str = Field(description="Such as `routing: round_robin to least_outstanding`.")
    status: Literal["applying", "applied", "failed"]
    error: str | None
    applied_at: datetime
    before: Latency = Field(description="Up to 30 s before it.")
    after: Latency = Field(description="Up to 30 s after it; it grows while `measuring`.")
    measuring: bool
