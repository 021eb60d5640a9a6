"""Works through one webhook's notices. Each has its own thread, so one that hangs delays no other.

Delivery is at least once: a crash between a send and its record repeats the notice.
"""

import logging
import math
import threading
import time
from datetime import datetime, timedelta
from typing import Any

from tailwatch_analyzer.alerting.channel import Channel, Outcome
from tailwatch_analyzer.alerting.faults import Faults, Streak, extended
from tailwatch_analyzer.moments import at_second
from tailwatch_store.control.database import Control
from tailwatch_store.control.models import Delivery, Incident
from tailwatch_store.control.oncall import delivered_for_open_incidents
from tailwatch_store.control.records import Records

LONGEST_PAUSE_S = 30
GIVE_UP_AFTER = timedelta(hours=24)
LEAST_ATTEMPTS = 10  # A notice that waited out a long stop gets its tries too.
REPEAT_EVERY_S = 60
REPEAT_RESOLVED_FOR_S = 300  # As Alertmanager asks of its clients.

log = logging.getLogger("tailwatch")


class Sender:
    def __init__(self, control: Control, channel: Channel, faults: Faults) -> None:
        self.channel = channel
        self.work = threading.Event()
        self.failure: Streak | None = None
        self.proven = False  # It has taken a notice since the start.
        self._control, self._faults = control, faults
        self._held_until_s = 0.0
        self._retry_at_s: dict[int, float] = {}
        # Attempts that are not stored yet. On a full disk a notice must not go out over and over.
        self._unrecorded: dict[int, Delivery] = {}
        # By page: the latest body that was taken, and until when to repeat it.
        self._standing: dict[str, tuple[dict[str, Any], float]] = {}
        self._repeat_at_s = 0.0

    def load(self, records: Records) -> None:
        for delivery in delivered_for_open_incidents(records, self.channel.key):
            self._keep_standing(delivery, time.monotonic())
        for delivery in records.newest(Delivery, webhook=self.channel.key, status="pending"):
            if delivery.error and delivery.due_at:
                wait_s = delivery.due_at.timestamp() - time.time()
                self._held_until_s = max(self._held_until_s, time.monotonic() + wait_s)

    def run(self) -> None:
        while True:
            self.work.clear()
            try:
                waiting = self.step(time.monotonic())
            except Exception as error:
                self._faults.note("delivery log", error, time.time())
                waiting = True
            self.work.wait(1 if waiting else None)

    def step(self, clock_s: float) -> bool:
        """Send what is due by this monotonic clock. Return whether more is to come."""
        with self._control.read() as records:
            stored = records.newest(Delivery, webhook=self.channel.key, status="pending")
        deliveries = [self._unrecorded.get(each.id, each) for each in reversed(stored)]
        # An incident's notices keep their order. One that is refused holds up no other incident.
        held_up: set[int | str] = set()
        began_s = time.monotonic()
        for delivery in deliveries:
            line = delivery.incident_id or delivery.page
            now_s = clock_s + time.monotonic() - began_s
            if line not in held_up and self._is_due(delivery, now_s):
                self._attempt(delivery, now_s)
                self._record()
                time.sleep(self.channel.format.pause_s)
            if delivery.status == "pending":
                held_up.add(line)
        if self._standing and clock_s >= max(self._repeat_at_s, self._held_until_s):
            self._repeat(clock_s)
        self._record()
        return bool(held_up or self._standing or self._unrecorded)

    def note(self, outcome: Outcome) -> None:
        if outcome.error is None:
            self.proven = True
            self.failure = self.failure if self._retry_at_s else None
            return
        if self.failure is None:
            message = "The webhook %s failed and will be retried. %s"
            log.warning(message, self.channel.name, outcome.error)
        self.failure = extended(self.failure, outcome.error, time.time())

    def _is_due(self, delivery: Delivery, clock_s: float) -> bool:
        later = not delivery.attempts and delivery.due_at and delivery.due_at > _now()
        at_s = max(self._retry_at_s.get(delivery.id, 0), self._held_until_s)
        return delivery.status == "pending" and not later and clock_s >= at_s

    def _attempt(self, delivery: Delivery, clock_s: float) -> None:
        """Even a 4xx is retried: a page must not be lost."""
        began_s = time.monotonic()
        outcome = self.channel.send(message_id(delivery), delivery.body)
        clock_s += time.monotonic() - began_s
        delivery.error, delivery.tried_at = outcome.error, _now()
        delivery.due_at = _now(outcome.retry_after_s) if outcome.retry_after_s else None
        self._held_until_s = clock_s + outcome.retry_after_s if outcome.retry_after_s else 0
        pause_s = min(2 ** min(delivery.attempts, 8), LONGEST_PAUSE_S)
        delivery.attempts += 1
        self._retry_at_s[delivery.id] = clock_s + pause_s
        self._unrecorded[delivery.id] = delivery
        if outcome.error is None or self._is_hopeless(delivery):
            delivery.status = "abandoned" if outcome.error else "delivered"
            del self._retry_at_s[delivery.id]
            self._keep_standing(delivery, clock_s)
        self.note(outcome)

    def _is_hopeless(self, delivery: Delivery) -> bool:
        if delivery.attempts < LEAST_ATTEMPTS or _now() - delivery.created_at < GIVE_UP_AFTER:
            return False
        with self._control.read() as records:
            incident_id = delivery.incident_id
            return incident_id is None or bool(records.get(Incident, incident_id).ended_at)

    def _record(self) -> None:
        if not self._unrecorded:
            return
        try:
            with self._control.write() as records:
                for delivery in self._unrecorded.values():
                    records.save(delivery)
        except Exception as error:
            self._faults.note("delivery log", error, time.time())
        else:
            self._unrecorded.clear()

    def _keep_standing(self, delivery: Delivery, clock_s: float) -> None:
        if self.channel.format.repeated and delivery.incident_id:
            until_s = clock_s + REPEAT_RESOLVED_FOR_S if "endsAt" in delivery.body else math.inf
            self._standing[delivery.page] = delivery.body, until_s

    def _repeat(self, clock_s: float) -> None:
        bodies = (body for body, _ in self._standing.values())
        outcome = self.channel.send(f"msg_repeat_{time.time_ns()}", *bodies)
        self.note(outcome)
        self._held_until_s = clock_s + outcome.retry_after_s
        self._repeat_at_s = clock_s + (LONGEST_PAUSE_S / 3 if outcome.error else REPEAT_EVERY_S)
        if outcome.error is None:
            self._standing = {k: each for k, each in self._standing.items() if each[1] > clock_s}


def message_id(delivery: Delivery) -> str:
    """The same for every attempt, so a receiver can tell a repeat."""
    return f"msg_{delivery.id}_{delivery.created_at.timestamp() * 1000:.0f}"


def _now(later_s: float = 0) -> datetime:
    return at_second(time.time() + later_s)
