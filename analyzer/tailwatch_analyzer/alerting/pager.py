"""Queues what each webhook has yet to hear of an incident, in the transaction that changes it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec

from tailwatch import api
from tailwatch.errors import Conflict
from tailwatch_analyzer.alerting.outbox import Outbox
from tailwatch_analyzer.alerting.page import page_of
from tailwatch_analyzer.alerting.silences import silence_of, unfinished
from tailwatch_analyzer.alerting.told import News, State, Told, news
from tailwatch_analyzer.moments import at_second
from tailwatch_store.control.database import Control
from tailwatch_store.control.models import Incident, Json
from tailwatch_store.control.records import Records


@dataclass(frozen=True)
class _Plan:
    silence: Json | None
    raised: bool
    news: dict[str, News]  # By webhook.


class Pager:
    def __init__(self, outbox: Outbox, base_url: str) -> None:
        self._outbox = outbox
        self._base_url = base_url

    def tell(self, records: Records, incident: Incident, now_s: float) -> None:
        records.flush()
        now = at_second(now_s)
        plan = self._plan(incident, self._silences(records, now_s), now_s)
        incident.silence = plan.silence
        if plan.raised:
            incident.paged_at = now
        told = {webhook: each.told for webhook, each in plan.news.items() if each.told}
        # A run with another config, such as an import, must not forget the webhooks that it lacks.
        others = {key: each for key, each in incident.told.items() if key not in plan.news}
        incident.told = others | msgspec.to_builtins(told)
        for webhook, each in plan.news.items():
            for notice, about in each.notices:
                page = page_of(api.Incident.model_validate(incident), about, self._base_url)
                if notice in (api.Notice.REPLACED, api.Notice.RESOLVED) and not incident.ended_at:
                    goes_on = f"It is not over, but its severity is now {incident.severity}."
                    page = replace(page, ended_at=now, resolution=goes_on)
                self._outbox.put(records, webhook, notice, page, now)

    def sweep(self, control: Control, now_s: float) -> None:
        """Time alone makes news too: a silence ends, or a correction is due."""
        with control.read() as records:
            silences = self._silences(records, now_s)
            due = [
                incident.id
                for incident in records.incidents_since(at_second(now_s))
                if not incident.ended_at and self._has_news(incident, silences, now_s)
            ]
        if due:
            with control.write() as records:
                for incident_id in due:
                    self.tell(records, records.get(Incident, incident_id), now_s)
        self._outbox.wake()

    def acknowledge(self, records: Records, incident_id: int, actor: str, now_s: float) -> None:
        incident = records.get(Incident, incident_id)
        if incident.ended_at:
            raise Conflict(f"Incident {incident_id} is already resolved.")
        if not incident.acknowledged_by:
            incident.acknowledged_by, incident.acknowledged_at = actor, at_second(now_s)
            self.tell(records, incident, now_s)

    def has_woken(self, incident: Incident, service: str) -> bool:
        """Whether it has paged all who would be woken for that service."""
        kind, critical = api.IncidentType(incident.type), api.Severity.CRITICAL
        audience = self._outbox.audience(kind, critical, incident.environment, [service])
        return incident.paged_at is not None and audience <= incident.told.keys()

    def _silences(self, records: Records, now_s: float) -> list[api.Silence]:
        return unfinished(records, self._outbox.config.maintenance, at_second(now_s))

    def _has_news(self, incident: Incident, silences: Sequence[api.Silence], now_s: float) -> bool:
        plan = self._plan(incident, silences, now_s)
        notices = any(each.notices for each in plan.news.values())
        return notices or plan.raised or plan.silence != incident.silence

    def _plan(self, incident: Incident, silences: Sequence[api.Silence], now_s: float) -> _Plan:
        found = silence_of(incident, silences, at_second(now_s))
        in_force = found.model_dump(mode="json") if found else None
        silence = incident.silence if incident.ended_at else in_force
        if not incident.live:
            return _Plan(silence, False, {})
        state = State(
            api.IncidentType(incident.type),
            api.Severity(incident.severity),
            incident.service,
            _gist(incident),
            acknowledged=bool(incident.acknowledged_by),
            silenced=bool(silence),
            ended=bool(incident.ended_at),
        )
        services = [incident.service, *incident.services]
        routed = self._outbox.audience(state.type, state.severity, incident.environment, services)
        # It would be late news to a webhook that it has been failing.
        routed -= {each["key"] for each in incident.conditions}
        told = msgspec.convert(incident.told, dict[str, Told])
        return _Plan(
            silence,
            not (incident.paged_at or state.silenced or state.ended),
            {key: news(state, told.get(key), key in routed, now_s) for key in self._outbox.senders},
        )


def _gist(incident: Incident) -> str:
    if incident.type == api.IncidentType.SILENCE:
        return "several" if len(incident.services) > 1 else f"only {incident.service}"
    causes = incident.explanation["causes"]
    return f"{causes[0]['kind']} in {causes[0]['service']}" if causes else ""
