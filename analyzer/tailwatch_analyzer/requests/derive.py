"""The rows of `requests` and `links` that a range of newly stored spans gives.

Each row belongs to one `seq`, whatever else has arrived by then, so following the spans range by
range yields every request and every link once.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailwatch.conventions import NS_PER_MS, Attribute, Stage
from tailwatch_analyzer.requests.critical_path import NONE, Ints, critical_path
from tailwatch_analyzer.requests.forest import Forest
from tailwatch_analyzer.requests.stages import stage_of
from tailwatch_store.engine import json_fields
from tailwatch_store.schema import LINKS, ORIGIN, REQUESTS

STAGES = list(Stage)

# Each field takes the first of its keys that is present.
SPAN_FIELDS: dict[str, list[str]] = {
    "route": [Attribute.ROUTE],
    "model": [
        Attribute.MODEL,
        *("gen_ai.response.model", "gen_ai.request.model", "triton.model_name", "llm.model_name"),
    ],
    "model_version": [Attribute.MODEL_VERSION, "triton.model_version"],
    "batch_size": [Attribute.BATCH_SIZE],
    "status": [Attribute.STATUS_CODE, "http.status_code"],
}
RESOURCE_FIELDS: dict[str, list[str]] = {
    "model": [Attribute.MODEL],
    "model_version": [Attribute.MODEL_VERSION, "service.version"],
}


def derive(spans: pa.Table, after_seq: int, upto_seq: int) -> tuple[pa.Table, pa.Table]:
    """`spans` holds all that is known of the traces that have a span in the range."""
    if not len(spans):
        return REQUESTS.columns.empty_table(), LINKS.columns.empty_table()
    forest = Forest(spans)
    # Only its parent shows that a span which is no server span is an entry.
    seq = np.where(forest.serves, forest.seq, forest.joined_seq)
    entries = np.flatnonzero(forest.entry & (seq > after_seq) & (seq <= upto_seq))
    joined = forest.joined_seq[forest.callees]
    callees = forest.callees[(joined > after_seq) & (joined <= upto_seq)]
    return _requests(forest, entries, seq[entries]), _links(forest, callees)


def _requests(forest: Forest, entries: Ints, seq: Ints) -> pa.Table:
    rows = forest.spans.take(entries)
    fields = json_fields(rows["attributes"], SPAN_FIELDS, integers=("batch_size", "status"))
    fallback = json_fields(rows["resource"], RESOURCE_FIELDS)
    # A shed request (429) leaves a server span's status unset, and would pass for a fast success.
    status = fields["status"].fill_null(0).to_numpy()
    stages_ns, own_ns = _split(forest, entries)
    columns = {
        **{name: rows[name] for name in ("trace_id", "span_id", *ORIGIN, "start_ns", "end_ns")},
        **{name: pc.coalesce(fields[name], fallback[name]) for name in RESOURCE_FIELDS},
        **{f"{stage}_ms": stages_ns[index] / NS_PER_MS for index, stage in enumerate(STAGES)},
        "seq": seq,
        "route": pc.coalesce(fields["route"], rows["name"]),
        "duration_ms": forest.duration_ns(entries) / NS_PER_MS,
        "own_time_ms": own_ns / NS_PER_MS,
        "weight": rows["weight"],
        "failed": rows["failed"].to_numpy() | (status == 429) | (status >= 500),
        "batch_size": fields["batch_size"],
        **{
            name: pa.nulls(len(rows))
            for name in ("gpu", "input_tokens", "output_tokens", "first_token_ms")
        },
    }
    return pa.table(columns, REQUESTS.columns)


def _split(forest: Forest, entries: Ints) -> tuple[Ints, Ints]:
    """Each entry's time by stage, and its time less the wait for other services."""
    path = critical_path(forest.parent, forest.entry, forest.start_ns, forest.end_ns)
    stage = _named_stages(forest)
    queries = np.flatnonzero(forest.sends & ~forest.entry)
    systems = json_fields(
        forest.spans["attributes"].take(queries), {"db": ["db.system.name", "db.system"]}
    )
    # A database sends no spans, so its time stays with the service that queried it.
    queries = queries[systems["db"].is_valid().to_numpy()]
    stage[queries] = STAGES.index(Stage.FEATURES)
    waits = np.where(forest.is_call, 1, NONE)
    waits[queries] = 0

    row_of = np.full(len(stage) + 1, NONE)  # The spare last element answers for a top of NONE.
    row_of[entries] = np.arange(len(entries))
    row = row_of[path.top]
    inside = row != NONE
    stages_ns = np.zeros((len(STAGES), len(entries)), np.int64)
    np.add.at(stages_ns, (path.inherit(stage)[inside], row[inside]), path.self_ns[inside])

    own_ns = forest.duration_ns(entries)
    waiting = inside & (path.inherit(waits) == 1)
    np.subtract.at(own_ns, row[waiting], path.self_ns[waiting])
    # Where the caller has no span for a call, the callee's own duration stands in for it.
    callers = forest.parent[forest.callees]
    bare = ~forest.is_call[callers] & inside[callers]
    np.subtract.at(own_ns, row[callers[bare]], forest.duration_ns(forest.callees[bare]))
    return stages_ns, np.maximum(own_ns, 0)


def _named_stages(forest: Forest) -> Ints:
    names = forest.spans["name"].chunk(0).dictionary_encode()
    stages = (stage_of(name) for name in names.dictionary.to_pylist())
    codes = np.array([STAGES.index(stage) if stage else NONE for stage in stages], np.int64)
    stage: Ints = codes[names.indices.to_numpy()]
    # Server and client spans are named after a URL: `GET /route` says nothing of routing.
    fetches = stage == STAGES.index(Stage.FEATURES)
    stage[forest.serves | (forest.sends & ~fetches)] = NONE
    stage[forest.entry] = STAGES.index(Stage.OTHER)
    return stage


def _links(forest: Forest, callees: Ints) -> pa.Table:
    callers = forest.parent[callees]
    names = forest.spans.select(["trace_id", "span_id", *ORIGIN, "weight"])
    caller, callee = names.take(callers), names.take(callees)
    caller_ms = forest.duration_ns(callers) / NS_PER_MS
    callee_ms = forest.duration_ns(callees) / NS_PER_MS
    columns = {
        **{name: callee[name] for name in ("trace_id", "span_id", "environment", "weight")},
        "seq": forest.joined_seq[callees],
        "caller": caller["service"],
        "caller_instance": caller["instance"],
        "callee": callee["service"],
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
