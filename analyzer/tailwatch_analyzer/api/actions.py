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
    """The live state of a model server that is a target."""
    return analyzer.targets.model_server(service).state()


@router.get("/incidents/{incident_id}/fixes")
def fixes(analyzer: Running, incident_id: int) -> api.Remedies:
    """Changes that should help, best first. Post a fix's `action` to `/actions` to apply it."""
    found = incident(analyzer, incident_id)
    can_change = found.status == "firing" and found.service in analyzer.targets.services
    past = {fix.action_id for fix in found.pattern.fixes} if found.pattern else ()
    return propose(
        found,
        server(analyzer, found.service) if can_change else None,
        actions(analyzer, incident_id=incident_id),
        {action_id: action(analyzer, action_id) for action_id in past},
    )


@router.get("/actions")
def actions(
    analyzer: Running, service: str | None = None, incident_id: Id = None, limit: Limit = 100
) -> list[api.Action]:
    with analyzer.control.read() as records:
        rows = records.newest(models.Action, limit, service=service, incident_id=incident_id)
        return [api.Action.model_validate(row) for row in rows]


@router.get("/actions/{action_id}")
def action(analyzer: Running, action_id: int) -> api.Action:
    with analyzer.control.read() as records:
        return api.Action.model_validate(records.get(models.Action, action_id))


@router.post("/actions/preview")
def preview(analyzer: Running, request: api.ActionRequest) -> api.Preview:
    """Has the server check it, and changes nothing."""
    return analyzer.actions.preview(request)


@router.post("/actions", status_code=201)
def act(analyzer: Running, request: api.ActionRequest, actor: Operator) -> api.Action:
    """The same request again gives the same action, and does nothing."""
    return analyzer.actions.apply(request, actor)


@router.post("/actions/{action_id}/undo")
def undo(analyzer: Running, action_id: int, actor: Operator) -> api.Action:
    """Puts back what the action changed, except what has been changed again since."""
    return analyzer.actions.undo(action_id, actor)
