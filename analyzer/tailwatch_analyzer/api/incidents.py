"""Incidents, their alerts and their notices. Lists come newest first."""

import time
from typing import Literal

from fastapi import APIRouter

from tailwatch import api
from tailwatch_analyzer.alerting.journal import incident_message
from tailwatch_analyzer.api.context import Id, Limit, Operator, Running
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
    """Take the latency, the errors or the silence as the new normal. A broken SLO keeps it open."""
    analyzer.accept(incident_id, actor, time.time())
    return incident(analyzer, incident_id)


@router.get("/deliveries")
def deliveries(analyzer: Running, incident_id: Id = None, limit: Limit = 100) -> list[api.Delivery]:
    with analyzer.control.read() as records:
        rows = records.newest(models.Delivery, limit, incident_id=incident_id)
        return [api.Delivery.model_validate(row) for row in rows]
