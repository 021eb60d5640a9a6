"""Sees each action through: resolves it if in doubt, judges it, rolls it back or lets it expire.

All that it goes by is stored, so it carries on after a restart.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from tailwatch import api
from tailwatch.errors import UserError
from tailwatch_analyzer.remediation.actions import Actions
from tailwatch_analyzer.remediation.measuring import measure
from tailwatch_analyzer.remediation.target import Snapshot
from tailwatch_store.control.actions import previous, unfinished
from tailwatch_store.control.database import Control
from tailwatch_store.control.models import Action
from tailwatch_store.queries import Telemetry

ACTOR = "tailwatch"
LONGEST_START = timedelta(seconds=150)  # Replicas that take longer are not waited for.
LONGEST_GAP = timedelta(seconds=3)  # Between two looks, unless tailwatch was down.
RETRY = timedelta(seconds=60)  # Of an undo that the server refused.


class Steward:
    def __init__(
        self,
        telemetry: Telemetry,
        control: Control,
        actions: Actions,
        on_fault: Callable[[Exception], None],
    ) -> None:
        self._telemetry, self._control, self._actions = telemetry, control, actions
        self._on_fault = on_fault
        self._threads: dict[str, threading.Thread] = {}

    def step(self, analyzed_at: datetime) -> None:
        """Each service has a thread, so that a server that hangs delays no other's rollback."""
        self._threads = {name: each for name, each in self._threads.items() if each.is_alive()}
        with self._control.read() as records:
            services = {action.service for action in unfinished(records, datetime.now(UTC))}
        for service in services - self._threads.keys():
            thread = threading.Thread(target=self._try, args=(service, analyzed_at), daemon=True)
            self._threads[service] = thread
            thread.start()

    def tend(self, service: str, now: datetime, analyzed_at: datetime) -> None:
        """`analyzed_at` is when all stored telemetry had last been turned into requests."""
        measured = [action.id for action in self._unfinished(service, now) if action.measuring]
        try:
            server = self._actions.look(service)
        except UserError:
            server = None
        try:
            for action_id in measured:
                self._measure(action_id, server, now, analyzed_at)
        finally:
            for action in self._unfinished(service, now):
                if action.revert_at and action.revert_at <= now:
                    self._revert(action, now)

    def _try(self, service: str, analyzed_at: datetime) -> None:
        try:
            self.tend(service, datetime.now(UTC), analyzed_at)
        except Exception as error:
            self._on_fault(error)

    def _unfinished(self, service: str, now: datetime) -> list[Action]:
        with self._control.read() as records:
            return [action for action in unfinished(records, now) if action.service == service]

    def _measure(
        self, action_id: int, server: Snapshot | None, now: datetime, analyzed_at: datetime
    ) -> None:
        with self._control.write() as records:
            action = records.get(Action, action_id)
            if server and server.revision != action.revision_after:
                action.overtaken = True
            elif not action.overtaken:
                ready = (server and server.settled) or now > action.applied_at + LONGEST_START
                if ready and not action.effective_at:
                    action.effective_at = min(now, (action.unchanged_at or now) + LONGEST_GAP)
                action.unchanged_at = now
            incident, before = action.incident, previous(records, action)
        found = measure(self._telemetry, action, incident, before, now, analyzed_at)
        with self._control.write() as records:
            action = records.get(Action, action_id)
            action.before, action.after = found.before.model_dump(), found.after.model_dump()
            if found.verdict:
                action.verdict, action.measuring = found.verdict.model_dump(mode="json"), False
                if action.rolling_back:
                    action.revert_at = now

    def _revert(self, action: Action, now: datetime) -> None:
        kind: api.ActionKind = "expiry"
        reason = f"Action {action.id} has expired."
        if action.verdict and action.rolling_back:
            kind = "rollback"
            reason = f"Action {action.id} made it worse. {action.verdict['summary']}"
        with suppress(UserError):  # It is in the log, and still due.
            self._actions.undo(action.id, ACTOR, kind, reason)
        with self._control.read() as records:
            (last,) = records.newest(Action, 1, undoes=action.id) or (None,)
        if last and last.status == "failed" and last.changes:
            with self._control.write() as records:
                due = records.get(Action, action.id)
                due.revert_at = due.revert_at and now + RETRY
