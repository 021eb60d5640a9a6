"""What the JSON API says and accepts. `tailwatch.Client` returns these classes."""

from datetime import datetime
from enum import StrEnum
from typing import Any, Literal

from pydantic import BaseModel, Field

from tailwatch.conventions import Stage

PREFIX = "/api/v1"


class Message(BaseModel, frozen=True, from_attributes=True):
    pass


class Latency(Message, frozen=True):
    """A percentile is None where there are too few requests to tell it."""

    requests: float = Field(0, description="Counted by their sampling weights.")
    errors: float = 0
    p50_ms: float | None = None
    p90_ms: float | None = None
    p99_ms: float | None = None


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
    NO_DATA = "no_data"
    LEARNING = "learning"
    HEALTHY = "healthy"


class Objective(Message, frozen=True):
    percentile: int
    limit_ms: float
    met: bool | None = Field(description="Over the last minute. None: too few requests to tell.")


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


class Evidence(Message, frozen=True):
    what: str
    normal: float | None = Field(description="None: there is nothing to compare it with.")
    during: float
    unit: Literal["ms", "%"]
    samples: int


class Cause(Message, frozen=True):
    service: str
    instance: str | None = Field(description="The replica, where one stands out from the others.")
    stage: Stage
    kind: str = Field(description="Begins with its family: cpu, gpu, network, queue, ...")
    title: str = Field(description="A few words, such as `CPU contention on replica-1`.")
    summary: str
    advice: str
    score: float = Field(description="About the natural logarithm of the slowdown.")
    evidence: list[Evidence]


class StageChange(Message, frozen=True):
    """Mean time in a stage: of normal requests, and of the slow ones in the spike."""

    stage: Stage
    normal_ms: float
    slow_ms: float


class ReplicaChange(Message, frozen=True):
    instance: str
    normal: Latency
    during: Latency


class Example(Message, frozen=True):
    trace_id: str
    instance: str
    route: str
    start_time: datetime
    duration_ms: float
    stage: Stage = Field(description="Where it lost the most time.")


class Explanation(Message, frozen=True):
    """Everything after `causes` is about the service that is blamed."""

    service: str
    summary: str = Field(description="One sentence on the cause, or on why it cannot be told.")
    causes: list[Cause] = Field(description="Best first. Empty means `cannot tell`.")
    normal: Latency = Latency()
    during: Latency = Latency()
    stages: list[StageChange] = []
    replicas: list[ReplicaChange] = []
    examples: list[Example] = []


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


class Alert(Message, frozen=True):
    """One rule that was broken: a percentile of one signal stayed above a limit."""

    id: int
    incident_id: int
    service: str
    signal: Literal["duration", "own_time", "link_gap"]
    subject: str = Field(description="The route, or for a link the caller. Empty: all routes.")
    rule: Literal["baseline", "slo"]
    percentile: int
    limit_ms: float
    summary: str
    started_at: datetime
    ended_at: datetime | None


class Incident(Message, frozen=True):
    id: int
    status: Literal["firing", "resolved"]
    environment: str
    service: str = Field(description="The service that is blamed.")
    services: list[str] = Field(description="All that are slow.")
    summary: str
    started_at: datetime
    ended_at: datetime | None
    last_data_at: datetime
    paged_at: datetime | None = Field(description="None: it was over, or old, when its data came.")
    accepted_by: str | None = Field(None, description="Who took its latency as the new normal.")
    explanation: Explanation
    pattern: Pattern | None
    alerts: list[Alert]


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


class Delivery(Message, frozen=True):
    id: int
    incident_id: int
    receiver: str = Field(description="The webhook's host. Its whole URL is a secret.")
    notice: Literal["firing", "resolved"]
    status: Literal["pending", "delivered", "abandoned"]
    attempts: int
    error: str | None
    created_at: datetime


class Status(Message, frozen=True):
    version: str
    otlp_http_port: int
    otlp_grpc_port: int
    analyzed_at: datetime | None = Field(description="When the analyzer last finished a pass.")
    webhooks: int
    failing_deliveries: int
    unmatched_slos: list[str] = Field([], description="No service of these names has been seen.")
    targets: list[str] = Field(description="The services that actions can change.")
