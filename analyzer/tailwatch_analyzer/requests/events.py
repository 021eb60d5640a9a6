"""Stages that a server reports as pairs of events become spans of their own."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import orjson

from tailwatch.config.adapters import Adapter
from tailwatch.conventions import Stage
from tailwatch_analyzer.requests.critical_path import Mask
from tailwatch_analyzer.requests.forest import Forest


def between_events(
    forest: Forest, adapter: Adapter, members: Mask
) -> Iterator[tuple[int, int, int, Stage]]:
    """The parent, start, end and stage of each. Its last event may be on a child of its span."""
    pairs = [(*pair, stage) for stage, pairs in adapter.events.items() for pair in pairs]
    names = {name for first, last, _ in pairs for name in (first, last)}
    rows = np.flatnonzero(forest.containing("events", names, members))
    own: dict[int, dict[str, int]] = {}
    below: dict[int, dict[str, int]] = defaultdict(dict)
    texts = forest.spans["events"].take(rows).to_pylist()
    for row, parent, text in zip(rows.tolist(), forest.parent[rows].tolist(), texts, strict=True):
        own[row] = {event["name"]: event["time_ns"] for event in reversed(orjson.loads(text))}
        below[parent] = own[row] | below[parent]
    for row, times_ns in own.items():
        for first, last, stage in pairs:
            end_ns = times_ns.get(last) or below[row].get(last, 0)
            if 0 < (start_ns := times_ns.get(first, 0)) < end_ns < 2**63:
                yield row, start_ns, end_ns, stage
