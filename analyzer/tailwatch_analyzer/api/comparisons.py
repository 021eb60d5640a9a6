"""Comparisons and deploy markers."""

from datetime import UTC, datetime

from fastapi import APIRouter

from tailwatch import api
from tailwatch.errors import UserError
from tailwatch_analyzer.api.context import Limit, Operator, Running
from tailwatch_analyzer.comparison import deploys as markers
from tailwatch_analyzer.comparison import stored
from tailwatch_analyzer.moments import at_ns, unix_ns
from tailwatch_store.control.deploys import deploys_between

router = APIRouter()


@router.post("/compare")
def compare(analyzer: Running, request: api.ComparisonRequest) -> api.Comparison:
    """Set two versions, arms, kinds of hardware or time ranges side by side. It stores nothing."""
    return stored.compare(analyzer.telemetry, request)


@router.get("/deploys")
def deploys(
    analyzer: Running,
    service: str | None = None,
    environment: str | None = None,
    start: datetime | None = None,
    end: datetime | None = None,
    limit: Limit = 100,
) -> list[api.Deploy]:
    """The latest first."""
    with analyzer.control.read() as records:
        rows = deploys_between(
            records, _utc(start), _utc(end), limit, service=service, environment=environment
        )
        return [api.Deploy.model_validate(row) for row in rows]


@router.post("/deploys")
def mark_deploy(analyzer: Running, deploy: api.NewDeploy, actor: Operator) -> api.Deploy:
    """Posting the same deploy again within half an hour gives the same marker."""
    environment = deploy.environment
    if environment is None:
        known = sorted(where for where, name in analyzer.monitor.known() if name == deploy.service)
        if len(known) > 1:
            raise UserError(f"Name the environment: there are {', '.join(map(repr, known))}.")
        environment = known[0] if known else ""
    at = _utc(deploy.at) or datetime.now(UTC)
    with analyzer.control.write() as records:
        return api.Deploy.model_validate(markers.post(records, deploy, environment, at, actor))


def _utc(moment: datetime | None) -> datetime | None:
    if moment and not 0 <= unix_ns(moment) < 2**63:
        raise UserError("A time must lie between the years 1970 and 2262.")
    return moment and at_ns(unix_ns(moment))
