"""Writes episodes down as spikes, incidents, alerts and patterns, and queues their notices."""

from collections.abc import Container, Iterator
from typing import Literal

import msgspec

from tailwatch import api
from tailwatch_analyzer.alerting.episodes import Episode
from tailwatch_analyzer.alerting.notices import alertmanager_body
from tailwatch_analyzer.alerting.outbox import Outbox
from tailwatch_analyzer.alerting.rules import broken_rule, first_impression
from tailwatch_analyzer.detection.excursion import Excursion
from tailwatch_analyzer.moments import at_second
from tailwatch_analyzer.patterns.filing import file_spike
from tailwatch_store.control.models import Delivery, Incident, Spike
from tailwatch_store.control.records import Records

MOST_PAGES = 3  # An incident pages again when the blame moves to another service, but not for ever.


def open_episodes(records: Records) -> Iterator[Episode]:
    for spike in records.open_spikes():
        excursions = {each.key: each for each in msgspec.convert(spike.excursions, list[Excursion])}
        yield Episode(
            spike.environment, dict(excursions.items()), spike.id, (spike.service, spike.stage)
        )


def incident_message(incident: Incident) -> api.Incident:
    spike = incident.spike
    shared = (name for name in api.Incident.model_fields if hasattr(Spike, name))
    return api.Incident.model_validate(
        {name: getattr(spike, name) for name in shared}
        | {name: getattr(incident, name) for name in ("id", "paged_at", "accepted_by", "alerts")}
        | {"status": "resolved" if spike.ended_at else "firing"}
    )


class Journal:
    def __init__(self, outbox: Outbox, base_url: str) -> None:
        self._outbox = outbox
        self._base_url = base_url

    def write(
        self,
        records: Records,
        episode: Episode,
        explanation: api.Explanation | None,
        page: bool,
        now_s: float,
    ) -> None:
        """Without an explanation, the spike keeps the one it has."""
        spike = records.get(Spike, episode.spike_id) if episode.spike_id else _new_spike(episode)
        blamed_before = spike.service
        spike.services = episode.services
        spike.started_at = at_second(episode.onset_s)
        spike.ended_at = at_second(episode.last_slow_s + 1) if episode.ended else None
        spike.last_data_at = at_second(episode.last_data_s)
        still_open = [] if episode.ended else list(episode.excursions.values())
        spike.excursions = msgspec.to_builtins(still_open)
        if explanation:
            _set_explanation(spike, explanation)
        episode.spike_id = records.add(spike).id
        if explanation:
            file_spike(records, spike, explanation, blamed_before)
        if episode.alerts:
            incident = spike.incident or records.add(
                Incident(spike=spike, opened_at=at_second(now_s), paged_about=[])
            )
            _write_alerts(records, incident, episode)
            self._notify(records, incident, page, now_s)

    def _notify(self, records: Records, incident: Incident, page: bool, now_s: float) -> None:
        spike, told = incident.spike, incident.paged_about
        news = not told or (spike.kind and spike.service not in told and len(told) < MOST_PAGES)
        notice: Literal["firing", "resolved"]
        if spike.ended_at and told:
            notice = "resolved"
        elif page and news:
            notice = "firing"
            incident.paged_about = [*told, spike.service]
            incident.paged_at = incident.paged_at or at_second(now_s)
        else:
            return
        self._send(records, incident, notice, now_s)

    def tell_new_webhooks(self, records: Records, now_s: float) -> None:
        """One that was added or corrected during an incident must hear of it too."""
        for spike in records.open_spikes():
            if spike.incident and spike.incident.paged_at:
                told = {
                    row.webhook for row in records.newest(Delivery, incident_id=spike.incident_id)
                }
                self._send(records, spike.incident, "firing", now_s, told)

    def _send(
        self,
        records: Records,
        incident: Incident,
        notice: Literal["firing", "resolved"],
        now_s: float,
        skip: Container[str] = (),
    ) -> None:
        records.flush()
        first_blamed = incident.paged_about[0]
        body = alertmanager_body(incident_message(incident), notice, first_blamed, self._base_url)
        self._outbox.put(records, incident.id, notice, body, at_second(now_s), skip)


def _new_spike(episode: Episode) -> Spike:
    spike = Spike(environment=episode.environment)
    _set_explanation(spike, unexplained(episode))
    return spike


def unexplained(episode: Episode) -> api.Explanation:
    return api.Explanation(
        service=episode.services[0], summary=first_impression(episode), causes=[]
    )


def _set_explanation(spike: Spike, explanation: api.Explanation) -> None:
    spike.service, spike.summary = explanation.service, explanation.summary
    for column in ("kind", "stage", "instance", "title"):
        setattr(
            spike, column, getattr(explanation.causes[0], column) if explanation.causes else None
        )
    spike.explanation = explanation.model_dump(mode="json")


def _write_alerts(records: Records, incident: Incident, episode: Episode) -> None:
    for alert in episode.alerts:
        identity = {
            "service": alert.signal.service,
            "signal": alert.signal.measure,
            "subject": alert.signal.subject,
            "rule": alert.rule.source,
            "percentile": alert.rule.percentile,
            "started_at": at_second(alert.onset_s),
        }
        records.put_alert(
            incident,
            identity,
            limit_ms=alert.rule.limit_ms,
            summary=broken_rule(alert),
            ended_at=at_second(alert.last_slow_s + 1) if alert.ended else None,
        )
