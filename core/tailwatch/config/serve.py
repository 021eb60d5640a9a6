"""The `[serve]` table."""

from pydantic import (
    Field,
    HttpUrl,
)

from tailwatch.config.section import Credential, Port, Section
from tailwatch.policy import Policy


class Serve(Section, frozen=True):
    name: str | None = Field(None, description="The model's and the service's name.")
    host: str = "127.0.0.1"
    port: Port = 8500
    replicas: int = Field(1, ge=1, le=256)
    threads: int = Field(1, ge=1, le=256, description="Threads of each replica's model calls.")
    max_body_bytes: int = Field(16 << 20, ge=1024, description="Largest request.")
    otlp: HttpUrl | None = Field(None, description="Base URL of an OTLP/HTTP collector.")
    otlp_token: Credential | None = Field(None, description="An ingest token of that collector.")
    policy: Policy = Policy()
