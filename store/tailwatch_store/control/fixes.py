"""The fixes that have worked against a pattern."""

from collections import defaultdict

from sqlalchemy import select
from sqlalchemy.orm import Session

from tailwatch import api
from tailwatch_store.control.models import Action, Incident, Spike

MOST_ACTIONS = 100  # The latest of a pattern.


def fixes_of(session: Session, pattern_id: int) -> list[api.PastFix]:
    # Actions are few and spikes are many, so the search starts from the actions.
    its_pattern = select(Spike.pattern_id).join(Incident).where(Incident.id == Action.incident_id)
    taken = select(Action).where(
        Action.status == "applied", its_pattern.scalar_subquery() == pattern_id
    )
    tries: dict[str, list[Action]] = defaultdict(list)
    for action in session.scalars(taken.order_by(Action.id.desc()).limit(MOST_ACTIONS)):
        if action.outcome not in (None, api.Outcome.CANNOT_TELL):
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
        if (good := [each for each in actions if each.outcome == api.Outcome.HELPED])
    ]
    return sorted(fixes, key=lambda fix: -fix.action_id)
