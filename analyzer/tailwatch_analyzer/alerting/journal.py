"""Writes episodes down as spikes, incidents, alerts and patterns, and queues their notices."""

from collections.abc import Iterator

import msgspec

from tailwatch import api
from tailwatch_analyzer.alerting.episodes import Episode
from tailwatch_analyzer.alerting.outbox import Outbox
from tailwatch_analyzer.alerting.pager import Pager
from tailwatch_analyzer.alerting.rules import broken_rule, first_impression
from tailwatch_analyzer.detection.excursion import Excursion
from tailwatch_analyzer.moments import at_second
from tailwatch_analyzer.patterns.filing import file_spike
from tailwatch_store.control.models import Incident, Spike
from tailwatch_store.control.records import Records

FROM_SPIKE = (
    *("environment", "service", "services", "summary", "explanation"),
    *("started_at", "ended_at", "last_data_at"),
)


def open_episodes(records: Records) -> Iterator[Episode]:
    for spike in records.open_spikes():
        excursions = {each.key: each for each in msgspec.convert(spike.excursions, list[Excursion])}
        yield Episode(
            spike.environment, dict(excursions.items()), spike.id, (spike.service, spike.stage)
        )


def incident_message(incident: Incident) -> api.Incident:
    return api.Incident.model_validate(incident)


class Journal:
    def __init__(self, outbox: Outbox, base_url: str) -> None:
        self._pager = Pager(outbox, base_url)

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
            incident = records.add(_incident_of(spike, episode, now_s))
            incident.live |= page
            _write_alerts(records, incident, episode)
            self._pager.tell(records, incident, now_s)

    def tell_new_webhooks(self, records: Records, now_s: float) -> None:
        """One that was added or corrected during an incident must hear of it too."""
        for incident in records.incidents(True, None):
            self._pager.tell(records, incident, now_s)


def _incident_of(spike: Spike, episode: Episode, now_s: float) -> Incident:
    causes = spike.explanation["causes"]
    columns = {name: getattr(spike, name) for name in FROM_SPIKE}
    columns |= {"type": episode.type, "advice": causes[0]["advice"] if causes else ""}
    incident = spike.incident or Incident(
        spike=spike, severity=api.Severity.CRITICAL, opened_at=at_second(now_s)
    )
    for name, value in columns.items():
        setattr(incident, name, value)
    return incident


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
            limit_ms=None if alert.signal.measure == "errors" else alert.rule.limit_ms,
            summary=broken_rule(alert),
            ended_at=at_second(alert.last_slow_s + 1) if alert.ended else None,
        )
