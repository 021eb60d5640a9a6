"""The reads and writes of one transaction. Rows that it returns can be changed in place."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, or_, select
from sqlalchemy.orm import Session, selectinload

from tailwatch.errors import NotFound
from tailwatch_store.control.models import (
    Alert,
    Base,
    Baseline,
    Cursor,
    Incident,
    Json,
    Spike,
)

Row = TypeVar("Row", bound=Base)


class Records:
    def __init__(self, session: Session) -> None:
        self.session = session

    def add(self, row: Row) -> Row:
        """Store a new row, and give it its id."""
        self.session.add(row)
        self.flush()
        return row

    def save(self, row: Base) -> None:
        """Store a row that was read in another transaction, and changed since."""
        self.session.merge(row)

    def flush(self) -> None:
        self.session.flush()

    def get(self, table: type[Row], row_id: int) -> Row:
        row = self.session.get(table, row_id) if 0 < row_id < 2**63 else None
        if row is None:
            raise NotFound(f"There is no {table.__name__.lower()} {row_id}.")
        return row

    def newest(self, table: type[Row], limit: int | None = None, **equal: Any) -> Sequence[Row]:
        """Rows whose columns have these values, newest first. A value of None matches all."""
        wanted = {column: value for column, value in equal.items() if value is not None}
        rows = select(table).filter_by(**wanted).order_by(table.__table__.c.id.desc())
        return self.session.scalars(rows.limit(limit)).all()

    def cursors(self) -> dict[str, int]:
        """For each table that the analyzer follows, the `seq` that it has read up to."""
        return {cursor.name: cursor.seq for cursor in self.session.scalars(select(Cursor))}

    def baselines(self) -> dict[tuple[str, ...], Json]:
        rows = self.session.execute(select(Baseline.__table__))
        return {tuple(key): state for *key, state in rows}

    def save_progress(self, seqs: Mapping[str, int], baselines: Mapping[Any, Json]) -> None:
        """Keys of `baselines` are (environment, service, measure, subject)."""
        for name, seq in seqs.items():
            self.session.merge(Cursor(name=name, seq=seq))
        table = Baseline.metadata.tables[Baseline.__tablename__]
        columns = table.c.keys()
        rows = [dict(zip(columns, (*key, state), strict=True)) for key, state in baselines.items()]
        if rows:
            self.session.execute(table.insert().prefix_with("OR REPLACE"), rows)

    def open_spikes(self) -> Sequence[Spike]:
        return self.session.scalars(select(Spike).where(Spike.ended_at.is_(None))).all()

    def spikes_between(self, environment: str, start: datetime, end: datetime) -> Sequence[Spike]:
        overlap = (Spike.started_at <= end, or_(Spike.ended_at.is_(None), Spike.ended_at >= start))
        rows = select(Spike).where(Spike.environment == environment, *overlap)
        return self.session.scalars(rows).all()

    def incidents(self, firing: bool | None, limit: int | None) -> Sequence[Incident]:
        rows = select(Incident).options(
            selectinload(Incident.spike).selectinload(Spike.pattern), selectinload(Incident.alerts)
        )
        if firing is not None:
            is_open: ColumnElement[bool] = Incident.ended_at.is_(None)
            rows = rows.where(is_open if firing else ~is_open)
        return self.session.scalars(rows.order_by(Incident.id.desc()).limit(limit)).all()

    def incidents_since(self, start: datetime) -> Sequence[Incident]:
        """Those that are open or ended after `start`, oldest first."""
        recent = or_(Incident.ended_at.is_(None), Incident.ended_at > start)
        return self.session.scalars(select(Incident).where(recent).order_by(Incident.id)).all()

    def put_alert(self, incident: Incident, identity: Json, **rest: Any) -> None:
        """Add the alert with these identifying columns, or update it."""
        for alert in incident.alerts:
            if all(getattr(alert, column) == value for column, value in identity.items()):
                for column, value in rest.items():
                    setattr(alert, column, value)
                return
        incident.alerts.append(Alert(**identity, **rest))
