"""A span or a point is stored once, whichever way and however late its copies come."""

import random
from contextlib import closing

import pyarrow.parquet as pq
import pytest
from opentelemetry.proto.metrics.v1.metrics_pb2 import Metric

from tailwatch_collector.otlp.attributes import Attributes
from tailwatch_collector.otlp.metrics import decode_metrics
from tailwatch_collector.otlp.spans import decode_spans
from tailwatch_store import inbox
from tailwatch_store.folder import Folder
from tailwatch_store.hot import HotStore
from tailwatch_store.schema import METRICS, SPANS
from tailwatch_store.table import Table
from tests.collector.harness import RunningCollector
from tests.support import otlp
from tests.support.processes import wait_for

THEN_NS = 1_700_000_000 * 10**9


def span_rows(*spans):
    return decode_spans([otlp.traces(*spans).SerializeToString()], Attributes(False)).rows


def point_rows(*series, **origin):
    export = otlp.metrics(*series, **origin)
    return decode_metrics([export.SerializeToString()], Attributes(False)).rows


@pytest.mark.parametrize("seed", range(2))
def test_any_batching_across_merges_and_restarts_stores_each_span_once(tmp_path, seed):
    rng = random.Random(seed)
    spans = [  # Ids that count up are the hard case for a hash.
        otlp.span(
            trace_id=(at // 7 + 1).to_bytes(16),
            span_id=(at % 7 + 1).to_bytes(8),
            start_ns=THEN_NS + rng.randrange(10**12),
        )
        for at in range(300)
    ]
    sent = set()
    for _ in range(3):
        with closing(HotStore(Folder(tmp_path))) as hot:
            for _ in range(8):
                batch = rng.choices(spans, k=rng.randint(1, 40))
                sent |= {(span.trace_id.hex(), span.span_id.hex()) for span in batch}
                hot.commit({"spans": span_rows(*batch)})
                if rng.random() < 0.7:
                    hot.seal()
                    hot.tables["spans"].maintain()
    inbox.adopt_all(Folder(tmp_path))
    stored = [
        row for file in hot.tables["spans"].files() for row in pq.read_table(file).to_pylist()
    ]
    assert sorted((row["trace_id"], row["span_id"]) for row in stored) == sorted(sent)


def test_a_point_repeats_only_within_its_series_and_time(tmp_path):
    folder = Folder(tmp_path)

    def new(name="load", time_ns=THEN_NS, attributes=None, **origin):
        gauge = otlp.gauge(name, 1, 2, time_ns=time_ns, attributes=attributes)
        inbox.put(folder, METRICS, point_rows(gauge, **origin))
        return inbox.adopt_all(folder)

    assert [new(), new(), new(time_ns=THEN_NS + 10**9), new(time_ns=THEN_NS + 1)] == [2, 0, 1, 2]
    assert [new("other"), new(attributes={"gpu": 1}), new(instance="b")] == [2, 2, 2]


def test_a_running_collector_adopts_the_inbox_and_counts_what_was_new(tmp_path):
    first, second, third = (otlp.span(name) for name in ("first", "second", "third"))
    with RunningCollector(tmp_path) as collector:
        otlp.post(collector.url, otlp.traces(first, second)).raise_for_status()
        damaged = inbox.put(collector.folder, SPANS, span_rows(first)).with_name("0.spans.arrow")
        damaged.write_bytes(b"not Arrow")
        path = inbox.put(collector.folder, SPANS, span_rows(second, third, third))
        wait_for(lambda: not inbox.waiting(collector.folder))
        assert inbox.new_rows(path) == 1
        otlp.post(collector.url, otlp.traces(third, first)).raise_for_status()
    assert [row["name"] for row in collector.rows("spans")] == ["first", "second", "third"]


def test_the_inbox_refuses_rows_that_could_never_be_sealed(tmp_path):
    rows = span_rows(otlp.span())
    with pytest.raises(ValueError, match="end_ns"):
        inbox.put(Folder(tmp_path), SPANS, rows.drop_columns("end_ns"))
    with pytest.raises(ValueError, match="32 hex digits"):
        inbox.put(Folder(tmp_path), SPANS, rows.set_column(0, "trace_id", [["abc"]]))


def test_points_that_differ_only_in_what_is_dropped_each_count_once(tmp_path):
    def export(labels=None, resource=None, start_ns=THEN_NS - 10**9):
        point = {"time_unix_nano": THEN_NS, "start_time_unix_nano": start_ns, "as_int": 100}
        point["attributes"] = otlp.pairs(labels)
        delta = {"aggregation_temporality": 1, "data_points": [point]}
        return otlp.metrics(Metric(name="calls", sum=delta), resource=resource)

    exports = [
        *(export({"enduser.id": f"PRIVATE{at}"}) for at in range(2)),
        *(export({"http.target": f"/a?q=PRIVATE{at}"}) for at in range(2)),
        *(export(resource={"process.command_line": f"PRIVATE{at}"}) for at in range(2)),
        *(export(start_ns=start_ns) for start_ns in (0, THEN_NS - 1)),
    ]
    for batches in (exports, [otlp.merged(*exports)]):  # The retry comes after a restart.
        with RunningCollector(tmp_path) as collector:
            for batch in batches:
                otlp.post(collector.url, batch).raise_for_status()
    rows = collector.rows("metrics")
    assert sum(row["value"] for row in rows) == 800
    assert "PRIVATE" not in str(rows)
    assert collector.folder.key.stat().st_mode & 0o077 == 0
    elsewhere = decode_metrics([exports[0].SerializeToString()], Attributes(False, b"other key"))
    assert elsewhere.rows["attributes"][0].as_py() not in {row["attributes"] for row in rows}


def test_an_import_adds_only_new_rows_after_the_stored_ones_have_expired(tmp_path):
    folder, spans = Folder(tmp_path), [otlp.span(start_ns=THEN_NS + at) for at in range(3)]

    def new(count):
        inbox.put(folder, SPANS, span_rows(*spans[:count]))
        inbox.put(folder, METRICS, point_rows(otlp.gauge("load", *[1] * count, time_ns=THEN_NS)))
        added = inbox.adopt_all(folder)
        for table in (Table(folder, SPANS), Table(folder, METRICS)):
            if files := table.snapshot().files:
                table.commit(removed=files)
        return added

    assert [new(2), new(2), new(3)] == [4, 0, 2]
