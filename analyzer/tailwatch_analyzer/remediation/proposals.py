"""The fixes for an incident: what has worked against its pattern, then what fits its cause."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tailwatch.api import Action, ActionRequest, Fix, Incident, Outcome, Remedies
from tailwatch.control import ServerState
from tailwatch_analyzer.remediation import changes
from tailwatch_analyzer.remediation.answers import STOPGAP_S, Answer, Situation, answers
from tailwatch_analyzer.remediation.model_server import WEIGHTS, snapshot_of

OF_THE_MOMENT = {"isolated", WEIGHTS}  # Their old values name what was to blame then.


def propose(
    incident: Incident,
    server: ServerState | None,
    taken: Sequence[Action],
    past: Mapping[int, Action],
) -> Remedies:
    """`taken` are this incident's actions. `past` has those of its pattern's fixes, by id."""
    if incident.status == "resolved":
        return Remedies(fixes=[], otherwise="It is over, so there is nothing to change.")
    if not incident.explanation.causes:
        advice = incident.advice or "Check what changed when it began."
        return Remedies(fixes=[], otherwise=f"Its cause is not known. {advice}")
    cause = incident.explanation.causes[0]
    if server is None:
        why = f"tailwatch cannot change {incident.service}, since it is no target."
        return Remedies(fixes=[], otherwise=f"{why} {cause.advice}")

    settings = snapshot_of(server).settings
    in_vain = [
        (_values(action), action.summary)
        for action in taken
        if action.verdict and action.verdict.outcome in (Outcome.NO_CHANGE, Outcome.WORSE)
    ]
    fixes = []
    for answer in _ranked(answers(Situation(cause, incident.explanation, server)), incident, past):
        new = changes.differences(settings, answer.change)
        summary = changes.restarting(answer.restart) if answer.restart else changes.summary(new)
        tried = any(summary == said or (answer.change == was != {}) for was, said in in_vain)
        if summary and not tried:
            request = ActionRequest(
                service=incident.service,
                change=answer.change,
                restart=answer.restart,
                revision=server.revision,
                incident_id=incident.id,
                reason=answer.title,
                expires_after_s=STOPGAP_S if answer.stopgap else None,
                keep=answer.stopgap,
            )
            fixes.append(
                Fix(title=answer.title, reason=answer.reason, summary=summary, action=request)
            )
    none = f"No {'other ' if taken else ''}setting of the server will help. {cause.advice}"
    return Remedies(fixes=fixes, otherwise="" if fixes else none)


def _ranked(fitting: list[Answer], incident: Incident, past: Mapping[int, Action]) -> list[Answer]:
    proven: dict[frozenset[str], Answer] = {}
    fixes = incident.pattern.fixes if incident.pattern else []
    for fix in sorted(fixes, key=lambda fix: -(fix.helped + 1) / (fix.tried + 2)):
        if past[fix.action_id].service != incident.service:
            continue
        values = _values(past[fix.action_id])
        answer = next((each for each in fitting if each.change.keys() == values.keys()), None)
        if answer is None and values and not values.keys() & OF_THE_MOMENT:
            answer = Answer("Do what helped before", "", values)
        if answer:
            record = f"It helped against this pattern {fix.helped} of {fix.tried} times."
            answer = replace(answer, reason=f"{record} {answer.reason}".strip())
            proven.setdefault(frozenset(values), answer)
    return [*proven.values(), *(each for each in fitting if frozenset(each.change) not in proven)]


def _values(action: Action) -> dict[str, object]:
    return {change.key: change.after for change in action.changes}
