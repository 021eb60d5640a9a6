"""What the JSON API says of single traces, and of the whole spread of latency."""

from datetime import datetime
from typing import Any

from pydantic import Field

from tailwatch.api import Message


class Heatmap(Message, frozen=True):
    step_s: int
    times: list[datetime] = Field(description="The start of each column.")
    bounds_ms: list[float] = Field(description="Row i is from bounds_ms[i] to bounds_ms[i + 1].")
    requests: list[list[float]] = Field(description="By row, then column; weighted.")
    errors: list[list[float]]


class Span(Message, frozen=True):
    span_id: str
    parent_span_id: str | None
    environment: str
    service: str
    instance: str
    name: str
    kind: str
    start_time: datetime
    duration_ms: float
    failed: bool
    status_message: str | None
    attributes: dict[str, Any]
    events: list[Any]


class Trace(Message, frozen=True):
    trace_id: str
    spans: list[Span] = Field(description="In order of their start.")
    truncated: bool = Field(description="Whether it has later spans than these.")
