"""The analysts' file, `tailwatch.connect()` and `tailwatch sql`."""

import csv
import io
import json
import math
import re
import shutil
import sys
import time
from datetime import UTC, datetime
from pathlib import Path
from subprocess import PIPE

import duckdb
import pyarrow as pa
import pytest

import tailwatch
from tailwatch.analysts import refresh
from tailwatch.errors import UserError
from tailwatch_store.folder import Folder
from tailwatch_store.publish import publish
from tailwatch_store.queries import Telemetry
from tailwatch_store.schema import METRICS
from tailwatch_store.sql_runner import Limits, run_sql
from tests.collector.harness import RunningCollector
from tests.store.rows import THIS_HOUR_NS, requests, roll_up
from tests.support import otlp
from tests.support.processes import run_cli, running

VIEWS = (
    *("spans", "metrics", "requests", "links", "buckets", "counters", "histogram_buckets"),
    *("latency_1m", "latency_1h", "latency_bins_1m", "latency_bins_1h"),
)
HOSTILE_NAME = "[bold]\x1b[2J\x9b\nx"
COPIES = {"incidents": pa.table({"id": [7], "opened": [datetime(2030, 1, 1, tzinfo=UTC)]})}


@pytest.fixture(scope="module")
def collector(tmp_path_factory):
    attributes = {"big.id": 9007199254740993, "nan": math.nan, "inf": math.inf}
    with RunningCollector(tmp_path_factory.mktemp("data") / "it's [a]=b") as live:
        otlp.post(live.url, otlp.traces(otlp.span(HOSTILE_NAME, attributes=attributes)))
        otlp.post(live.url, otlp.metrics(otlp.gauge("load", 40.0, math.nan, 60.0)))
        live.sealed("spans")
        live.sealed("metrics")
        publish(live.folder, Telemetry(live.folder), COPIES)
        yield live


def test_the_views_are_empty_before_any_data_and_keep_their_columns(tmp_path, collector):
    publish(Folder(tmp_path), Telemetry(Folder(tmp_path)), {})
    with tailwatch.connect(tmp_path) as empty, tailwatch.connect(collector.folder.root) as full:
        for view in VIEWS:
            assert empty.sql(f"FROM {view}").fetchall() == []
            assert empty.table(view).description == full.table(view).description


@pytest.mark.parametrize("zone", ["UTC", "Pacific/Kiritimati", "America/Los_Angeles"])
def test_a_plain_client_reads_times_rightly_in_any_zone(collector, zone):
    with duckdb.connect(collector.folder.analysts, read_only=True) as db:
        db.execute(f"SET TimeZone = '{zone}'")
        [(start, start_ns, duration_ms)] = db.execute("""
            SELECT start_time, start_ns, duration_ms FROM spans
            WHERE start_time BETWEEN now() - INTERVAL 10 MINUTE AND now()
                AND (attributes->>'big.id') = '9007199254740993'
        """).fetchall()
        assert (start.timestamp(), duration_ms) == (pytest.approx(start_ns / 1e9, abs=1e-3), 10)
        assert db.sql("SELECT avg(value) FROM metrics").fetchall() == [(50,)]
        assert db.sql("FROM incidents").fetchall() == [(7, datetime(2030, 1, 1, tzinfo=UTC))]


def test_open_connections_are_snapshots_and_stop_nothing(collector):
    count = "SELECT count(*) FROM spans"
    script = f"""if True:
        import duckdb, sys
        db = duckdb.connect(sys.argv[1], read_only=True)
        for _ in sys.stdin:
            print(db.execute({count!r}).fetchone()[0], flush=True)
    """
    command = (sys.executable, "-c", script, collector.folder.analysts)
    with (
        running(*command, stdin=PIPE, stdout=PIPE, bufsize=0) as analyst,
        tailwatch.connect(collector.folder.root) as old,
    ):

        def ask_analyst():
            analyst.stdin.write(b"\n")
            return int(analyst.stdout.readline())

        before = ask_analyst()
        otlp.post(collector.url, otlp.traces(otlp.span("later"))).raise_for_status()
        collector.sealed("spans", "name = 'later'")
        copies = COPIES | {"alerts": pa.table({"id": [1]})}
        publish(collector.folder, Telemetry(collector.folder), copies)
        with tailwatch.connect(collector.folder.root) as new:
            assert new.sql("FROM alerts").fetchall() == [(1,)]
            assert new.execute(count).fetchone()[0] == before + 1
        assert ask_analyst() == old.execute(count).fetchone()[0] == before
        refresh(old)
        assert (len(old.sql("FROM spans").df()), len(old.sql("FROM alerts").df())) == (
            before + 1,
            1,
        )


def test_a_moved_folder_works(folder, telemetry, tmp_path):
    for seq in (1, 2):
        roll_up(telemetry)
        telemetry.requests.append(requests(seq, THIS_HOUR_NS), seq)
    publish(folder, telemetry, COPIES)
    shutil.move(folder.root, tmp_path / "new")
    assert run_sql(Folder(tmp_path / "new"), "SELECT count FROM latency_1m").rows == [[2]]


