"""Carries out an order so that the log is never behind the server.

The entry is stored as `applying` before the order goes out. If no answer is then stored, because
tailwatch or the connection died, the target itself is asked what became of it.
"""

from collections.abc import Callable
from datetime import UTC, datetime

from tailwatch import api
from tailwatch.errors import Conflict, UserError
from tailwatch_analyzer.remediation.target import Controllable, InDoubt, Snapshot
from tailwatch_store.control.actions import later_in_force
from tailwatch_store.control.database import Control
from tailwatch_store.control.models import Action
from tailwatch_store.control.records import Records

WILL_ASK = "tailwatch keeps asking it, and will log whether the action was applied."


class Journal:
    def __init__(self, control: Control) -> None:
        self._control = control

    def carry_out(self, entry: Action, order: Callable[[], Snapshot]) -> api.Action:
        entry.status, entry.applied_at = "applying", datetime.now(UTC)
        with self._control.write() as records:
            records.add(entry)
        try:
            after = order()
        except InDoubt as error:
            with self._control.write() as records:
                records.get(Action, entry.id).error = f"{error} {WILL_ASK}"
            raise InDoubt(f"{error} {WILL_ASK} See action {entry.id}.") from None
        except UserError as error:
            self._failed(entry.id, str(error))
            raise
        return self._applied(entry.id, after.revision, datetime.now(UTC))

    def note_failure(self, entry: Action, error: UserError) -> None:
        """Of an order that could not be sent."""
        entry.status, entry.error, entry.applied_at = "failed", str(error), datetime.now(UTC)
        with self._control.write() as records:
            records.add(entry)

    def settle(self, service: str, target: Controllable) -> Snapshot:
        """Resolve the service's entries that are in doubt, and return the target as it then is."""
        now = target.read()
        with self._control.read() as records:
            in_doubt = records.newest(Action, service=service, status="applying")
        for entry in in_doubt:
            assert entry.revision is not None
            # An order is taken whole, and some of it may have been changed again since.
            found = [now.settings.get(change["key"]) == change["after"] for change in entry.changes]
            if now.revision != entry.revision and (any(found) or entry.kind == "restart"):
                self._applied(entry.id, entry.revision + 1, entry.applied_at)
                continue
            if now.revision == entry.revision and entry.changes:
                try:  # The order may still be on its way, or be loading a version.
                    now = target.change(now.revision, {})
                except Conflict:
                    raise Conflict(f"Action {entry.id} is still being applied.") from None
            self._failed(entry.id, "It was interrupted, and the server does not have it.")
        return now

    def _failed(self, entry_id: int, error: str) -> None:
        with self._control.write() as records:
            entry = records.get(Action, entry_id)
            entry.status, entry.error = "failed", error

    def _applied(self, entry_id: int, revision: int, at: datetime) -> api.Action:
        with self._control.write() as records:
            entry = records.get(Action, entry_id)
            entry.status, entry.error, entry.revision_after = "applied", None, revision
            for watched in records.newest(Action, service=entry.service, measuring=True):
                if not watched.overtaken and watched.revision_after == entry.revision:
                    watched.unchanged_at = entry.applied_at
                watched.overtaken = True
            if entry.undoes:
                undone = records.get(Action, entry.undoes)
                retire(records, undone)
                undone.undone_by = entry.id
            else:
                entry.restores = {change["key"]: change["before"] for change in entry.changes}
                entry.measuring, entry.unchanged_at, entry.revert_at = True, at, entry.expires_at
            return api.Action.model_validate(entry)


def retire(records: Records, action: Action) -> None:
    """A later action that is undone must not bring back a value of this one."""
    left = dict(action.restores)
    for heir in later_in_force(records, action):
        ours = {c["key"]: c["after"] for c in action.changes if c["key"] in left}
        passed = {key: left.pop(key) for key in ours if key in heir.restores}
        inherited = {key: v for key, v in passed.items() if heir.restores[key] == ours[key]}
        heir.restores = heir.restores | inherited  # A change in place would not be stored.
    action.restores, action.revert_at = {}, None
