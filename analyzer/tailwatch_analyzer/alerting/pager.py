"""Tells on-call what is new about an incident."""

from typing import Literal

from tailwatch import api
from tailwatch_analyzer.alerting.notices import alertmanager_body
from tailwatch_analyzer.alerting.outbox import Outbox
from tailwatch_analyzer.moments import at_second
from tailwatch_store.control.models import Delivery, Incident
from tailwatch_store.control.records import Records

MOST_PAGES = 3  # An incident pages again when the blame moves to another service, but not for ever.


class Pager:
    def __init__(self, outbox: Outbox, base_url: str) -> None:
        self._outbox = outbox
        self._base_url = base_url

    def tell(self, records: Records, incident: Incident, now_s: float) -> None:
        if not incident.live:
            return
        records.flush()
        blamed = incident.told.get("blamed", [])
        moved = incident.explanation["causes"] and incident.service not in blamed
        rose = incident.severity == "critical" and incident.told.get("severity") != "critical"
        notice: Literal["firing", "resolved"] = "resolved" if incident.ended_at else "firing"
        skip = set()
        if not blamed or rose or (moved and len(blamed) < MOST_PAGES):
            blamed = [*blamed, incident.service]
        elif not incident.ended_at:
            skip = {row.webhook for row in records.newest(Delivery, incident_id=incident.id)}
        incident.told = {"blamed": blamed, "severity": incident.severity}
        incident.paged_at = incident.paged_at or at_second(now_s)
        message = api.Incident.model_validate(incident)
        body = alertmanager_body(message, notice, blamed[0], self._base_url)
        self._outbox.put(records, incident.id, notice, body, at_second(now_s), skip)
