"""Reads and writes of patterns. None of them takes longer as spikes add up."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import or_, select

from tailwatch.api import PatternOrder
from tailwatch_store.control.models import Cell, Pattern, Spike
from tailwatch_store.control.records import Records


def listed(
    records: Records, order: PatternOrder, limit: int, service: str | None, environment: str | None
) -> Sequence[Pattern]:
    """One that has lost its spikes is left out, unless a user has written on it."""
    wanted = {"service": service, "environment": environment}
    rows = (
        select(Pattern)
        .filter_by(**{name: value for name, value in wanted.items() if value is not None})
        .where(Pattern.merged_into.is_(None))
        .where(or_(Pattern.spike_count > 0, Pattern.named, Pattern.note != ""))
        .order_by(getattr(Pattern, order).desc(), Pattern.id.desc())
    )
    return records.session.scalars(rows.limit(limit)).all()


def current(records: Records, pattern_id: int) -> Pattern:
    """The pattern of that id, or the one that it has become part of."""
    pattern = records.get(Pattern, pattern_id)
    while pattern.merged_into:
        pattern = records.get(Pattern, pattern.merged_into)
    return pattern


def cells_in(records: Records, pattern_id: int) -> Sequence[Cell]:
    """The heaviest first."""
    rows = select(Cell).filter_by(pattern_id=pattern_id)
    return records.session.scalars(rows.order_by(Cell.spike_count.desc(), Cell.id)).all()


def latest_starts(records: Records, pattern_id: int, limit: int) -> Sequence[datetime]:
    cells = select(Cell.id).filter_by(pattern_id=pattern_id)
    starts = select(Spike.started_at).where(Spike.cell_id.in_(cells))
    return records.session.scalars(starts.order_by(Spike.started_at.desc()).limit(limit)).all()


def latest_spikes(
    records: Records, pattern_id: int, service: str | None, limit: int
) -> Sequence[Spike]:
    cells = select(Cell.id).filter_by(pattern_id=pattern_id)
    cells = cells if service is None else cells.filter_by(service=service)
    rows = select(Spike).where(Spike.cell_id.in_(cells)).order_by(Spike.started_at.desc())
    return records.session.scalars(rows.limit(limit)).all()


def update_or_drop(records: Records, cell: Cell) -> None:
    records.flush()
    if not cell.spike_count:
        records.session.delete(cell)
        return
    starts = select(Spike.started_at).filter_by(cell_id=cell.id).limit(1)
    cell.first_seen, cell.last_seen = (
        records.session.scalars(starts.order_by(order)).one()
        for order in (Spike.started_at.asc(), Spike.started_at.desc())
    )


def refresh_spikes(records: Records) -> None:
    """A spike has its pattern through its cell, which may have moved since it was read."""
    records.flush()
    for row in records.session:
        if isinstance(row, Spike):
            records.session.expire(row, ["pattern", "pattern_id"])
