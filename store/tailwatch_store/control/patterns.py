"""Reads and writes of patterns."""

from sqlalchemy import func, select

from tailwatch_store.control.models import Pattern, Spike
from tailwatch_store.control.records import Records


def recount_patterns(records: Records, environment: str, service: str) -> None:
    """Update the service's patterns from their spikes, and delete those with none left."""
    tally = select(func.count(), func.min(Spike.started_at), func.max(Spike.started_at))
    for pattern in records.newest(Pattern, environment=environment, service=service):
        count, first, last = records.session.execute(tally.filter_by(pattern_id=pattern.id)).one()
        if count:
            pattern.spike_count, pattern.first_seen, pattern.last_seen = count, first, last
        else:
            records.session.delete(pattern)
