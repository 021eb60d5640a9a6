"""A slowdown set against normal times."""

from datetime import datetime

from pydantic import Field

from tailwatch.api.base import Latency, Message
from tailwatch.api.causes import Cause
from tailwatch.conventions import Stage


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
