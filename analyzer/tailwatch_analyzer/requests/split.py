"""Splits each request's duration into stages, and into its own time and its wait for others."""

import numpy as np
import pandas as pd

from tailwatch.config.adapters import Adapter
from tailwatch.conventions import Stage
from tailwatch_analyzer.requests.batch import Batch, nanoseconds
from tailwatch_analyzer.requests.critical_path import NONE, Ints, Mask, Tree, self_times_ns
from tailwatch_analyzer.requests.events import between_events
from tailwatch_analyzer.requests.stages import stage_of

STAGES = list(Stage)
CODE = {None: NONE} | {stage: code for code, stage in enumerate(STAGES)}

# All that happens inside one of these is part of it, even if it runs a model.
STEPS = [CODE[Stage.FEATURES], CODE[Stage.PREPROCESS], CODE[Stage.POSTPROCESS]]


def split(batch: Batch) -> tuple[Ints, Ints]:
    """Nanoseconds by stage and request, and each request's own time."""
    forest = batch.forest
    stage, waits = _by_general_rules(batch)
    parent = forest.parent.copy()
    extra = []
    for adapter, members in batch.adapted():
        members = members & ~forest.entry
        listed = np.zeros(len(members), np.bool_)
        for name, pattern in adapter.spans.items():
            named = members & ~listed & forest.searched("name", pattern)
            stage[named], waits[named] = CODE[name], np.where(forest.is_call[named], 1, 0)
            listed |= named
        if adapter.flat:
            parent[members] = np.where(listed, batch.tree.top, NONE)[members]
    for adapter, members in batch.adapted():
        extra += [(*rest, CODE[name]) for *rest, name in between_events(forest, adapter, members)]

    added = np.array(extra, np.int64).reshape(-1, 4).T
    known = parent, forest.start_ns, forest.end_ns, stage
    parent, start_ns, end_ns, stage = map(np.concatenate, zip(known, added, strict=True))
    tree = Tree(parent, np.pad(forest.entry, (0, len(extra))))
    self_ns = self_times_ns(tree, start_ns, end_ns)
    row = np.concatenate([batch.row, batch.row[added[0]]])
    inside = (row != NONE) & (tree.top != NONE)

    stage = tree.inherit(stage)
    step = tree.inherit(np.where(np.isin(stage, STEPS), stage, NONE))
    stage = np.where((stage == CODE[Stage.MODEL]) & (step != NONE), step, stage)
    stages_ns = np.zeros((len(STAGES), len(batch.entries)), np.int64)
    np.add.at(stages_ns, (stage[inside], row[inside]), self_ns[inside])
    for adapter, members in batch.adapted():
        if adapter.durations:
            _by_attributes(batch, adapter, members, stages_ns)

    own_ns = forest.duration_ns(batch.entries)
    waiting = inside & (tree.inherit(np.pad(waits, (0, len(extra)), constant_values=NONE)) == 1)
    np.subtract.at(own_ns, row[waiting], self_ns[waiting])
    # Where the caller has no span for a call, the callee's own duration stands in for it.
    callers = forest.parent[forest.callees]
    bare = ~forest.is_call[callers] & (row[callers] != NONE)
    np.subtract.at(own_ns, row[callers[bare]], forest.duration_ns(forest.callees[bare]))
    return stages_ns, np.maximum(own_ns, 0)


def _by_general_rules(batch: Batch) -> tuple[Ints, Ints]:
    """Each span's stage, and whether it waits for another service. NONE: as its parent."""
    forest = batch.forest
    codes, names = forest.coded("name")
    stage: Ints = np.array([CODE[stage_of(name)] for name in names], np.int64)[codes]
    # Server and client spans are named after a URL or a model: `GET /route` is no routing. The
    # exceptions are calls for features, and the steps of an ensemble.
    a_step = np.isin(stage, STEPS) & ~forest.entry[forest.parent]
    fetches = stage == CODE[Stage.FEATURES]
    stage[(forest.serves & ~a_step) | (forest.sends & ~fetches)] = NONE
    stage[forest.entry] = CODE[Stage.OTHER]

    # A database sends no spans, so its time stays with the service that queried it.
    calls = forest.sends & ~forest.entry & (batch.row != NONE)
    queries = forest.containing("attributes", ["db.system.name", "db.system"], calls, then=":")
    stage[queries] = CODE[Stage.FEATURES]
    return stage, np.where(queries, 0, np.where(forest.is_call, 1, NONE))


def _by_attributes(batch: Batch, adapter: Adapter, members: Mask, stages_ns: Ints) -> None:
    """Replace the stages of the requests that state their own. The remainder is `other`."""
    sums = {
        stage: [[key.strip() for key in choice.split("+")] for choice in choices]
        for stage, choices in adapter.durations.items()
    }
    keys = {key: [key] for choices in sums.values() for choice in choices for key in choice}
    texts = batch.attributes(keys, members)
    times = pd.DataFrame({key: nanoseconds(texts[key], adapter.unit) for key in keys})
    times = times.dropna(how="all")
    stated = np.zeros((len(STAGES), len(times)))
    for stage, choices in sums.items():
        for choice in reversed(choices):
            total = times[choice].sum(axis=1, min_count=1).to_numpy()
            stated[CODE[stage]] = np.where(np.isnan(total), stated[CODE[stage]], total)

    rows = times.index.to_numpy(np.int64)
    duration_ns = batch.forest.duration_ns(batch.entries[rows])
    # They come from another clock than the span's, and can add up to a little more than it.
    fitted = (stated * np.minimum(duration_ns / np.maximum(stated.sum(axis=0), 1), 1)).astype(int)
    fitted[CODE[Stage.OTHER]] += np.maximum(duration_ns - fitted.sum(axis=0), 0)
    stages_ns[:, rows] = fitted
