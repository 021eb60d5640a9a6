"""The `[collector]` table."""

from pydantic import (
    Field,
)

from tailwatch.config.section import Section


class Collector(Section, frozen=True):
    max_body_bytes: int = Field(64 << 20, ge=1024, description="Largest export, once inflated.")
    max_queue_bytes: int = Field(
        256 << 20, ge=1024, le=256 << 20, description="Most telemetry that may wait for a commit."
    )
    keep_sensitive: bool = Field(False, description="Store prompts, completions and credentials.")
    sample_host: bool = Field(True, description="Sample this machine's CPU, memory and GPUs.")
