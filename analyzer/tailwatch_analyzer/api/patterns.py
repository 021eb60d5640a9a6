"""Spikes and their patterns. The id of a pattern that was merged leads to the one it is part of."""

from datetime import UTC, datetime

from fastapi import APIRouter

from tailwatch import api
from tailwatch_analyzer.api.context import Id, Limit, Operator, Running
from tailwatch_analyzer.patterns.catalog import edit, pattern_message
from tailwatch_store.control import models
from tailwatch_store.control import patterns as stored

router = APIRouter()


@router.get("/spikes")
def spikes(
    analyzer: Running, service: str | None = None, pattern_id: Id = None, limit: Limit = 100
) -> list[api.Spike]:
    """The newest first."""
    with analyzer.control.read() as records:
        if pattern_id:
            pattern_id = stored.current(records, pattern_id).id
            rows = stored.latest_spikes(records, pattern_id, service, limit)
        else:
            rows = records.newest(models.Spike, limit, service=service)
        return [api.Spike.model_validate(row) for row in rows]


@router.get("/patterns")
def patterns(
    analyzer: Running,
    service: str | None = None,
    environment: str | None = None,
    order: api.PatternOrder = "last_seen",
    limit: Limit = 100,
) -> list[api.Pattern]:
    with analyzer.control.read() as records:
        rows = stored.listed(records, order, limit, service, environment)
        return [pattern_message(row, datetime.now(UTC)) for row in rows]


@router.get("/patterns/{pattern_id}")
def pattern(analyzer: Running, pattern_id: int) -> api.Pattern:
    with analyzer.control.read() as records:
        return pattern_message(stored.current(records, pattern_id), datetime.now(UTC))


@router.patch("/patterns/{pattern_id}")
def edit_pattern(
    analyzer: Running, pattern_id: int, change: api.PatternChange, _: Operator
) -> api.Pattern:
    """Rename it, or replace its note."""
    with analyzer.control.write() as records:
        return pattern_message(edit(records, pattern_id, change), datetime.now(UTC))
