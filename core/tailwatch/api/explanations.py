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


class Distinction(Message, frozen=True):
    """Something that holds for far more of the slow requests than of the others."""

    attribute: str
    condition: str = Field(description="Such as `is acme`, `is 2048 or more` or `is absent`.")
    slow_share: float = Field(description="0 to 1, as is `other_share`.")
    other_share: float
    slow_samples: int
    other_samples: int
    same_as: list[str] = Field([], description="Attributes that pick out the same requests.")


class Mover(Message, frozen=True):
    """A metric that left its normal level with the latency, or before it."""

    name: str
    source: str = Field(description="Its replica or host, and its labels.")
    unit: str = Field(description="That of `normal` and `during`. A counter is given as a rate.")
    normal: float
    during: float
    lead_s: float | None = Field(
        description="How long before the latency it moved: 0 if its readings show no difference, "
        "None if none was taken just before."
    )
    others: int = Field(0, description="How many more series of this name moved.")

    @property
    def where(self) -> str:
        more = f" and {self.others} more" if self.others else ""
        return f"on {self.source}{more}" if self.source else more.strip()

    @property
    def when(self) -> str:
        if self.lead_s is None:
            return "unknown"
        if not self.lead_s:
            return "together"
        return f"{abs(self.lead_s):.0f} s {'before' if self.lead_s > 0 else 'after'}"


class Period(Message, frozen=True):
    start: datetime
    end: datetime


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
    attributes: list[Distinction] = Field([], description="The most telling first.")
    metrics: list[Mover] = Field([], description="The most telling first.")
    environment: str = ""
    period: Period | None = Field(None, description="What was explained.")
    normal_period: Period | None = Field(None, description="What it was compared with.")
