"""One receiver: which incidents it takes, and one attempt at sending to it.

Its URL and keys stay in here. Nothing that it returns holds them, so errors can be shown.
"""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cached_property
from typing import Any, NamedTuple

import httpx
import standardwebhooks

from tailwatch.api import Severity
from tailwatch.config import Webhook
from tailwatch.network import is_loopback
from tailwatch_analyzer.alerting.formats import FORMATS, alertmanager, apprise
from tailwatch_analyzer.alerting.names import matches, matches_service

TIMEOUT_S = 12
LONGEST_RETRY_AFTER_S = 3600


class Outcome(NamedTuple):
    error: str | None = None
    retry_after_s: float = 0


class Channel:
    def __init__(self, key: str, name: str, routes: Sequence[Webhook]) -> None:
        """Several tables can name one receiver. It hears once of what any of them takes."""
        self.key, self.name, self.routes = key, name, routes
        self.webhook = routes[0]
        self.format = FORMATS[self.webhook.format]

    def takes(self, severity: Severity, environment: str, services: Sequence[str]) -> bool:
        return any(
            severity in route.severities
            and any(matches(wanted, environment) for wanted in route.environments)
            and any(matches_service(wanted, name) for wanted in route.services for name in services)
            for route in self.routes
        )

    def open(self) -> None:
        """Fail now, and not at the first page, if it cannot be used."""
        _ = self._apprise if self.webhook.format == "apprise" else self._http

    def send(self, message_id: str, *bodies: dict[str, Any]) -> Outcome:
        """Only Alertmanager's API takes several bodies."""
        try:
            if self.webhook.format == "apprise":
                return Outcome(None if self._apprise(*bodies) else "Apprise could not send it.")
            return self._post(message_id, bodies)
        except Exception as failure:
            return Outcome(without_secrets(failure))

    @cached_property
    def _apprise(self) -> Callable[[dict[str, Any]], bool]:
        return apprise.notifier(self.webhook.address, self.name)

    @cached_property
    def _http(self) -> httpx.Client:
        return client_for(self.webhook.address)

    def _post(self, message_id: str, bodies: Sequence[dict[str, Any]]) -> Outcome:
        webhook, now = self.webhook, datetime.now(UTC)
        payload: object = bodies[0]
        if webhook.format == "alertmanager_api":
            payload = [alertmanager.as_posted(each, now) for each in bodies]
        elif webhook.routing_key:
            payload = bodies[0] | {"routing_key": webhook.routing_key.get_secret_value()}
        content = json.dumps(payload, ensure_ascii=False).encode(errors="replace")
        headers = {
            "content-type": "application/json",
            "webhook-id": message_id,
            "webhook-timestamp": str(int(now.timestamp())),
        }
        if webhook.secret:
            signer = standardwebhooks.Webhook(webhook.secret.get_secret_value())
            headers["webhook-signature"] = signer.sign(message_id, now, content)
        if webhook.token:
            headers["authorization"] = f"Bearer {webhook.token.get_secret_value()}"
        with self._http.stream("POST", webhook.address, content=content, headers=headers) as reply:
            if reply.is_success:
                return Outcome()
            return Outcome(
                f"It answered {reply.status_code}{self._reason(reply)}.",
                _retry_after_s(reply.headers.get("retry-after", ""), now),
            )

    def _reason(self, reply: httpx.Response) -> str:
        """Slack answers with a word such as `channel_is_archived`. Others may quote the URL."""
        word = next(reply.iter_text(), "") if self.webhook.format == "slack" else ""
        safe = re.fullmatch(r"[a-z_]{1,40}", word) and word not in self.webhook.address
        return f" ({word})" if safe else ""


def channels(webhooks: Iterable[Webhook]) -> list[Channel]:
    routes: dict[str, list[Webhook]] = {}
    for each in webhooks:
        service = each.routing_key.get_secret_value() if each.routing_key else ""
        identity = f"{each.format} {each.address} {service}"
        routes.setdefault(hashlib.sha256(identity.encode()).hexdigest()[:16], []).append(each)
    seen: Counter[str] = Counter()
    found = []
    for key, tables in routes.items():
        seen[name := tables[0].receiver] += 1
        found.append(Channel(key, name if seen[name] == 1 else f"{name} ({seen[name]})", tables))
    return found


def client_for(url: str) -> httpx.Client:
    # A proxy from the environment cannot reach this machine's loopback.
    return httpx.Client(timeout=TIMEOUT_S, trust_env=not is_loopback(httpx.URL(url).host))


def without_secrets(failure: Exception) -> str:
    """Until there is a connection, an error can quote nothing that was sent."""
    reason = f": {failure}" if isinstance(failure, httpx.ConnectError) else ""
    return f"{type(failure).__name__}{reason}."


def _retry_after_s(header: str, now: datetime) -> float:
    wait_s = 0.0
    with suppress(ValueError, TypeError, OverflowError):
        seconds = header.strip().isdecimal()
        wait_s = float(header) if seconds else (parsedate_to_datetime(header) - now).total_seconds()
    return min(max(wait_s, 0), LONGEST_RETRY_AFTER_S)
