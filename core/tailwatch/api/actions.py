"""Fixes, the actions that apply them, and what came of those."""

import json
from datetime import datetime
from enum import StrEnum
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from tailwatch.api.base import Latency, Message

ActionKind = Literal["change", "restart", "undo", "rollback", "expiry"]


class ActionRequest(Message, frozen=True, extra="forbid", allow_inf_nan=False):
    service: str
    change: dict[str, Any] = Field(
        {},
        description="The settings to change. A null gives a setting its default.",
        examples=[{"routing": "least_outstanding"}, {"batching": {"max_wait_ms": 0}}],
    )
    restart: str | None = Field(None, min_length=1, max_length=256, description="A replica.")
    revision: int | None = Field(None, description="Refuse if the server is at another revision.")
    incident_id: int | None = Field(None, description="Unset: the service's open incident.")
    reason: str = Field("", max_length=1000, description="For the log.")
    expires_after_s: float | None = Field(None, ge=1, le=30 * 86400, description="Undo it then.")
    watch_s: float = Field(30, ge=10, le=600, description="Time compared on each side of it.")
    keep: bool = Field(False, description="Do not roll it back, even if it makes things worse.")

    @model_validator(mode="after")
    def _is_one_thing(self) -> Self:
        if bool(self.change) == bool(self.restart):
            raise ValueError("give either settings to `change` or a replica to `restart`")
        if self.restart and self.expires_after_s:
            raise ValueError("a restart cannot be undone, so it cannot expire")
        json.dumps(self.change, allow_nan=False)  # Its ValueError refuses NaN and infinity.
        return self


class SettingChange(Message, frozen=True):
    key: str = Field(description="Such as `batching.max_size`.")
    before: Any
    after: Any


class Preview(Message, frozen=True):
    summary: str
    changes: list[SettingChange]
    warnings: list[str]
    request: ActionRequest = Field(description="Applies just this, once, or is refused.")


class Fix(Message, frozen=True):
    title: str
    reason: str
    summary: str = Field(description="What it would change.")
    action: ActionRequest


class Remedies(Message, frozen=True):
    fixes: list[Fix] = Field(description="Best first.")
    otherwise: str = Field(description="With no fixes: why no setting will help, and what would.")


class Outcome(StrEnum):
    HELPED = "helped"
    NO_CHANGE = "no_change"
    WORSE = "worse"
    CANNOT_TELL = "cannot_tell"

    @property
    def words(self) -> str:
        return self.replace("_", " ")


class Effect(Message, frozen=True):
    """`low` and `high` bound `change`. None: there is no bound on that side."""

    what: str = Field(description="p50, p90 and p99 in ms, or the share that went `unanswered`.")
    before: float
    after: float
    change: float = Field(description="Of a percentile, -0.5 is half. Of a share, the difference.")
    low: float | None
    high: float | None


class Verdict(Message, frozen=True):
    outcome: Outcome
    summary: str
    effects: list[Effect] = []


class Action(Message, frozen=True):
    """An entry in the audit log. An undo, a rollback and an expiry each have their own."""

    id: int
    kind: ActionKind
    service: str
    incident_id: int | None
    actor: str
    summary: str = Field(description="Such as `routing: round_robin to least_outstanding`.")
    reason: str
    changes: list[SettingChange]
    revision: int | None = Field(description="That of the server just before it.")
    status: Literal["applying", "applied", "failed"]
    error: str | None
    applied_at: datetime
    expires_at: datetime | None
    undoes: int | None
    undone_by: int | None
    undoable: bool
    rolling_back: bool = Field(description="It made things worse, and is yet to be undone.")
    before: Latency
    after: Latency = Field(description="It grows while `measuring`.")
    measuring: bool
    verdict: Verdict | None = Field(description="Of a change or a restart, once it is measured.")
