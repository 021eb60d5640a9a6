"""The `[collector]` table."""

from typing import Annotated

from pydantic import Field

from tailwatch.config.section import Section


class Collector(Section, frozen=True):
    max_body_bytes: int = Field(64 << 20, ge=1024, description="Largest export, once inflated.")
    max_queue_bytes: int = Field(
        256 << 20, ge=1024, le=256 << 20, description="Most telemetry that may wait for a commit."
    )
    max_services: int = Field(5000, ge=1, description="Most services active in an hour.")
    max_series: int = Field(1_000_000, ge=1, description="Most metric series active in an hour.")
    sample_rates: dict[str, Annotated[float, Field(ge=1e-9, le=1)]] = Field(
        {}, description="The share of its traces that a service sends, if its spans do not say."
    )
    keep_sensitive: bool = Field(False, description="Store prompts, completions and credentials.")
    sample_host: bool = Field(True, description="Sample this machine's CPU, memory and GPUs.")
