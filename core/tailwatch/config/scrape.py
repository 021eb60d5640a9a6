"""The `[[scrape]]` and `[[histogram]]` tables: Prometheus targets, and latency histograms."""

from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    Field,
    FilePath,
    HttpUrl,
    IPvAnyAddress,
    Secret,
    SecretStr,
    model_validator,
)

from tailwatch.config.section import Port, Section


def checked_address(address: str) -> str:
    """Raise ValueError unless it is `host:port` or an HTTP URL."""
    try:
        url = urlsplit(address if "://" in address else f"http://{address}")
        valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        valid = False
    if valid and "@" in url.netloc:
        raise ValueError("a target must not hold credentials; set token or token_file")
    if not valid or not address.isprintable() or " " in address:
        raise ValueError(f"{address[:100]!r} is not host:port or an http(s) URL")
    return address


class Scrape(Section, frozen=True):
    service: str = Field(min_length=1, description="What Prometheus calls the job.")
    environment: str = ""
    namespace: str = ""
    labels: dict[str, str] = Field(default_factory=dict, max_length=64)

    targets: tuple[Annotated[str, AfterValidator(checked_address)], ...] = ()
    files: tuple[Path, ...] = Field((), description="file_sd, JSON or YAML. `*` may be used.")
    http_sd: Secret[HttpUrl] | None = None
    http_sd_token: SecretStr | None = None
    dns: tuple[str, ...] = ()
    dns_type: Literal["A", "AAAA", "SRV"] = "SRV"
    port: Port | None = Field(None, description="Of the targets that A or AAAA records name.")
    dns_server: IPvAnyAddress | None = Field(None, description="Instead of the system's.")
    dns_server_port: Port = 53
    refresh_s: float = Field(30, ge=0.1, description="How often targets are discovered anew.")

    scheme: Literal["http", "https"] = "http"
    path: str = Field("/metrics", pattern=r"^/\S*$")
    interval_s: float = Field(5, ge=0.1, le=300)
    timeout_s: float = Field(5, gt=0, le=300, description="For a whole scrape.")
    token: SecretStr | None = None
    token_file: FilePath | None = Field(None, description="Read at each scrape, so it may rotate.")
    ca_file: FilePath | None = None

    keep: tuple[str, ...] = Field((), description="Names to store though the default drops them.")
    drop: tuple[str, ...] = Field((), description="Names not to store. `*` may be used in both.")
    max_body_bytes: int = Field(16 << 20, ge=1024, description="Once inflated.")
    max_series: int = Field(20_000, ge=1, description="Of one target, not counting those dropped.")
    max_targets: int = Field(1000, ge=1)

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if not (self.targets or self.files or self.http_sd or self.dns):
            raise ValueError("set targets, files, http_sd or dns")
        if self.dns and self.dns_type != "SRV" and self.port is None:
            raise ValueError(f"{self.dns_type} records name no port, so set port")
        if self.token and self.token_file:
            raise ValueError("set token or token_file, not both")
        if len(self.targets) > self.max_targets:
            raise ValueError(f"there are more than {self.max_targets} targets; raise max_targets")
        return self


class Histogram(Section, frozen=True):
    """A histogram of request durations, besides those that are known."""

    name: str = Field(min_length=1, description="Without `_bucket`.")
    unit: Literal["s", "ms", "us", "ns"] = "s"
