"""Two sets of requests side by side, and the deploys between them."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Literal

from pydantic import Field

from tailwatch.api.base import Message

_Line = Annotated[str, Field(max_length=500, pattern=r"^\P{Cc}*$")]


class NewDeploy(Message, frozen=True, extra="forbid", coerce_numbers_to_str=True):
    service: _Line = Field(min_length=1)
    environment: _Line | None = Field(None, description="Needed if the service is in several.")
    version: _Line = ""
    description: _Line = ""
    at: datetime | None = Field(None, description="Default: now. UTC if it has no zone.")
    rollback: bool = False


class Deploy(Message, frozen=True):
    id: int
    environment: str
    service: str
    version: str
    previous_version: str | None
    at: datetime
    rollback: bool
    source: Literal["api", "telemetry"]
    description: str
    actor: str | None = Field(description="Who posted it.")


class Arm(Message, frozen=True, extra="forbid", coerce_numbers_to_str=True):
    """Which requests are on one side: those with a value, those of a time range, or both."""

    value: _Line | None = Field(None, description="Of what the comparison is `by`.")
    start: datetime | None = None
    end: datetime | None = Field(None, description="Not included.")


class ComparisonRequest(Message, frozen=True, extra="forbid", allow_inf_nan=False):
    """With no values and the same range on both sides, it compares the two newest values."""

    service: _Line | None = Field(None, description="Needed if there are several.")
    environment: _Line | None = Field(None, description="Needed if the service is in several.")
    route: _Line | None = None
    model: _Line | None = None
    by: _Line = Field(
        "version",
        min_length=1,
        description="version, model, hardware, instance, host, or a span or resource attribute.",
    )
    baseline: Arm = Arm()
    candidate: Arm = Arm()
    measure: Literal["duration", "first_token", "per_token"] | None = Field(
        None, description="Default: the duration, or for an LLM both token times."
    )
    percentiles: list[Annotated[float, Field(gt=0, lt=100)]] = Field(
        [50, 90, 99], min_length=1, max_length=10
    )
    confidence: float = Field(0.95, ge=0.5, le=0.9999, description="Of all intervals together.")
    max_slowdown: float | None = Field(None, ge=0, le=100, description="0.05 allows 5%.")
    max_error_rise: float | None = Field(None, ge=0, le=1, description="0.01 allows one point.")


class Finding(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    CANNOT_TELL = "cannot_tell"


class Difference(Message, frozen=True):
    """For a percentile, a change of 0.1 is 10% slower. For errors, it is ten points more."""

    what: str = Field(description="Such as `p99`, or `errors`.")
    baseline: float | None = Field(description="In ms, or for errors a ratio, at the common mix.")
    candidate: float | None
    change: float | None
    low: float | None = Field(description="The confidence interval of the change. None: no bound.")
    high: float | None
    limit: float = Field(description="It passes only if `high` is within this.")
    verdict: Finding


class ArmFound(Message, frozen=True):
    label: str
    start: datetime | None = Field(description="Of the requests that were compared.")
    end: datetime | None
    requests: float = Field(description="Counted by their sampling weights.")
    samples: int


class Comparison(Message, frozen=True):
    verdict: Finding
    summary: str
    environment: str
    service: str
    measure: str = Field(description="Of several, the one with the worst verdict.")
    confidence: float
    baseline: ArmFound
    candidate: ArmFound
    percentiles: list[Difference]
    errors: Difference
    side_by_side: bool = Field(description="The arms ran at the same time, and are paired by it.")
    mix_overlap: float = Field(description="1: the same routes and input sizes. 0: none shared.")
    notes: list[str]
