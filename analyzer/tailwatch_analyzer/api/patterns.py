"""Spikes and their patterns. Lists come newest first."""

from fastapi import APIRouter

from tailwatch import api
from tailwatch_analyzer.api.context import Id, Limit, Running
from tailwatch_store.control import models

router = APIRouter()


@router.get("/spikes")
def spikes(
    analyzer: Running, service: str | None = None, pattern_id: Id = None, limit: Limit = 100
) -> list[api.Spike]:
    with analyzer.control.read() as records:
        rows = records.newest(models.Spike, limit, service=service, pattern_id=pattern_id)
        return [api.Spike.model_validate(row) for row in rows]


@router.get("/patterns")
def patterns(analyzer: Running, limit: Limit = 100) -> list[api.Pattern]:
    with analyzer.control.read() as records:
        return [api.Pattern.model_validate(row) for row in records.newest(models.Pattern, limit)]
