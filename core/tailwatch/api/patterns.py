"""Spikes, and the patterns that they recur in."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from tailwatch.api.base import Message

PatternOrder = Literal["last_seen", "spike_count", "excess_request_s", "trouble_s"]


class Spike(Message, frozen=True):
    id: int
    environment: str
    service: str
    started_at: datetime
    ended_at: datetime | None
    summary: str
    pattern_id: int | None
    incident_id: int | None = Field(description="Set if it lasted long enough to be an incident.")


class PastFix(Message, frozen=True):
    """A change that has helped against a pattern. The figures are of the last time it did."""

    summary: str = Field(description="Such as `routing: round_robin to least_outstanding`.")
    tried: int
    helped: int
    action_id: int
    incident_id: int
    applied_at: datetime
    before_p99_ms: float | None
    after_p99_ms: float | None


class Pattern(Message, frozen=True):
    """Spikes of one service that have the same cause."""

    id: int
    name: str
    note: str = ""
    environment: str
    service: str
    kind: str = Field("unknown", description="Of the cause that its spikes share.")
    spike_count: int
    first_seen: datetime
    last_seen: datetime
    excess_request_s: float = Field(0, description="Time that its requests took beyond normal.")
    trouble_s: float = Field(0, description="How long its spikes lasted, in all.")
    period_s: float | None = Field(None, description="Set if it recurs on a clock.")
    next_expected_at: datetime | None = Field(None, description="By that clock.")
    fixes: list[PastFix] = Field([], description="Those that worked, the latest first.")
    split_from: int | None = Field(None, description="The pattern that it was once part of.")


class PatternChange(Message, frozen=True, extra="forbid", str_strip_whitespace=True):
    """What is left out stays as it is. An empty name brings back the automatic one."""

    name: str | None = Field(None, max_length=200, pattern=r"^\P{Cc}*$")
    note: str | None = Field(None, max_length=10_000, pattern=r"^[\P{Cc}\t\r\n]*$")
