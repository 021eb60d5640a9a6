"""Patterns as users read and edit them."""

from datetime import datetime, timedelta
from math import ceil

from tailwatch import api
from tailwatch_store.control import patterns as stored
from tailwatch_store.control.models import Pattern
from tailwatch_store.control.records import Records

MOST_MISSED = 5  # After that many beats without a spike, none is expected.


def pattern_message(pattern: Pattern, now: datetime) -> api.Pattern:
    message = api.Pattern.model_validate(pattern)
    if not (pattern.period_s and pattern.next_expected_at):
        return message
    period = timedelta(seconds=pattern.period_s)
    missed = max(ceil((now - pattern.next_expected_at) / period), 0)
    expected = pattern.next_expected_at + missed * period if missed < MOST_MISSED else None
    return message.model_copy(update={"next_expected_at": expected})


def edit(records: Records, pattern_id: int, change: api.PatternChange) -> Pattern:
    pattern = stored.current(records, pattern_id)
    if change.name is not None:
        cells = stored.cells_in(records, pattern.id)
        pattern.name = change.name or (cells[0].title if cells else pattern.name)
        pattern.named = bool(change.name)
    if change.note is not None:
        pattern.note = change.note
    return pattern
