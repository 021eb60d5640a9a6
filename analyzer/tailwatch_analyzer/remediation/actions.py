"""Previews, applies and undoes actions, one at a time for each service."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial

from tailwatch import api
from tailwatch.errors import Conflict, NotFound, Unavailable, UserError
from tailwatch_analyzer.remediation import changes
from tailwatch_analyzer.remediation.journal import Journal, retire
from tailwatch_analyzer.remediation.target import Controllable, Snapshot, stale_revision
from tailwatch_store.control.actions import later_in_force
from tailwatch_store.control.database import Control
from tailwatch_store.control.models import Action, Incident

TURN_S = 20  # The longest wait for another action on the same service.
MOST_RECALLED = 100  # How far back a repeated request is recognized.


class Superseded(Conflict):
    """Nothing of an action is left to undo."""


class Actions:
    def __init__(self, control: Control, target_of: Callable[[str], Controllable]) -> None:
        self._control, self._target_of = control, target_of
        self._journal = Journal(control)
        self._turns: dict[str, threading.Lock] = {}

    def preview(self, request: api.ActionRequest) -> api.Preview:
        target = self._target_of(request.service)
        return self._preview(request, target, target.read())

    def apply(self, request: api.ActionRequest, actor: str) -> api.Action:
        """A request that is refused leaves no entry. One that fails on its way does."""
        target = self._target_of(request.service)
        entry = Action(
            kind="restart" if request.restart else "change",
            service=request.service,
            incident_id=self._incident_id(request),
            actor=actor,
            summary=_asked(request),
            reason=request.reason,
            request=request.model_dump(mode="json"),
        )
        with self._turn(request.service):
            try:
                now = self._journal.settle(request.service, target)
                if done := self._done_already(request, now):
                    return done
                preview = self._preview(request, target, now)
            except Unavailable as error:
                self._journal.note_failure(entry, error)
                raise
            entry.summary, entry.revision = preview.summary, now.revision
            entry.replicas = now.replicas
            entry.changes = [change.model_dump() for change in preview.changes]
            if request.expires_after_s:
                entry.expires_at = datetime.now(UTC) + timedelta(seconds=request.expires_after_s)
            if replica := preview.request.restart:
                return self._journal.carry_out(entry, lambda: target.restart(now.revision, replica))
            values = {change.key: change.after for change in preview.changes}
            return self._journal.carry_out(entry, partial(target.change, now.revision, values))

    def undo(
        self, action_id: int, actor: str, kind: api.ActionKind = "undo", reason: str = ""
    ) -> api.Action:
        """Put back the settings that are still as the action left them."""
        action = self._stored(action_id)
        if action.kind != "change":
            raise UserError(f"Action {action_id} is no change of settings, so it cannot be undone.")
        entry = Action(
            kind=kind,
            service=action.service,
            incident_id=action.incident_id,
            actor=actor,
            summary=f"Undo action {action_id}",
            reason=reason,
            undoes=action_id,
        )
        with self._turn(action.service):
            try:
                if not action.undone_by:
                    target = self._target_of(action.service)
                    now = self._journal.settle(action.service, target)
                if undone_by := (action := self._stored(action_id)).undone_by:
                    return api.Action.model_validate(self._stored(undone_by))
                values, left = self._still_its_own(action, now)
                back = changes.differences(now.settings, target.rehearse(now.revision, values))
            except UserError as error:
                self._not_undone(entry, error)
                raise
            entry.summary, entry.revision = changes.summary(back), now.revision
            entry.changes = [change.model_dump() for change in back]
            if left:
                entry.reason = f"{reason} Left as changed since: {', '.join(left)}.".strip()
            return self._journal.carry_out(entry, partial(target.change, now.revision, values))

    def look(self, service: str) -> Snapshot:
        """The target, while no action of ours is under way or in doubt."""
        with self._turn(service):
            return self._journal.settle(service, self._target_of(service))

    def _preview(
        self, request: api.ActionRequest, target: Controllable, now: Snapshot
    ) -> api.Preview:
        if request.revision not in (None, now.revision):
            raise stale_revision(request.service)
        replica = request.restart and changes.replica_named(request.restart, now.replicas)
        found = []
        if request.change:
            after = target.rehearse(now.revision, changes.wanted(request, now.settings))
            if not (found := changes.differences(now.settings, after)):
                raise Conflict("The server already has these settings.")
        return api.Preview(
            summary=changes.summary(found) or _asked(request),
            changes=found,
            warnings=list(changes.warnings(request, found, now)),
            request=request.model_copy(update={"revision": now.revision, "restart": replica}),
        )

    def _done_already(self, request: api.ActionRequest, now: Snapshot) -> api.Action | None:
        """One that names a revision is done once. Any other, once until something else is done."""
        if request.revision == now.revision:
            return None
        with self._control.read() as records:
            for each in records.newest(
                Action, MOST_RECALLED, service=request.service, status="applied"
            ):
                if each.request == request.model_dump(mode="json") and (
                    request.revision is not None
                    or (each.revision_after == now.revision and (each.changes or each.measuring))
                ):
                    return api.Action.model_validate(each)
        return None

    def _still_its_own(self, action: Action, now: Snapshot) -> tuple[dict[str, object], list[str]]:
        """The values to put back, and the keys that someone has changed since."""
        if action.status != "applied":
            raise Superseded(f"Action {action.id} was not applied, so there is nothing to undo.")
        with self._control.read() as records:
            taken = {key for later in later_in_force(records, action) for key in later.restores}
        values = {
            key: action.restores[key]
            for key, after in ((change["key"], change["after"]) for change in action.changes)
            if key in action.restores and key not in taken and now.settings.get(key) == after
        }
        left = [change["key"] for change in action.changes if change["key"] not in values]
        if not values:
            since = ", ".join(f"{key} is {changes.shown(now.settings.get(key))}" for key in left)
            raise Superseded(
                f"What action {action.id} set has been changed since ({since}), and stays so."
            )
        return values, left

    def _not_undone(self, entry: Action, error: UserError) -> None:
        """An automatic undo is tried until the server answers, and logged once for each cause."""
        assert entry.undoes
        automatic = entry.kind != "undo"
        with self._control.read() as records:
            tries = records.newest(Action, 1, undoes=entry.undoes, kind=entry.kind)
            is_news = not tries or tries[0].error != str(error)
        if is_news if automatic else isinstance(error, Unavailable | NotFound):
            self._journal.note_failure(entry, error)
        if automatic and isinstance(error, Superseded):
            with self._control.write() as records:
                retire(records, records.get(Action, entry.undoes))

    def _incident_id(self, request: api.ActionRequest) -> int | None:
        with self._control.read() as records:
            if request.incident_id is not None:
                named = records.get(Incident, request.incident_id)
                if request.service not in (named.service, *named.services):
                    raise UserError(f"Incident {named.id} is not about {request.service!r}.")
                return named.id
            firing = records.incidents(firing=True, limit=None)
            return next((e.id for e in firing if e.service == request.service and e.spike_id), None)

    def _stored(self, action_id: int) -> Action:
        with self._control.read() as records:
            return records.get(Action, action_id)

    @contextmanager
    def _turn(self, service: str) -> Iterator[None]:
        turn = self._turns.setdefault(service, threading.Lock())
        if not turn.acquire(timeout=TURN_S):
            raise Conflict(f"Another action on {service!r} is being applied. Try again after it.")
        try:
            yield
        finally:
            turn.release()


def _asked(request: api.ActionRequest) -> str:
    if request.restart:
        return changes.restarting(request.restart)
    values = changes.flattened(request.change, ())
    return "; ".join(f"{key}: to {changes.shown(value)}" for key, value in values.items())[:500]
