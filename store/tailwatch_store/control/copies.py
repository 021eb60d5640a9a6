"""The control tables as analysts see them. Baselines and the outbox are not among them."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

import pyarrow as pa
from sqlalchemy import Label, Select, case, select

from tailwatch_store.control.models import Action, Alert, Deploy, Incident, Pattern, Spike, Utc
from tailwatch_store.control.records import Records

ARROW_TYPES = {
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    str: pa.string(),
    datetime: pa.timestamp("us", "UTC"),
}

_CAUSE = (Spike.kind, Spike.stage, Spike.instance)


def _percentiles(table: type[Spike | Incident]) -> Iterator[Label[float]]:
    for when in ("normal", "during"):
        for figure in ("p50_ms", "p99_ms"):
            yield table.explanation[when, figure].as_float().label(f"{when}_{figure}")


QUERIES: dict[str, Select[*tuple[Any, ...]]] = {
    "spikes": select(
        *(Spike.id, Spike.environment, Spike.service, Spike.started_at, Spike.ended_at),
        *(*_CAUSE, Spike.summary, Spike.pattern_id, *_percentiles(Spike)),
        Incident.id.label("incident_id"),
    ).outerjoin(Spike.incident),
    "patterns": select(Pattern.__table__).where(Pattern.merged_into.is_(None)),
    "alerts": select(Alert.__table__),
    "incidents": select(
        Incident.id,
        case((Incident.ended_at.is_(None), "firing"), else_="resolved").label("status"),
        *(Incident.type, Incident.severity, Incident.environment, Incident.service),
        *(Incident.started_at, Incident.ended_at),
        *(Incident.explanation["causes", 0, c.key].as_string().label(c.key) for c in _CAUSE),
        *(Incident.summary, Spike.pattern_id, *_percentiles(Incident), Incident.paged_at),
        Incident.silence["author"].as_string().label("silenced_by"),
        *(Incident.acknowledged_by, Incident.acknowledged_at),
        *(Incident.accepted_by, Incident.spike_id),
    ).outerjoin(Incident.spike),
    "deploys": select(*(each for each in Deploy.__table__.c if each.key != "found_as")),
    "actions": select(
        *(Action.id, Action.service, Action.incident_id, Action.actor, Action.summary),
        *(Action.status, Action.error, Action.applied_at),
        *(
            column[figure].as_float().label(f"{column.key}_{figure}")
            for column in (Action.before, Action.after)
            for figure in ("requests", "errors", "p50_ms", "p99_ms")
        ),
    ),
}


def copies(records: Records) -> dict[str, pa.Table]:
    tables = {}
    for name, query in QUERIES.items():
        types = {
            key: ARROW_TYPES[datetime if isinstance(column.type, Utc) else column.type.python_type]
            for key, column in query.selected_columns.items()
        }
        rows = records.session.execute(query).mappings()
        tables[name] = pa.Table.from_pylist([dict(row) for row in rows], pa.schema(types))
    return tables
