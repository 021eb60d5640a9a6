"""The fixes that have worked against a pattern."""

from collections import defaultdict

from sqlalchemy import select
from sqlalchemy.orm import Session

from tailwatch import api
from tailwatch_store.control.models import Action, Incident, Spike

MOST_ACTIONS = 100  # The latest of a pattern.
LEAST_GAIN = 0.2  # Smaller changes between two half-minutes happen by themselves.
MOST_NEW_ERRORS = 0.01  # Shedding the slow requests is no cure.


def helped(action: Action) -> bool | None:
    """None: it cannot be told, or not yet."""
    before, after = api.Latency(**action.before), api.Latency(**action.after)
    levels = ((before.p99_ms, after.p99_ms), (before.p90_ms, after.p90_ms))
    ratio = next((now / then for then, now in levels if then and now), None)
    if action.measuring or ratio is None:
        return None
    new_errors = after.errors / after.requests - before.errors / before.requests
    return ratio <= 1 - LEAST_GAIN and new_errors <= MOST_NEW_ERRORS


def fixes_of(session: Session, pattern_id: int) -> list[api.PastFix]:
    # Actions are few and spikes are many, so the search starts from the actions.
    its_pattern = select(Spike.pattern_id).join(Incident).where(Incident.id == Action.incident_id)
    taken = select(Action).where(
        Action.status == "applied", its_pattern.scalar_subquery() == pattern_id
    )
    tries: dict[str, list[Action]] = defaultdict(list)
    for action in session.scalars(taken.order_by(Action.id.desc()).limit(MOST_ACTIONS)):
        if helped(action) is not None:
            tries[action.summary].append(action)
    fixes = [
        api.PastFix(
            summary=summary,
            tried=len(actions),
            helped=len(good),
            action_id=good[0].id,
            incident_id=good[0].incident_id,
            applied_at=good[0].applied_at,
            before_p99_ms=good[0].before.get("p99_ms"),
            after_p99_ms=good[0].after.get("p99_ms"),
        )
        for summary, actions in tries.items()
        if (good := list(filter(helped, actions)))
    ]
    return sorted(fixes, key=lambda fix: -fix.action_id)
