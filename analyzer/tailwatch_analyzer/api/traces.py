"""Single traces."""

import json
import re

from fastapi import APIRouter

from tailwatch.conventions import NS_PER_MS
from tailwatch.errors import NotFound, UserError
from tailwatch.explore import Span, Trace
from tailwatch_analyzer.api.context import Running
from tailwatch_analyzer.moments import at_ns
from tailwatch_store.queries import explore

MOST_SPANS = 10_000

router = APIRouter()


@router.get("/traces/{trace_id}")
def trace(analyzer: Running, trace_id: str) -> Trace:
    """The spans of one trace, from all services."""
    if not re.fullmatch("[0-9a-fA-F]{16}|[0-9a-fA-F]{32}", trace_id):
        raise UserError("A trace id is 32 hex digits, or 16. Check that it was copied whole.")
    trace_id = trace_id.lower().zfill(32)
    rows = explore.trace(analyzer.telemetry, trace_id, MOST_SPANS + 1).to_pylist()
    if not rows:
        raise NotFound(f"No trace {trace_id} is stored. It was not sent, or it has expired.")
    spans = [
        Span(
            **row
            | {name: json.loads(row[name], parse_int=_exact) for name in ("attributes", "events")},
            start_time=at_ns(row["start_ns"]),
            duration_ms=(row["end_ns"] - row["start_ns"]) / NS_PER_MS,
        )
        for row in rows[:MOST_SPANS]
    ]
    return Trace(trace_id=trace_id, spans=spans, truncated=len(rows) > MOST_SPANS)


def _exact(digits: str) -> int | str:
    """A browser would round an integer past 2^53, such as a time in nanoseconds."""
    return int(digits) if abs(int(digits)) < 2**53 else digits
