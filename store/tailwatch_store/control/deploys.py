"""Reads of deploy markers, and the version histories behind them."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from sqlalchemy import insert, select

from tailwatch_store.control.models import Deploy, Json, VersionHistory
from tailwatch_store.control.records import Records

ModelKey = tuple[str, str, str]  # Environment, service and model.


def deploys_between(
    records: Records,
    start: datetime | None,
    end: datetime | None,
    limit: int | None = None,
    **equal: str | bool | None,
) -> Sequence[Deploy]:
    """The latest first. None matches all."""
    rows = select(Deploy).filter_by(**{k: value for k, value in equal.items() if value is not None})
    if start:
        rows = rows.where(Deploy.at >= start)
    if end:
        rows = rows.where(Deploy.at <= end)
    latest = rows.order_by(Deploy.at.desc(), Deploy.id.desc())
    return records.session.scalars(latest.limit(limit)).all()


def version_histories(records: Records) -> dict[ModelKey, Json]:
    rows = records.session.scalars(select(VersionHistory))
    return {(row.environment, row.service, row.model): row.state for row in rows}


def save_version_histories(records: Records, states: Mapping[ModelKey, Json]) -> None:
    columns = VersionHistory.__table__.c.keys()
    rows = [dict(zip(columns, (*key, state), strict=True)) for key, state in states.items()]
    records.session.execute(insert(VersionHistory).prefix_with("OR REPLACE"), rows)
