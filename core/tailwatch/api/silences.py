"""Times at which some incidents page nobody."""

from datetime import datetime
from typing import Self

from pydantic import AwareDatetime, Field, model_validator

from tailwatch.api.base import Message
from tailwatch.api.incident_kinds import IncidentType

LONGEST_SILENCE_DAYS = 90


class SilenceScope(Message, frozen=True):
    """An incident must match all that is given. In names, `*` stands for any text."""

    service: str | None = Field(None, min_length=1, description="The one that is blamed.")
    environment: str | None = None
    type: IncidentType | None = Field(None, description="None: any but tailwatch's own.")
    pattern_id: int | None = Field(None, ge=1, lt=2**63)


class SilenceRequest(SilenceScope, frozen=True, extra="forbid", str_max_length=1000):
    reason: str = Field(pattern=r"\S")
    starts_at: AwareDatetime | None = Field(None, description="Later: a maintenance window.")
    ends_at: AwareDatetime | None = None
    duration_s: float | None = Field(None, ge=1, le=LONGEST_SILENCE_DAYS * 86400)

    @model_validator(mode="after")
    def _is_bounded(self) -> Self:
        if (self.ends_at is None) == (self.duration_s is None):
            raise ValueError("give either ends_at or duration_s")
        if all(getattr(self, name) is None for name in SilenceScope.model_fields):
            raise ValueError('give a service, environment, type or pattern_id; service "*" is all')
        return self


class Silence(SilenceScope, frozen=True):
    id: int | None = Field(description="None for a `[[maintenance]]` window of the config.")
    starts_at: datetime
    ends_at: datetime
    author: str
    reason: str
    ended_by: str | None = Field(None, description="Who ended it early.")
