"""Runs the checks, and keeps an incident open for as long as its conditions hold.

What is open is read from the database on every pass, so a restart changes nothing.
"""

import logging
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence

import msgspec

from tailwatch import api
from tailwatch.errors import Conflict
from tailwatch_analyzer.alerting.cases import TOGETHER_S, Case, Cover, follow
from tailwatch_analyzer.alerting.condition import Check, Condition
from tailwatch_analyzer.alerting.faults import Faults
from tailwatch_analyzer.alerting.pager import Pager
from tailwatch_analyzer.moments import at_second
from tailwatch_store.control.database import Control
from tailwatch_store.control.models import Incident
from tailwatch_store.control.records import Records

# An incident accounts for its after-effects this long. A burn rate's short window is five minutes.
AFTERMATH_S = 330
REWORD_EVERY_S = 15  # Figures in a summary change all the time, and each write is published.
EXPLAIN_EVERY_S = 300
MOST_EXPLAINED = 3  # In one pass, so that no page waits for long.
EASE_AFTER_S = 300  # Severity falls late, or a condition at the edge would page over and over.

NOT_ACCEPTABLE = {
    api.IncidentType.BUDGET: "An SLO's budget is burning. Meet it, or change it in the config.",
    api.IncidentType.TAILWATCH: "tailwatch's own trouble is never normal. Cure it, or silence it.",
}

log = logging.getLogger("tailwatch")


class Checker:
    def __init__(
        self,
        control: Control,
        pager: Pager,
        checks: Mapping[str, Check],
        explain: Callable[[Condition], api.Explanation],
        faults: Faults,
    ) -> None:
        self.checks = dict(checks)
        self._control, self._pager, self._explain, self._faults = control, pager, explain, faults
        self._turn = threading.Lock()
        # By incident: when it was last explained, and last found to be critical.
        self._explained_s: dict[int | None, float] = {}
        self._critical_s: dict[int | None, float] = {}

    def step(self, now_s: float) -> None:
        with self._turn:
            with self._control.read() as records:
                recent = records.incidents_since(at_second(now_s - AFTERMATH_S))
            stored = {row.id: row for row in recent if row.found_by and not row.ended_at}
            cover = _cover(recent)
            cases = self._cases([_case_of(row) for row in stored.values()], cover, now_s)
            explanations = self._explanations(cases, now_s)
            changed = []
            for case in cases:
                row = stored.get(case.incident_id or 0)
                severity = self._severity(case, row, cover, now_s)
                if self._is_known_through_callers(case, row, recent):
                    severity = api.Severity.WARNING
                if not row or case in explanations or _differs(case, severity, row, now_s):
                    changed.append((case, severity))
            if changed:
                with self._control.write() as records:
                    for case, severity in changed:
                        incident = _write(records, case, severity, explanations.get(case), now_s)
                        self._pager.tell(records, incident, now_s)
            self._explained_s |= {case.incident_id: now_s for case in explanations}
            for case in (each for each in cases if not each.conditions):
                self._explained_s.pop(case.incident_id, None)
                self._critical_s.pop(case.incident_id, None)

    def accept(
        self, incident_id: int, actor: str, now_s: float, learn: Callable[[Condition], None]
    ) -> None:
        """After `learn(condition)`, its check no longer returns it."""
        with self._turn:
            with self._control.read() as records:
                incident = records.get(Incident, incident_id)
            if incident.ended_at:
                raise Conflict(f"Incident {incident_id} is already resolved.")
            if refusal := NOT_ACCEPTABLE.get(api.IncidentType(incident.type)):
                raise Conflict(refusal)
            for condition in _case_of(incident).conditions:
                learn(condition)
            with self._control.write() as records:
                incident = records.get(Incident, incident_id)
                incident.accepted_by, incident.ended_at = actor, at_second(now_s)
                self._pager.tell(records, incident, now_s)

    def _cases(self, before: list[Case], cover: Cover, now_s: float) -> list[Case]:
        """The cases of a check that has been taken away are over. One that fails keeps its own."""
        cases = [Case(c.check, [], c.incident_id) for c in before if c.check not in self.checks]
        for name, check in self.checks.items():
            own = [case for case in before if case.check == name]
            try:
                found = check(now_s, {each.key: each for case in own for each in case.conditions})
                cover.note(found)
                cases += follow(name, own, found, cover)
            except Exception as error:
                self._faults.note(f"{name} check", error, now_s)
        return cases

    def _explanations(self, cases: list[Case], now_s: float) -> dict[Case, api.Explanation | None]:
        """None where the attempt failed. New cases come first, and then the most outdated."""

        def age_s(case: Case) -> tuple[bool, float]:
            return case.incident_id is None, abs(now_s - self._explained_s.get(case.incident_id, 0))

        slow = (case for case in cases if case.conditions and case.lead.during_s)
        due = (case for case in slow if age_s(case)[1] >= EXPLAIN_EVERY_S)
        found: dict[Case, api.Explanation | None] = {}
        for case in sorted(due, key=age_s, reverse=True)[:MOST_EXPLAINED]:
            try:
                found[case] = self._explain(case.lead)
            except Exception:
                # A page without its cause is far better than no page.
                log.exception("Cannot explain the %s of %r.", case.lead.type, case.lead.service)
                found[case] = None
        return found

    def _severity(
        self, case: Case, row: Incident | None, cover: Cover, now_s: float
    ) -> api.Severity:
        if row is None:
            return case.severity
        if not case.conditions or cover.covers(case.lead):  # That trouble has its own page.
            return api.Severity(row.severity)
        if case.severity is api.Severity.CRITICAL:
            self._critical_s[row.id] = now_s
            return case.severity
        eased = now_s - self._critical_s.setdefault(row.id, now_s) >= EASE_AFTER_S
        return case.severity if eased else api.Severity(row.severity)

    def _is_known_through_callers(
        self, case: Case, row: Incident | None, recent: Sequence[Incident]
    ) -> bool:
        """A service that dies makes its callers fail. Whom that woke, its silence does not."""

        def accounts_for(incident: Incident, silent: Condition) -> bool:
            awake = row if incident.ended_at else self._pager.has_woken(incident, silent.service)
            return bool(
                silent.type is api.IncidentType.SILENCE
                and incident.environment == silent.environment
                and not set(silent.callers).isdisjoint(incident.services)
                and abs(incident.started_at.timestamp() - silent.since_s) <= TOGETHER_S
                and awake
            )

        if not case.conditions or (row and row.severity == api.Severity.CRITICAL):
            return False
        spikes = [each for each in recent if each.spike_id]
        return all(any(accounts_for(s, each) for s in spikes) for each in case.conditions)


