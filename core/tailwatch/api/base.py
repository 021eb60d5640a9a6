"""What all of the API's messages share."""

from pydantic import BaseModel, Field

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
