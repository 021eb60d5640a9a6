"""The `[agent]` table."""

from pathlib import Path

from pydantic import Field, HttpUrl, SecretStr

from tailwatch.config.section import Section


class Agent(Section, frozen=True):
    otlp: HttpUrl | None = Field(None, description="Base URL of the collector's OTLP/HTTP port.")
    otlp_token: SecretStr | None = Field(None, description="An ingest token of that collector.")
    ca_file: Path | None = Field(None, description="Who signed its certificate, in PEM.")
    host_name: str | None = Field(None, description="This machine, as its services name it.")
    environment: str | None = Field(None, description="Such as production or staging.")
    relay: bool = Field(True, description="Take OTLP from this machine's services and forward it.")
    max_buffer_bytes: int = Field(
        16 << 20, ge=1024, description="Most samples kept while the collector is down."
    )