def _case_of(incident: Incident) -> Case:
    conditions = msgspec.convert(incident.conditions, list[Condition])
    return Case(incident.found_by or "", conditions, incident.id)


def _cover(incidents: Iterable[Incident]) -> Cover:
    cover = Cover()
    for incident in (each for each in incidents if each.live):
        cover.note(_case_of(incident).conditions)
        if incident.spike_id:
            names = (incident.service, *incident.services)
            cover.spiking |= {(incident.environment, name) for name in names}
    return cover


def _differs(case: Case, severity: api.Severity, row: Incident, now_s: float) -> bool:
    old = _case_of(row).conditions
    if severity != row.severity or [c.key for c in old] != [c.key for c in case.conditions]:
        return True
    return old != case.conditions and abs(now_s - row.last_data_at.timestamp()) >= REWORD_EVERY_S


def _write(
    records: Records,
    case: Case,
    severity: api.Severity,
    explanation: api.Explanation | None,
    now_s: float,
) -> Incident:
    now = at_second(now_s)
    incident = records.get(Incident, case.incident_id) if case.incident_id else _new(case, now_s)
    if not case.conditions:
        incident.ended_at = max(now, incident.started_at)
        return incident
    if severity is api.Severity.CRITICAL and incident.severity != severity:
        incident.acknowledged_by = incident.acknowledged_at = None  # That was for a lesser trouble.
    explained = incident.explanation and incident.explanation["summary"] != incident.summary
    incident.severity, incident.last_data_at = severity, now
    incident.service, incident.services = case.lead.service, case.services
    incident.summary, incident.advice = case.summary, case.advice
    incident.conditions = msgspec.to_builtins(case.conditions)
    if explanation is None and not explained:
        explanation = api.Explanation(service=incident.service, summary=case.summary, causes=[])
    if explanation:
        incident.explanation = explanation.model_dump(mode="json")
    case.incident_id = records.add(incident).id
    return incident


def _new(case: Case, now_s: float) -> Incident:
    return Incident(
        type=case.lead.type,
        environment=case.lead.environment,
        found_by=case.check,
        started_at=at_second(min(case.lead.since_s, now_s)),
        opened_at=at_second(now_s),
        live=True,
    )
