"""The rows of `requests` and `links` that a range of newly stored spans gives.

Each row belongs to one `seq`, whatever else has arrived by then, so following the spans range by
range yields every request and every link once.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailwatch.config.adapters import Adapter
from tailwatch.conventions import NS_PER_MS
from tailwatch_analyzer.requests.batch import Batch
from tailwatch_analyzer.requests.columns import columns_of
from tailwatch_analyzer.requests.critical_path import Ints, Mask
from tailwatch_analyzer.requests.forest import Forest
from tailwatch_analyzer.requests.probes import is_probe
from tailwatch_analyzer.requests.split import STAGES, split
from tailwatch_store.schema import LINKS, REQUESTS


def derive(
    spans: pa.Table, after_seq: int, upto_seq: int, adapters: Sequence[Adapter]
) -> tuple[pa.Table, pa.Table]:
    """`spans` holds all that is known of the traces that have a span in the range."""
    if not len(spans):
        return REQUESTS.columns.empty_table(), LINKS.columns.empty_table()
    forest = Forest(spans, adapters)
    ignored = (match for adapter in adapters for match in adapter.ignore)
    wanted = forest.entry & ~forest.meeting(ignored, forest.entry)

    def new(seq: Ints) -> Mask:
        return wanted & (seq > after_seq) & (seq <= upto_seq)

    entries = np.flatnonzero(new(forest.entry_seq) & ~forest.overtaken)
    callees = forest.callees[new(forest.joined_seq)[forest.callees]]
    return _requests(Batch(forest, entries, adapters)), _links(forest, callees)


def full_names(rows: pa.Table) -> pa.ChunkedArray:
    """`conventions.full_name` of each row."""
    joined = pc.binary_join_element_wise(rows["namespace"], rows["service"], "/")
    return pc.if_else(pc.equal(rows["namespace"], ""), rows["service"], joined)


def _requests(batch: Batch) -> pa.Table:
    forest, entries = batch.forest, batch.entries
    if not len(entries):
        return REQUESTS.columns.empty_table()
    found = columns_of(batch)
    stages_ns, own_ns = split(batch)
    duration_ms = forest.duration_ns(entries) / NS_PER_MS
    later_tokens = found["output_tokens"].astype(float) - 1
    decoding_ms = (duration_ms - found["first_token_ms"]).clip(lower=0)
    found["per_token_ms"] = decoding_ms / later_tokens.where(later_tokens > 0)
    columns = {
        **{name: pa.array(found[name]) for name in REQUESTS.columns.names if name in found},
        **{f"{stage}_ms": stages_ns[index] / NS_PER_MS for index, stage in enumerate(STAGES)},
        "seq": forest.entry_seq[entries],
        "duration_ms": duration_ms,
        "own_time_ms": own_ns / NS_PER_MS,
    }
    copied = forest.spans.select([name for name in REQUESTS.columns.names if name not in columns])
    columns |= zip(copied.column_names, copied.take(entries).columns, strict=True)
    return pa.table(columns, REQUESTS.columns).filter(~found["probe"].to_numpy())


def _links(forest: Forest, callees: Ints) -> pa.Table:
    codes, names = forest.coded("name")
    callees = callees[~np.array([is_probe(name) for name in names])[codes[callees]]]
    callers = forest.parent[callees]
    origin = ["trace_id", "span_id", "environment", "namespace", "service", "instance", "weight"]
    caller, callee = (forest.spans.select(origin).take(rows) for rows in (callers, callees))
    caller_ms = forest.duration_ns(callers) / NS_PER_MS
    callee_ms = forest.duration_ns(callees) / NS_PER_MS
    columns = {
        **{name: callee[name] for name in ("trace_id", "span_id", "environment", "weight")},
        "seq": forest.joined_seq[callees],
        "caller": full_names(caller),
        "caller_instance": caller["instance"],
        "callee": full_names(callee),
        "callee_instance": callee["instance"],
        "start_ns": forest.start_ns[callers],
        "end_ns": forest.end_ns[callers],
        "caller_ms": caller_ms,
        "callee_ms": callee_ms,
        # Durations are subtracted, never timestamps: two hosts' clocks differ. Without a span
        # for the call, the difference would be the caller's own work, so the gap is unknown.
        "gap_ms": pa.array(np.maximum(caller_ms - callee_ms, 0), mask=~forest.is_call[callers]),
    }
    return pa.table(columns, LINKS.columns)
