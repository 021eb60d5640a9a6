"""How tailwatch itself is doing."""

from importlib.metadata import version

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest

from tailwatch import api
from tailwatch.errors import Unavailable
from tailwatch_analyzer.api.context import Running
from tailwatch_analyzer.api.exposition import Exposition
from tailwatch_analyzer.moments import at_second
from tailwatch_store.control.models import Delivery
from tailwatch_store.vitals import read_vitals

VERSION = version("tailwatch")

RECENT_DELIVERIES = 200
OPEN_PATHS = ("/healthz", "/readyz")  # Probes bring no token, and these tell nothing.

router = APIRouter()


@router.get("/healthz")
async def alive() -> dict[str, str]:
    return {"status": "alive"}


@router.get("/readyz")
async def ready(analyzer: Running) -> dict[str, str]:
    if analyzer.stalled:
        raise Unavailable("The analyzer has not finished a pass in the last minute.")
    return {"status": "ready"}


@router.get(f"{api.PREFIX}/status")
def status(analyzer: Running) -> api.Status:
    with analyzer.control.read() as records:
        latest = records.newest(Delivery, RECENT_DELIVERIES)
        working = {row.webhook: row.id for row in reversed(latest) if row.status == "delivered"}
        # One that was given up on still counts, until that webhook has taken a later one.
        failing = sum(
            row.status == "pending" or row.id > working.get(row.webhook, 0)
            for row in latest
            if row.error and row.incident_id and row.webhook in analyzer.outbox.senders
        )
    seen = {name for _, full in analyzer.monitor.known() for name in (full, full.partition("/")[2])}
    return api.Status(
        version=VERSION,
        otlp_http_port=analyzer.config.otlp_http_port,
        otlp_grpc_port=analyzer.config.otlp_grpc_port,
        analyzed_at=at_second(analyzer.analyzed_s) if analyzer.analyzed_s else None,
        webhooks=len(analyzer.config.webhook),
        failing_deliveries=failing,
        troubles=[each.summary for each in analyzer.watchdog.troubles],
        heartbeat_at=at_second(analyzer.heart.beat_s) if analyzer.heart.beat_s else None,
        unmatched_slos=[
            slo.service for slo in analyzer.config.slo if seen and slo.service not in seen
        ],
        targets=analyzer.targets.services,
    )


@router.get("/metrics", response_class=Response)
def metrics(analyzer: Running) -> Response:
    """For Prometheus."""
    registry = CollectorRegistry()
    registry.register(Exposition(analyzer, status(analyzer)))
    text = generate_latest(registry) + read_vitals(analyzer.folder).encode()
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)
