"""The `[store]` table."""

from typing import Annotated

from pydantic import Field

from tailwatch.config.section import Section

Days = Annotated[float, Field(gt=0, le=36_500)]


class Store(Section, frozen=True):
    """Days count from when data arrived, so imported history stays as long as live data does."""

    keep_days: Days = Field(14, description="How long spans, requests, links and metrics stay.")
    keep_minutes_days: Days = Field(90, description="How long latency by the minute stays.")
    keep_hours_days: Days = Field(730, description="How long latency by the hour stays.")
    max_gb: float = Field(20, ge=0.01, le=1e9, description="Most disk that the data may use.")
