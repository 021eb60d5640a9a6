"""Webhooks. A notice is stored with the change that it reports, and sent until it is taken."""

import threading
import time
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from tailwatch import api
from tailwatch.config import Config
from tailwatch.errors import NotFound, UserError
from tailwatch_analyzer.alerting.channel import channels
from tailwatch_analyzer.alerting.faults import Faults
from tailwatch_analyzer.alerting.page import Page, own_page
from tailwatch_analyzer.alerting.sender import Sender
from tailwatch_store.control.database import Control
from tailwatch_store.control.models import Delivery
from tailwatch_store.control.records import Records

FAILING_AFTER_S = 30
TEST_LASTS = timedelta(minutes=1)  # Alertmanager waits half a minute before it tells anyone.


class Outbox:
    def __init__(self, control: Control, config: Config, faults: Faults) -> None:
        self.config = config
        self.senders = {
            each.key: Sender(control, each, faults) for each in channels(config.webhook)
        }
        self._control, self._faults = control, faults

    def failing(self, now_s: float) -> set[str]:
        return {
            key
            for key, sender in self.senders.items()
            if (failure := sender.failure) and now_s - failure.first_s >= FAILING_AFTER_S
        }

    def audience(
        self,
        type: api.IncidentType,
        severity: api.Severity,
        environment: str,
        services: Sequence[str],
    ) -> set[str]:
        """If no working webhook takes tailwatch's own critical trouble, all that work are told."""
        senders = self.senders.items()
        routed = {k for k, each in senders if each.channel.takes(severity, environment, services)}
        if type is not api.IncidentType.TAILWATCH or severity is not api.Severity.CRITICAL:
            return routed
        working = set(self.senders) - self.failing(time.time())
        return routed & working or working or routed

    def put(
        self, records: Records, webhook: str, notice: api.Notice, page: Page, now: datetime
    ) -> None:
        if notice not in self.senders[webhook].channel.format.left_out:
            records.add(self._delivery(webhook, notice, page, now))

    def wake(self) -> None:
        for sender in self.senders.values():
            sender.work.set()

    def start(self) -> None:
        for sender in self.senders.values():
            sender.channel.open()
        try:
            with self._control.write() as records:
                for delivery in records.newest(Delivery, status="pending"):
                    if delivery.webhook not in self.senders:
                        delivery.status, delivery.error = "abandoned", "No longer in the config."
        except Exception as error:  # On a full disk, on-call must still hear of it.
            self._faults.note("delivery log", error, time.time())
        for sender in self.senders.values():
            with self._control.read() as records:
                sender.load(records)
            threading.Thread(target=sender.run, name="webhook", daemon=True).start()

    def test(self, name: str | None) -> list[api.Delivery]:
        """Send a made-up page, once. One that is taken is resolved a minute later."""
        if not self.senders:
            raise UserError("There is no webhook to test. Add a [[webhook]] to the config.")
        names = {key: sender.channel.name for key, sender in self.senders.items()}
        if not (chosen := [key for key in names if name in (None, names[key])]):
            raise NotFound(f"No webhook is named {name!r}. There are: {', '.join(names.values())}.")
        with ThreadPoolExecutor(len(chosen)) as pool:
            return list(pool.map(self._test, chosen))

    def _test(self, webhook: str) -> api.Delivery:
        now, sender = datetime.now(UTC), self.senders[webhook]
        summary = "This is a test, and nothing is wrong. It resolves by itself in a minute."
        key = f"test-{uuid.uuid4().hex[:12]}"
        page = replace(
            own_page(key, summary, now, self.config.dashboard_url),
            title="a page from tailwatch",
            severity=min(sender.channel.webhook.severities, key=list(api.Severity).index),
            test=True,
        )
        delivery = self._delivery(webhook, api.Notice.TEST, page, now)
        outcome = sender.channel.send(f"msg_{key}", delivery.body)
        delivery.status = "abandoned" if outcome.error else "delivered"
        delivery.error, delivery.attempts, delivery.tried_at = outcome.error, 1, datetime.now(UTC)
        with self._control.write() as records:
            records.add(delivery)
            if outcome.error is None:
                over = replace(page, ended_at=now + TEST_LASTS, summary="The test is over.")
                ending = self._delivery(webhook, api.Notice.RESOLVED, over, now)
                ending.due_at = over.ended_at
                records.add(ending)
                sender.note(outcome)
        sender.work.set()
        return api.Delivery.model_validate(delivery)

    def _delivery(self, webhook: str, notice: api.Notice, page: Page, now: datetime) -> Delivery:
        channel = self.senders[webhook].channel
        return Delivery(
            incident_id=page.incident_id,
            page=page.key,
            webhook=webhook,
            receiver=channel.name,
            notice=notice,
            body=channel.format.body(notice, page),
            created_at=now,
        )
