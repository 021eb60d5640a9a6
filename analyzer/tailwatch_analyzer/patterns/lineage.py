"""Which pattern each cluster is, so that ids, names and notes outlast re-clustering.

A pattern follows the most of its spikes. Where several meet, the largest goes on and the others
point to it. A part that splits off is the pattern that it was before a merge, or else a new one.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from tailwatch_store.control.models import Cell, Pattern
from tailwatch_store.control.records import Records


def settle(records: Records, clusters: Sequence[Sequence[Cell]], spare: Pattern | None) -> set[int]:
    """Give each cell its pattern, and return the ids of those that gained or lost cells.

    `spare` has lost its only spike, and goes to a cluster that is wholly new.
    """
    changed: set[int] = set()
    for cells, claims in zip(clusters, _claims(clusters), strict=True):
        met = [records.get(Pattern, each) for each in claims]
        pattern = met[0] if met else _unclaimed(records, cells, spare)
        for other in met[1:]:
            merge(other, pattern)
        for cell in cells:
            if cell.pattern_id != pattern.id:
                changed |= {pattern.id, cell.pattern_id or pattern.id}
                merged = cell.pattern_id in claims
                cell.former_id = (cell.former_id or cell.pattern_id) if merged else None
                cell.pattern_id = pattern.id
    return changed


def merge(pattern: Pattern, into: Pattern) -> None:
    """What a user wrote is copied, and also stays, in case the two part again."""
    pattern.merged_into = into.id
    words = [pattern.note]
    if pattern.named and not into.named:
        into.name, into.named = pattern.name, True
    elif pattern.named and pattern.name != into.name:
        words.insert(0, f'Also named "{pattern.name}".')
    into.note = "\n\n".join(filter(None, [into.note, *(w for w in words if w not in into.note)]))


def _claims(clusters: Sequence[Sequence[Cell]]) -> list[list[int]]:
    """For each cluster, the patterns that have the most of their spikes in it, largest first."""
    spikes: dict[int, Counter[int]] = defaultdict(Counter)
    own_spikes: dict[int, Counter[int]] = defaultdict(Counter)  # Not gained in a merge.
    for index, cells in enumerate(clusters):
        for cell in cells:
            if cell.pattern_id:
                spikes[cell.pattern_id][index] += cell.spike_count
                own_spikes[cell.pattern_id][index] += 0 if cell.former_id else cell.spike_count
    claims: list[list[int]] = [[] for _ in clusters]
    for pattern_id in sorted(spikes, key=lambda each: (-spikes[each].total(), each)):
        own, every = own_spikes[pattern_id], spikes[pattern_id]
        *_, home = min((-own[index], -every[index], index) for index in every)
        claims[home].append(pattern_id)
    return claims


def _unclaimed(records: Records, cells: Sequence[Cell], spare: Pattern | None) -> Pattern:
    for former in _commonest(records, ((cell.former_id, cell) for cell in cells)):
        if former.merged_into:
            host = records.get(Pattern, former.merged_into)
            host.named &= not (former.named and former.name == host.name)
            former.merged_into = None
            return former
    parents = _commonest(records, ((cell.pattern_id, cell) for cell in cells))
    if spare and not parents:
        return spare
    first = cells[0]
    shared = ("environment", "service", "kind", "spike_count", "first_seen", "last_seen")
    pattern = Pattern(name=first.title, **{name: getattr(first, name) for name in shared})
    pattern.split_from = parents[0].id if parents else None
    return records.add(pattern)


def _commonest(records: Records, ids: Iterable[tuple[int | None, Cell]]) -> list[Pattern]:
    spikes = Counter[int]()
    for pattern_id, cell in ids:
        if pattern_id:
            spikes[pattern_id] += cell.spike_count
    return [records.get(Pattern, pattern_id) for pattern_id, _ in spikes.most_common()]
