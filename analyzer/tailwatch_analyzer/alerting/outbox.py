"""Webhooks. A notice is stored with the change that it reports, and sent until it is taken.

Delivery is at least once: a crash between a send and its record repeats the notice.
"""

import hashlib
import logging
import threading
import time
from collections.abc import Container, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import httpx

from tailwatch.config import Webhook
from tailwatch.network import is_loopback
from tailwatch_store.control.database import Control
from tailwatch_store.control.models import Delivery
from tailwatch_store.control.records import Records

TIMEOUT_S = 15
LONGEST_PAUSE_S = 30
GIVE_UP_AFTER = timedelta(hours=24)

log = logging.getLogger("tailwatch")


class Outbox:
    def __init__(self, control: Control, webhooks: Sequence[Webhook]) -> None:
        senders = (_Sender(control, webhook) for webhook in webhooks)
        self._senders = {sender.key: sender for sender in senders}
        self._control = control

    def put(
        self,
        records: Records,
        incident_id: int,
        notice: str,
        body: dict[str, Any],
        now: datetime,
        skip: Container[str],
    ) -> None:
        for sender in (each for key, each in self._senders.items() if key not in skip):
            addressee = {"webhook": sender.key, "receiver": sender.receiver}
            message = {"incident_id": incident_id, "notice": notice, "body": body}
            records.add(Delivery(**addressee, **message, created_at=now))

    def is_configured(self, webhook: str) -> bool:
        return webhook in self._senders

    def wake(self) -> None:
        for sender in self._senders.values():
            sender.work.set()

    def start(self) -> None:
        """Each webhook has its own thread, so one that hangs delays no other."""
        with self._control.write() as records:
            for delivery in records.newest(Delivery, status="pending"):
                if delivery.webhook not in self._senders:
                    delivery.status, delivery.error = "abandoned", "No longer in the config."
        for sender in self._senders.values():
            threading.Thread(target=sender.run, name="webhook", daemon=True).start()


class _Sender:
    def __init__(self, control: Control, webhook: Webhook) -> None:
        url = webhook.url.get_secret_value()
        self.key = hashlib.sha256(str(url).encode()).hexdigest()[:16]
        self.receiver = f"{url.host}:{url.port}"
        self.work = threading.Event()
        self._url = str(url)
        self._control = control
        self._retry_at_s: dict[int, float] = {}

    def run(self) -> None:
        # A proxy from the environment cannot reach this machine's loopback.
        local = is_loopback(httpx.URL(self._url).host)
        with httpx.Client(timeout=TIMEOUT_S, trust_env=not local) as http:
            while True:
                self.work.clear()
                try:
                    waiting = self._send_what_is_due(http)
                except Exception:
                    log.exception("Cannot work through the outbox; trying again.")
                    waiting = True
                self.work.wait(1 if waiting else None)

    def _send_what_is_due(self, http: httpx.Client) -> bool:
        with self._control.read() as records:
            pending = records.newest(Delivery, webhook=self.key, status="pending")
        # An incident's notices keep their order. One that is refused holds up no other incident.
        held_up = set()
        for delivery in reversed(pending):
            due = time.monotonic() >= self._retry_at_s.get(delivery.id, 0)
            if delivery.incident_id in held_up or not (due and self._send(http, delivery)):
                held_up.add(delivery.incident_id)
        return bool(held_up)

    def _send(self, http: httpx.Client, delivery: Delivery) -> bool:
        """Return whether it is settled. Even a 4xx is retried: a page must not be lost."""
        try:
            with http.stream("POST", self._url, json=delivery.body) as reply:
                error = None if reply.is_success else f"It answered {reply.status_code}."
        except httpx.HTTPError as failure:
            error = f"{type(failure).__name__}: {failure}".removesuffix(": ")
        expired = datetime.now(UTC) - delivery.created_at > GIVE_UP_AFTER
        status = "delivered" if error is None else "abandoned" if expired else "pending"
        pause_s = min(2 ** min(delivery.attempts, 8), LONGEST_PAUSE_S)
        self._retry_at_s[delivery.id] = time.monotonic() + pause_s
        with self._control.write() as records:
            stored = records.get(Delivery, delivery.id)
            stored.status, stored.error, stored.attempts = status, error, delivery.attempts + 1
        if error and not delivery.attempts:
            log.warning("The webhook at %s failed and will be retried. %s", self.receiver, error)
        if status != "pending":
            del self._retry_at_s[delivery.id]
        return status != "pending"