def test_csv_has_no_formulas_and_keeps_numbers(collector):
    risky = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "\r=1", " =1", "-1\n=1", "-e1"]
    harmless = ["-5", "+1.5e3", "a=b", "a;=1", 'a"b', ""]
    texts = ", ".join(f"'{text}'" for text in risky + harmless)
    query = f'SELECT unnest([{texts}]) AS "=x", -1.5e-9 AS a, -7 AS b'
    done = run_cli("sql", query, "--data", collector.folder.root, "--format", "csv")
    header, *rows = csv.reader(io.StringIO(done.stdout))
    expected = ["'" + text.replace("\r", "\n") for text in risky] + harmless
    assert (header[0], rows) == ("'=x", [[text, "-1.5e-09", "-7"] for text in expected])
    assert '"a;=1"' in done.stdout


def test_each_format_is_exact_and_sends_no_escape_to_a_terminal(collector):
    query = (
        "SELECT name, attributes, 'nan'::DOUBLE AS x, start_time FROM spans ORDER BY seq LIMIT 1"
    )
    table, as_csv, as_json = (
        run_cli("sql", query, "--data", collector.folder.root, "--format", name).stdout
        for name in ("table", "csv", "json")
    )
    assert r"[bold]\x1b[2J\x9b\nx" in table
    assert "9007199254740993" in table
    assert next(csv.DictReader(io.StringIO(as_csv)))["name"] == HOSTILE_NAME
    [row] = json.loads(as_json, parse_constant=pytest.fail)
    assert row["attributes"] == {"big.id": 9007199254740993, "nan": "NaN", "inf": "Infinity"}
    assert (row["name"], row["x"], row["start_time"][-6:]) == (HOSTILE_NAME, None, "+00:00")


def test_a_folder_without_data_gives_one_line(tmp_path):
    done = run_cli("sql", "SELECT 1", "--data", tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "tailwatch up" in done.stderr
    (tmp_path / "tailwatch.duckdb").write_text("not a database")
    with pytest.raises(UserError, match="write it anew"):
        tailwatch.connect(tmp_path)


REFUSED = {
    "COPY (SELECT 1) TO '{root}/tables/out.csv'": "one SELECT",
    "SELECT 1; SELECT 2": "one SELECT",
    "FROM read_blob('{root}/hot.duckdb')": "only tailwatch's views",
    "SELECT nope FROM spans": "nope",
}


@pytest.mark.parametrize(("query", "words"), REFUSED.items())
def test_only_one_select_on_the_views_runs(collector, query, words):
    with pytest.raises(UserError, match=words) as refused:
        run_sql(collector.folder, query.format(root=str(collector.folder.root).replace("'", "''")))
    assert "\n" not in str(refused.value)
    assert not (collector.folder.tables / "out.csv").exists()


def test_limits_on_rows_time_and_memory(collector):
    result = run_sql(collector.folder, "FROM range(1_000_000_000_000)", Limits(rows=2))
    assert (result.rows, result.truncated) == ([[0], [1]], True)
    with pytest.raises(UserError, match="took over"):
        run_sql(collector.folder, "SELECT sum(range) FROM range(1e15::BIGINT)", Limits(timeout_s=1))
    with pytest.raises(UserError, match="MiB of memory"):
        query = "SELECT list(range) FROM range(100_000_000)"
        run_sql(collector.folder, query, Limits(memory_bytes=32 << 20))


PAGE = (Path(__file__).parents[2] / "docs/query.md").read_text()


def test_every_column_is_documented(collector):
    with tailwatch.connect(collector.folder.root) as db:
        columns = {column for view in VIEWS for column in db.table(view).columns}
    assert columns - set(re.findall(r"`(\w+)`", PAGE)) == set()


def test_the_documented_queries_give_rows(folder, telemetry):
    now_ns, trace_id = time.time_ns(), "4bf92f3577b34da6a3ce929d0e0e4736"
    rows = requests(1, now_ns, trace_id=trace_id, kind="server", attributes='{"batch.size":4}')
    telemetry.spans.append(rows, 1)
    telemetry.requests.append(rows, 1)
    shared = {"seq": 1, "time_ns": now_ns, "temporality": "delta", "value": 1, "count": 3}
    points = [
        {"name": "system.cpu.run_queue.delay", "type": "gauge"},
        {"name": "vllm:generation_tokens_total", "type": "sum"},
        {"name": "http.server.request.duration", "type": "histogram", "bucket_counts": [3]},
    ]
    telemetry.metrics.append(pa.Table.from_pylist([shared | p for p in points], METRICS.columns), 1)
    publish(folder, telemetry, {})
    queries = re.findall(r"```sql(.*?)```", PAGE, re.S)
    with tailwatch.connect(folder.root) as db:
        assert [len(db.sql(query).df()) for query in queries] == [1] * 8
