"""The control tables as analysts see them. Baselines and the outbox are not among them."""

from datetime import datetime
from typing import Any

import pyarrow as pa
from sqlalchemy import Select, case, select

from tailwatch_store.control.models import Action, Alert, Incident, Pattern, Spike, Utc
from tailwatch_store.control.records import Records

ARROW_TYPES = {
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    str: pa.string(),
    datetime: pa.timestamp("us", "UTC"),
}

_SPIKE = (
    *(Spike.environment, Spike.service, Spike.started_at, Spike.ended_at),
    *(Spike.kind, Spike.stage, Spike.instance, Spike.summary, Spike.pattern_id),
    *(
        Spike.explanation[when, f"p{percentile}_ms"].as_float().label(f"{when}_p{percentile}_ms")
        for when in ("normal", "during")
        for percentile in (50, 99)
    ),
)

QUERIES: dict[str, Select[*tuple[Any, ...]]] = {
    "spikes": select(Spike.id, *_SPIKE, Incident.id.label("incident_id")).outerjoin(Incident),
    "patterns": select(Pattern.__table__),
    "alerts": select(Alert.__table__),
    "incidents": select(
        Incident.id,
        case((Spike.ended_at.is_(None), "firing"), else_="resolved").label("status"),
        *_SPIKE,
        *(Incident.paged_at, Incident.accepted_by, Incident.spike_id),
    ).join(Incident.spike),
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
