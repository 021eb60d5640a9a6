"""Spikes, and the patterns that they recur in."""

from datetime import datetime

from pydantic import Field

from tailwatch.api.base import Message


class Spike(Message, frozen=True):
    id: int
    environment: str
    service: str
    started_at: datetime
    ended_at: datetime | None
    summary: str
    pattern_id: int | None
    incident_id: int | None = Field(description="Set if it lasted long enough to be an incident.")


class Pattern(Message, frozen=True):
    id: int
    name: str
    environment: str
    service: str
    spike_count: int
    first_seen: datetime
    last_seen: datetime
