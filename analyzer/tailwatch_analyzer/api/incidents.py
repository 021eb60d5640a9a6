"""Incidents and their alerts. Lists come newest first."""

import time
from typing import Literal

from fastapi import APIRouter

from tailwatch import api
from tailwatch_analyzer.alerting.journal import incident_message
from tailwatch_analyzer.api.context import Limit, Operator, Running
from tailwatch_store.control import models

router = APIRouter()


@router.get("/alerts")
def alerts(analyzer: Running, limit: Limit = 100) -> list[api.Alert]:
    with analyzer.control.read() as records:
        return [api.Alert.model_validate(row) for row in records.newest(models.Alert, limit)]


@router.get("/incidents")
def incidents(
    analyzer: Running, status: Literal["firing", "resolved"] | None = None, limit: Limit = 100
) -> list[api.Incident]:
    with analyzer.control.read() as records:
        rows = records.incidents(None if status is None else status == "firing", limit)
        return [incident_message(row) for row in rows]


@router.get("/incidents/{incident_id}")
def incident(analyzer: Running, incident_id: int) -> api.Incident:
    with analyzer.control.read() as records:
        return incident_message(records.get(models.Incident, incident_id))


@router.post("/incidents/{incident_id}/accept")
def accept(analyzer: Running, incident_id: int, actor: Operator) -> api.Incident:
    """Take what is wrong as the new normal. A broken SLO keeps it open."""
    analyzer.accept(incident_id, actor, time.time())
    return incident(analyzer, incident_id)


@router.post("/incidents/{incident_id}/acknowledge")
def acknowledge(analyzer: Running, incident_id: int, actor: Operator) -> api.Incident:
    """Say that someone is on it. It pages again only if its severity rises."""
    with analyzer.control.write() as records:
        analyzer.pager.acknowledge(records, incident_id, actor, time.time())
    analyzer.outbox.wake()
    return incident(analyzer, incident_id)
