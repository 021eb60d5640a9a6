"""Files each spike under its pattern. It is on the way to a page, so it reads cells, not spikes."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from tailwatch import api
from tailwatch_analyzer.diagnosis.patterns import AXES, Fingerprint, fingerprint
from tailwatch_analyzer.moments import at_second
from tailwatch_analyzer.patterns.clustering import cells_of, cluster
from tailwatch_analyzer.patterns.lineage import merge, settle
from tailwatch_analyzer.patterns.rhythm import MOST_SPIKES, rhythm_of
from tailwatch_store.control import patterns as stored
from tailwatch_store.control.models import Cell, Pattern, Spike
from tailwatch_store.control.records import Records

SUMS = ("spike_count", "excess_request_s", "trouble_s")
AREAS = {"p50_ms": 0.7, "p90_ms": 0.255, "p99_ms": 0.045}  # The requests that each stands for.


def file_spike(
    records: Records, spike: Spike, explanation: api.Explanation, blamed_before: str
) -> None:
    """The spike is stored, and has just been given this explanation."""
    left = spike.cell
    found = fingerprint(explanation)
    if found is None and (left is None or left.service == spike.service):
        cell = left  # An explanation that says nothing does not undo one that did.
    else:
        cell = found and _cell_for(records, spike, found)
        spike.fingerprint = found.point if found else {}

    _count(spike, -1)
    spike.cell = cell
    spike.trouble_s = max(
        ((spike.ended_at or spike.last_data_at) - spike.started_at).total_seconds(), 0
    )
    if explanation.during.requests:
        spike.excess_request_s = excess_request_s(explanation, spike.trouble_s)
    _count(spike, 1)

    touched = {each for each in (left, cell) if each}
    changed = {each.pattern_id for each in touched if each.pattern_id}
    was = records.get(Pattern, left.pattern_id) if left and left.pattern_id else None
    for each in touched:
        stored.update_or_drop(records, each)
    if cell is not left:
        spare = was if was and not records.newest(Cell, 1, pattern_id=was.id) else None
        for group in {(each.environment, each.service, each.kind) for each in touched}:
            changed |= recluster(records, *group, spare)
        if spare and cell and cell.pattern_id and cell.pattern_id != spare.id:
            merge(spare, records.get(Pattern, cell.pattern_id))  # A page may have linked to it.
    recount(records, changed)


def recluster(
    records: Records, environment: str, service: str, kind: str, spare: Pattern | None = None
) -> set[int]:
    """Returns the ids of the patterns that must be recounted."""
    cells = records.newest(Cell, environment=environment, service=service, kind=kind)[::-1]
    numbers, weights = ([getattr(c, name) for c in cells] for name in ("number", "spike_count"))
    if not cells:
        return set()
    clusters = defaultdict(list)
    for cell, label in zip(cells, cluster(kind, np.array(numbers), np.array(weights)), strict=True):
        clusters[label].append(cell)
    return settle(records, list(clusters.values()), spare)


def recount(records: Records, pattern_ids: Iterable[int]) -> None:
    for pattern_id in pattern_ids:
        pattern, cells = records.get(Pattern, pattern_id), stored.cells_in(records, pattern_id)
        for name in SUMS:
            setattr(pattern, name, sum(getattr(cell, name) for cell in cells))
        starts = stored.latest_starts(records, pattern_id, MOST_SPIKES)
        rhythm = rhythm_of([start.timestamp() for start in starts])
        pattern.period_s = rhythm.period_s if rhythm else None
        pattern.next_expected_at = at_second(round(rhythm.next_s)) if rhythm else None
        if cells:
            pattern.service, pattern.kind = cells[0].service, cells[0].kind
            pattern.name = pattern.name if pattern.named else cells[0].title
            pattern.first_seen = min(cell.first_seen for cell in cells)
            pattern.last_seen = max(cell.last_seen for cell in cells)
    stored.refresh_spikes(records)


def excess_request_s(explanation: api.Explanation, trouble_s: float) -> float:
    """What the spike's requests took beyond the normal mean, in all."""
    normal, during = explanation.normal, explanation.during
    # The area between the two distributions, from the three points that are known of each.
    levels = [(getattr(during, name), getattr(normal, name)) for name in AREAS]
    excess_ms, rise_ms = 0.0, 0.0
    for (now, usual), share in zip(levels, AREAS.values(), strict=True):
        rise_ms = rise_ms if now is None or usual is None else now - usual
        excess_ms += share * rise_ms
    period = explanation.period  # Of a long spike, only a part is explained.
    explained_s = (period.end - period.start).total_seconds() if period else trouble_s
    return max(excess_ms, 0) / 1000 * during.requests * max(trouble_s / max(explained_s, 1), 1)


def _cell_for(records: Records, spike: Spike, found: Fingerprint) -> Cell:
    (number,) = cells_of(np.array([[found.point.get(axis, 0) for axis in AXES]])).tolist()
    key = {"environment": spike.environment, "service": spike.service, "kind": found.kind}
    known = records.newest(Cell, 1, number=number, **key)
    seen = {"first_seen": spike.started_at, "last_seen": spike.started_at}
    cell = known[0] if known else records.add(Cell(number=number, title="", **key, **seen))
    cell.title = found.title
    return cell


def _count(spike: Spike, sign: int) -> None:
    if cell := spike.cell:
        cell.spike_count += sign
        cell.excess_request_s += sign * spike.excess_request_s
        cell.trouble_s += sign * spike.trouble_s
