"""Applies a change to a model server, records it, and measures latency before and after."""

import threading
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from pydantic import ValidationError

from tailwatch import api
from tailwatch.control import PolicyUpdate
from tailwatch.errors import Conflict, Unavailable, UserError
from tailwatch.policy import Policy
from tailwatch_analyzer.moments import unix_ns
from tailwatch_analyzer.percentiles import latency_of
from tailwatch_analyzer.remediation.targets import Targets, stale_revision
from tailwatch_store.control.database import Control
from tailwatch_store.control.models import Action, Incident
from tailwatch_store.queries import Telemetry, Window
from tailwatch_store.queries.latency import latency_bins

WINDOW = timedelta(seconds=30)
DRAIN = timedelta(seconds=1)  # Requests that end this soon were queued under the old policy.
EXPORT_LAG = timedelta(seconds=10)


class Actions:
    def __init__(self, telemetry: Telemetry, control: Control, targets: Targets) -> None:
        self._telemetry, self._control, self._targets = telemetry, control, targets
        self._one_at_a_time = threading.Lock()
        with control.write() as records:
            for action in records.newest(Action, status="applying"):
                action.status = "failed"
                action.error = "tailwatch stopped while applying it. Check the server's settings."

    def apply(self, request: api.ActionRequest, actor: str) -> api.Action:
        """A change that is refused leaves no record. One that fails on its way does."""
        if request.incident_id is not None:
            with self._control.read() as records:
                records.get(Incident, request.incident_id)
        with self._one_at_a_time:
            try:
                server = self._targets.state(request.service)
            except Unavailable as error:
                self._finish(self._begin(request, actor, {}, request.change), error)
                raise
            if request.revision not in (None, server.revision):
                raise stale_revision(request.service)
            policy = _changed(server.policy, request.change)
            before, after = server.policy.model_dump(mode="json"), policy.model_dump(mode="json")
            action_id = self._begin(request, actor, before, after)
            try:
                update = PolicyUpdate(revision=server.revision, policy=policy)
                self._targets.update(request.service, update)
            except UserError as error:
                self._finish(action_id, error)
                raise
            self._finish(action_id, None)
            return self._measure(action_id, datetime.now(UTC))

    def measure(self, now: datetime) -> None:
        with self._control.read() as records:
            measuring = [action.id for action in records.newest(Action, measuring=True)]
        for action_id in measuring:
            self._measure(action_id, now)

    def _begin(
        self, request: api.ActionRequest, actor: str, before: dict[str, Any], after: dict[str, Any]
    ) -> int:
        action = Action(
            service=request.service,
            incident_id=request.incident_id,
            actor=actor,
            summary="; ".join(_differences(before, after))[:500],
            status="applying",
            applied_at=datetime.now(UTC),
            policy_before=before,
            policy_after=after if before else {},
        )
        with self._control.write() as records:
            return records.add(action).id

    def _finish(self, action_id: int, error: UserError | None) -> None:
        with self._control.write() as records:
            action = records.get(Action, action_id)
            action.status, action.error = ("failed", str(error)) if error else ("applied", None)
            action.measuring = error is None

    def _measure(self, action_id: int, now: datetime) -> api.Action:
        """Each window stops at the neighbouring action, so it shows one policy only."""
        with self._control.read() as records:
            action = records.get(Action, action_id)
            at = action.applied_at
            others = records.newest(Action, 100, service=action.service, status="applied")
            starts = [other.applied_at + DRAIN for other in others if other.id < action_id]
            ends = [other.applied_at for other in others if other.id > action_id]
            if incident := action.incident:
                starts.append(incident.started_at)  # Calm seconds would hide how bad it was.
            end = min([at + DRAIN + WINDOW, *ends])
            where = {"service": action.service, "environment": incident and incident.environment}
        before = self._latency(max([at - WINDOW, *starts]), at, where)
        after = self._latency(at + DRAIN, end, where)
        with self._control.write() as records:
            action = records.get(Action, action_id)
            action.before, action.after, action.measuring = before, after, now < end + EXPORT_LAG
            return api.Action.model_validate(action)

    def _latency(self, start: datetime, end: datetime, where: dict[str, Any]) -> dict[str, Any]:
        if end <= start:
            return {}
        bins = latency_bins(self._telemetry, Window(unix_ns(start), unix_ns(end)), **where)
        return latency_of(bins.to_pandas()).model_dump()


def _changed(policy: Policy, change: Mapping[str, Any]) -> Policy:
    def merge(old: Any, new: Any) -> Any:
        if not (isinstance(old, dict) and isinstance(new, dict)):
            return new
        return old | {key: merge(old.get(key), value) for key, value in new.items()}

    try:
        changed = Policy.model_validate(merge(policy.model_dump(), change))
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        raise UserError(f"The change is not valid. {'; '.join(problems)}.") from None
    if changed == policy:
        raise Conflict("The server already has these settings.")
    return changed


def _differences(
    before: Mapping[str, Any], after: Mapping[str, Any], path: str = ""
) -> Iterator[str]:
    def shown(value: object) -> str:
        return f"{value:g}" if isinstance(value, float) else str(value)

    for key, value in after.items():
        if isinstance(value, dict) and key in before:
            yield from _differences(before[key], value, f"{path}{key}.")
        elif key not in before:
            yield f"{path}{key}: to {shown(value)}"
        elif before[key] != value:
            yield f"{path}{key}: {shown(before[key])} to {shown(value)}"
