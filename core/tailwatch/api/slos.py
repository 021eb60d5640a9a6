"""Objectives and their error budgets."""

from pydantic import Field

from tailwatch.api.base import Message


class Objective(Message, frozen=True):
    percentile: float
    limit_ms: float
    met: bool | None = Field(description="Over the last minute. None: too few requests to tell.")
