"""Model servers, the fixes proposed for them, and the actions taken on them."""

from fastapi import APIRouter

from tailwatch import api
from tailwatch.control import ServerState
from tailwatch_analyzer.api.context import Id, Limit, Operator, Running
from tailwatch_analyzer.api.incidents import incident
from tailwatch_analyzer.remediation.proposals import propose
from tailwatch_store.control import models

router = APIRouter()


@router.get("/server")
def server(analyzer: Running, service: str) -> ServerState:
    """The live state of a model server that the config lists as a `[[target]]`."""
    return analyzer.targets.state(service)


@router.get("/incidents/{incident_id}/fixes")
def fixes(analyzer: Running, incident_id: int) -> list[api.Fix]:
    """Changes that should help, best first. Post a fix's `action` to `/actions` to apply it."""
    found = incident(analyzer, incident_id)
    if found.service not in analyzer.targets.services:
        return []
    return propose(found, analyzer.targets.state(found.service))


@router.get("/actions")
def actions(
    analyzer: Running, service: str | None = None, incident_id: Id = None, limit: Limit = 100
) -> list[api.Action]:
    with analyzer.control.read() as records:
        rows = records.newest(models.Action, limit, service=service, incident_id=incident_id)
        return [api.Action.model_validate(row) for row in rows]


@router.post("/actions", status_code=201)
def act(analyzer: Running, request: api.ActionRequest, actor: Operator) -> api.Action:
    return analyzer.actions.apply(request, actor)
