"""The whole config."""

from pathlib import Path
from typing import Self

from pydantic import (
    Field,
    HttpUrl,
    model_validator,
)

from tailwatch.config.adapters import Adapter
from tailwatch.config.agent import Agent
from tailwatch.config.collector import Collector
from tailwatch.config.scrape import Histogram, Scrape
from tailwatch.config.section import Port, Section
from tailwatch.config.security import Tls, Token
from tailwatch.config.serve import Serve
from tailwatch.config.slos import Slo
from tailwatch.config.store import Store
from tailwatch.config.targets import Target
from tailwatch.config.webhooks import Heartbeat, Maintenance, Webhook
from tailwatch.network import local_url


class Config(Section, frozen=True):
    data: Path = Path("tailwatch-data")
    host: str = "127.0.0.1"
    port: Port = 8400
    otlp_http_port: Port = 4318
    otlp_grpc_port: Port = 4317
    public_url: HttpUrl | None = Field(None, description="Where on-call reaches the dashboard.")
    slo: tuple[Slo, ...] = ()
    webhook: tuple[Webhook, ...] = ()
    maintenance: tuple[Maintenance, ...] = ()
    heartbeat: Heartbeat | None = None
    target: tuple[Target, ...] = ()
    tls: Tls | None = None
    token: tuple[Token, ...] = ()
    scrape: tuple[Scrape, ...] = ()
    histogram: tuple[Histogram, ...] = ()
    adapter: tuple[Adapter, ...] = ()
    collector: Collector = Collector()
    serve: Serve = Serve()
    store: Store = Store()
    agent: Agent = Agent()

    @property
    def dashboard_url(self) -> str:
        """Where links lead."""
        own = local_url(self.host, self.port, tls=self.tls is not None)
        return str(self.public_url or own).rstrip("/")

    @model_validator(mode="after")
    def _one_for_each_service(self) -> Self:
        slos = [slo.name for slo in self.slo]
        for table, services in (("slo", slos), ("target", [each.service for each in self.target])):
            if twice := {name for name in services if services.count(name) > 1}:
                raise ValueError(f"service {min(twice)!r} has two [[{table}]] tables; keep one")
        return self
