"""The control API. Its paths and messages are in `tailwatch.control`."""

import asyncio
import logging
from typing import Annotated, TypeVar

from fastapi import APIRouter, Depends, Query, Request
from pydantic import BaseModel

from tailwatch import control
from tailwatch.access import Gate
from tailwatch.config import Role
from tailwatch.control import DeadLetter, Prefetch, Prefetched, Replayed, ServerState
from tailwatch.errors import Conflict, UserError
from tailwatch_server.deployment import Deployment
from tailwatch_server.models import Models
from tailwatch_server.replay import replay
from tailwatch_server.saved import Live, differences
from tailwatch_server.status import state_of

Message = TypeVar("Message", bound=BaseModel)

log = logging.getLogger("tailwatch")


def control_routes(models: Models, gate: Gate) -> APIRouter:
    # All of this is async so that it runs on the loop, which alone may touch the models.
    async def viewer(request: Request) -> None:
        gate.admit(request.headers, Role.VIEWER)

    async def operator(request: Request) -> str:
        return gate.admit(request.headers, Role.OPERATOR)

    async def chosen(model: str | None = None) -> Deployment:
        return models.named(model)

    router = APIRouter(dependencies=[Depends(viewer)])
    Operator = Annotated[str, Depends(operator)]
    Model = Annotated[Deployment, Depends(chosen)]
    prefetching = asyncio.Lock()

    @router.get(control.MODELS_PATH)
    async def every_state() -> list[ServerState]:
        return [state_of(model) for model in models.by_name.values()]

    @router.get(control.STATE_PATH)
    async def state(found: Model) -> ServerState:
        return state_of(found)

    @router.put(control.POLICY_PATH)
    async def replace_policy(caller: Operator, found: Model, request: Request) -> ServerState:
        update = await _read(request, control.PolicyUpdate)
        wanted = Live(policy=update.policy, setup=found.settings.setup)
        return await _apply(caller, found, update.revision, wanted, force=False)

    @router.patch(control.STATE_PATH)
    async def patch(caller: Operator, found: Model, request: Request) -> ServerState:
        change = await _read(request, control.Change)
        named = {"policy": change.policy, "setup": change.setup}
        wanted = Live.model_validate(control.patched(found.settings.dump(), named))
        if change.dry_run:
            found.check(change.revision, wanted.policy, wanted.setup)
            return state_of(found).model_copy(update=dict(wanted))
        return await _apply(caller, found, change.revision, wanted, change.force)

    @router.post(control.RESTART_PATH)
    async def restart(caller: Operator, found: Model, request: Request) -> ServerState:
        asked = await _read(request, control.Restart)
        await found.restart(asked.revision, asked.instance)
        log.info("%s restarted %s of %s.", caller, asked.instance, found.name)
        return state_of(found)

    @router.get(control.DEAD_LETTERS_PATH)
    async def dead_letters(
        found: Model, limit: Annotated[int, Query(ge=1, le=1000)] = 100
    ) -> list[DeadLetter]:
        return found.ends.dead_letters.newest(limit)

    @router.delete(control.DEAD_LETTERS_PATH)
    async def drop_dead_letters(caller: Operator, found: Model) -> ServerState:
        found.ends.dead_letters.clear()
        log.info("%s dropped the dead letters of %s.", caller, found.name)
        return state_of(found)

    @router.post(control.REPLAY_PATH)
    async def replay_letters(caller: Operator, found: Model, request: Request) -> list[Replayed]:
        ids = dict.fromkeys((await _read(request, control.Replay)).ids)
        log.info("%s replays %d dead letters of %s.", caller, len(ids), found.name)
        return await asyncio.gather(*(replay(found, each) for each in ids))

    @router.post(control.PREFETCH_PATH)
    async def prefetch(caller: Operator, found: Model, request: Request) -> Prefetched:
        keys = (await _read(request, Prefetch)).keys
        if not (found.features and found.settings.policy.feature_cache.enabled):
            raise UserError(
                f"{found.name} has no feature cache. "
                "It needs [serve.features] and policy.feature_cache.enabled."
            )
        if prefetching.locked():
            raise Conflict("Another prefetch is running. Send this one after it.")
        async with prefetching:
            log.info("%s prefetches %d feature keys of %s.", caller, len(keys), found.name)
            return Prefetched(held=await found.features.prefetch(keys))

    return router


async def _read(request: Request, kind: type[Message]) -> Message:
    """As JSON whatever its content type, since `curl -d` says that it is a form."""
    return kind.model_validate_json(await request.body())


async def _apply(
    caller: str, model: Deployment, revision: int, wanted: Live, force: bool
) -> ServerState:
    before = model.settings.dump()
    await model.change(revision, wanted.policy, wanted.setup, force)
    changed = ", ".join(differences(before, model.settings.dump())) or "nothing"
    log.info("%s changed %s of %s (revision %d).", caller, changed, model.name, revision + 1)
    return state_of(model)
