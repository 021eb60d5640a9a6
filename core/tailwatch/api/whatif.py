"""What recorded traffic would have seen under other settings."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import Field

from tailwatch.api.base import Message
from tailwatch.policy import MAX_REPLICAS

_Name = Annotated[str, Field(max_length=500)]
_Limit = Annotated[float, Field(gt=0, le=1e9)]


class WhatIfRequest(Message, frozen=True, extra="forbid", allow_inf_nan=False):
    """With no incident and no times, it replays the end of the record."""

    service: _Name | None = Field(None, description="Needed if several have a record.")
    environment: _Name | None = Field(None, description="Needed if the service is in several.")
    incident_id: int | None = Field(None, description="Gives the service and the times.")
    start: datetime | None = None
    end: datetime | None = Field(None, description="Not included.")
    changes: list[dict[str, Any]] = Field(
        [],
        max_length=20,
        description="Each is part of a policy, and is replayed by itself. A null is the default.",
        examples=[[{"routing": "least_outstanding"}, {"scaling": {"replicas": 4}}]],
    )
    traffic: float = Field(1, ge=0.01, le=100, description="A multiple of the recorded traffic.")
    search: bool = Field(False, description="Find the cheapest settings that meet the SLO.")
    max_replicas: int = Field(32, ge=1, le=MAX_REPLICAS, description="Most that the search tries.")
    p50_ms: _Limit | None = Field(None, description="With `p99_ms`, in place of the config's SLO.")
    p99_ms: _Limit | None = None


class Estimate(Message, frozen=True):
    """The range spans what the record leaves open. It is no confidence interval."""

    value: float
    low: float
    high: float


class Observed(Message, frozen=True):
    """What really happened. Percentiles are of the requests that the model answered."""

    requests: int
    p50_ms: float | None
    p99_ms: float | None
    shed_ratio: float
    replicas: float


class Prediction(Message, frozen=True):
    """With no `shed_ratio` the record cannot tell, and the notes say why."""

    change: dict[str, Any]
    traffic: float
    p50_ms: Estimate | None = Field(None, description="Of the requests that the model answers.")
    p99_ms: Estimate | None = None
    shed_ratio: Estimate | None = Field(
        None, description="Refused, expired, given up by the caller, or left to the fallback."
    )
    replicas: Estimate | None = Field(None, description="The cost: how many run, on average.")
    meets_slo: bool | None = Field(None, description="Over all of the range. None with no SLO.")
    notes: list[str] = Field([], description="What the replay had to assume.")


class ReplayCheck(Message, frozen=True):
    """The replay of the recorded settings and traffic, against what really happened."""

    reproduced: bool = Field(description="If not, do not trust the predictions.")
    summary: str
    observed: Observed
    replayed: Prediction


class WhatIf(Message, frozen=True):
    environment: str
    service: str
    start: datetime
    end: datetime
    slo_ms: dict[float, float] = Field(description="The limits, by percentile.")
    check: ReplayCheck
    unchanged: Prediction = Field(description="The recorded settings, at the traffic asked for.")
    predictions: list[Prediction] = Field(description="One for each change, in their order.")
    cheapest: Prediction | None = Field(
        description="Of the search. If nothing meets the SLO, it is what came closest."
    )
    notes: list[str]
