"""Which target a service has: one that the config lists, or one that has registered."""

import ssl
import time
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import httpx

from tailwatch.config.targets import Offer, Target
from tailwatch.errors import Conflict, NotFound, UserError
from tailwatch.tls import pinned
from tailwatch_analyzer.remediation.model_server import ModelServer
from tailwatch_analyzer.remediation.registry import MAX_SERVICES, Registry
from tailwatch_analyzer.remediation.target import Controllable


class Targets:
    def __init__(self, targets: Sequence[Target]) -> None:
        self._configured = {
            target.service: ModelServer(target, _trusting(target.ca_file)) for target in targets
        }
        self._registry = Registry()

    @property
    def services(self) -> list[str]:
        return sorted({*self._configured, *self._registry.targets(time.monotonic())})

    def register(self, offer: Offer) -> None:
        if offer.service in self._configured:
            raise Conflict(f"The config has a [[target]] for {offer.service!r}, which is kept.")
        _trusting(offer.certificate)
        self._registry.add(offer, time.monotonic())

    def of(self, service: str) -> Controllable:
        return self.model_server(service)

    def model_server(self, service: str) -> ModelServer:
        if service in self._configured:
            return self._configured[service]
        if offer := self._registry.targets(time.monotonic()).get(service):
            return ModelServer(offer, _trusting(offer.certificate))
        raise NotFound(
            f"tailwatch cannot change {service!r}. If it runs on `tailwatch serve`, start "
            "that with --register, or add a [[target]] with its service and url to the config."
        )


@lru_cache(MAX_SERVICES)
def _trusting(trusted: Path | str | None) -> httpx.Client:
    """A file of authorities, or one certificate, or else the public authorities."""
    # An order that fails on a connection that had gone stale would be in doubt for no reason.
    limits = httpx.Limits(max_keepalive_connections=0)
    try:
        if isinstance(trusted, Path):
            verify = ssl.create_default_context(cafile=trusted)
        else:
            verify = pinned(trusted) if trusted else httpx.create_ssl_context(trust_env=False)
        return httpx.Client(verify=verify, limits=limits, trust_env=False)
    except (OSError, TypeError) as error:
        what = f"the ca_file {trusted}" if isinstance(trusted, Path) else "that certificate"
        raise UserError(f"Cannot use {what}: {error}. Give a certificate in PEM.") from None
