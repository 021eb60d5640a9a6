"""Files each spike under its pattern."""

from tailwatch import api
from tailwatch_analyzer.diagnosis.patterns import fingerprint, regroup
from tailwatch_store.control.models import Pattern, Spike
from tailwatch_store.control.patterns import recount_patterns
from tailwatch_store.control.records import Records

CLUSTERED_SPIKES = 500  # Of one service. Older ones keep the pattern that they have.


def file_spike(
    records: Records, spike: Spike, explanation: api.Explanation, blamed_before: str
) -> None:
    """The spike is stored, and has just been given this explanation."""
    if blamed_before != spike.service or not explanation.causes:
        spike.pattern = None
    spike.fingerprint = fingerprint(explanation)
    for service in {blamed_before, spike.service}:
        _regroup(records, spike.environment, service)


def _regroup(records: Records, environment: str, service: str) -> None:
    recent = records.newest(Spike, CLUSTERED_SPIKES, environment=environment, service=service)
    spikes = [spike for spike in reversed(recent) if spike.fingerprint]
    groups = regroup([each.fingerprint for each in spikes], [each.pattern_id for each in spikes])
    for pattern_id, members in groups:
        first = spikes[members[0]]
        if pattern_id:
            pattern = records.get(Pattern, pattern_id)
        else:
            seen = {"first_seen": first.started_at, "last_seen": first.started_at}
            pattern = Pattern(environment=environment, service=service, spike_count=1, **seen)
        if pattern.spike_count == 1:
            pattern.name = first.title or service  # Its only spike may still be under way.
        records.add(pattern)
        for member in members:
            spikes[member].pattern = pattern
    recount_patterns(records, environment, service)
