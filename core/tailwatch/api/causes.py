"""Why a service was slow."""

from pydantic import Field

from tailwatch.api.base import Message
from tailwatch.conventions import Stage


class Evidence(Message, frozen=True):
    what: str
    normal: float | None = Field(description="None: there is nothing to compare it with.")
    during: float
    unit: str = Field(description="Such as `ms`, `%`, `/s`, `MHz` or `tokens`. Empty for a count.")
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
