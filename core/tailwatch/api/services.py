"""Services, and their latency and readings over time."""

from datetime import datetime
from enum import StrEnum

from pydantic import Field

from tailwatch.api.base import Latency, Message
from tailwatch.api.slos import Objective


class LatencyPoint(Latency, frozen=True):
    time: datetime = Field(description="The start of the step.")


class LatencySeries(Message, frozen=True):
    step_s: int
    points: list[LatencyPoint] = Field(description="Every step, with or without requests.")


class MetricSeries(Message, frozen=True):
    name: str
    source: str = Field(description="The replica, host or GPU that it was read from.")
    times: list[datetime]
    values: list[float]


class ServiceState(StrEnum):
    """In order of trouble."""

    FIRING = "firing"  # It is part of an open incident.
    SPIKING = "spiking"  # It is slow, but has not been for long enough to page.
    WARNING = "warning"  # It has an open incident that can wait.
    NO_DATA = "no_data"
    LEARNING = "learning"
    HEALTHY = "healthy"


class Service(Message, frozen=True):
    name: str
    environment: str
    state: ServiceState
    last_seen: datetime
    rate_per_s: float
    recent: Latency = Field(description="The last minute.")
    usual: Latency = Field(description="The learned baseline.")
    objectives: list[Objective]
    incident_id: int | None
