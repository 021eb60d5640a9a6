"""Silences, webhooks and their deliveries."""

import time
from datetime import UTC, datetime

from fastapi import APIRouter

from tailwatch import api
from tailwatch_analyzer.alerting.sender import Sender
from tailwatch_analyzer.alerting.silences import add_silence, end_silence, unfinished
from tailwatch_analyzer.api.context import Id, Limit, Operator, Running
from tailwatch_analyzer.moments import at_second
from tailwatch_store.control.models import Delivery, Silence
from tailwatch_store.control.records import Records

router = APIRouter()


@router.get("/silences")
def silences(analyzer: Running, ended: bool = False, limit: Limit = 100) -> list[api.Silence]:
    """Those in force or still to come, the earliest first; or the ended ones, the newest first."""
    now = datetime.now(UTC)
    with analyzer.control.read() as records:
        if not ended:
            return unfinished(records, analyzer.config.maintenance, now)[:limit]
        over = [row for row in records.newest(Silence) if row.ends_at <= now]
        return [api.Silence.model_validate(row) for row in over[:limit]]


@router.post("/silences", status_code=201)
def silence(analyzer: Running, request: api.SilenceRequest, actor: Operator) -> api.Silence:
    """Matching incidents are recorded and page nobody. One that outlasts the silence pages then."""
    with analyzer.control.write() as records:
        added = add_silence(records, request, actor, datetime.now(UTC))
    analyzer.pager.sweep(analyzer.control, time.time())
    return added


@router.post("/silences/{silence_id}/end")
def end(analyzer: Running, silence_id: int, actor: Operator) -> api.Silence:
    with analyzer.control.write() as records:
        ended = end_silence(records, silence_id, actor, datetime.now(UTC))
    analyzer.pager.sweep(analyzer.control, time.time())
    return ended


@router.get("/webhooks")
def webhooks(analyzer: Running) -> list[api.Webhook]:
    with analyzer.control.read() as records:
        return [_webhook(records, sender) for sender in analyzer.outbox.senders.values()]


@router.post("/webhooks/test")
def test_webhooks(
    analyzer: Running, _: Operator, request: api.WebhookTest | None = None
) -> list[api.Delivery]:
    """Send a real page that says it is a test, and resolve it a minute later."""
    return analyzer.outbox.test(request.name if request else None)


@router.get("/deliveries")
def deliveries(analyzer: Running, incident_id: Id = None, limit: Limit = 100) -> list[api.Delivery]:
    """The newest first."""
    with analyzer.control.read() as records:
        rows = records.newest(Delivery, limit, incident_id=incident_id)
        return [api.Delivery.model_validate(row) for row in rows]


def _webhook(records: Records, sender: Sender) -> api.Webhook:
    channel, failure = sender.channel, sender.failure
    taken = records.newest(Delivery, 1, webhook=channel.key, status="delivered")
    routes = {
        key: list(dict.fromkeys(name for route in channel.routes for name in getattr(route, key)))
        for key in ("services", "environments", "severities")
    }
    return api.Webhook(
        name=channel.name,
        format=channel.webhook.format,
        signed=channel.webhook.secret is not None,
        pending=len(records.newest(Delivery, webhook=channel.key, status="pending")),
        delivered_at=taken[0].tried_at if taken else None,
        failing_since=at_second(failure.first_s) if failure else None,
        error=failure.error if failure else None,
        **routes,
    )
