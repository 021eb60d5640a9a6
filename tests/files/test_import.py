"""`tailwatch import`, with and without `tailwatch up`."""

import time
from contextlib import closing

import pytest

import tailwatch
from tailwatch.errors import UserError
from tailwatch_cli.importing.choices import checked_options
from tests.files import samples
from tests.files.reading import read
from tests.support import otlp
from tests.support.processes import run_cli
from tests.support.receiver import receiving
from tests.support.stack import started


def rows(data, query):
    with closing(tailwatch.connect(data)) as db:
        return db.execute(query).fetchall()


def test_import_alone_then_again_and_from_its_own_exports(tmp_path):
    event = {"name": "e", "time_unix_nano": 5, "attributes": otlp.pairs({"k": [1.5, {"a": True}]})}
    link = {"trace_id": b"t" * 16, "span_id": b"s" * 8}
    rich = otlp.span(trace_state="ot=th:c", events=[event], links=[link], failed=True)
    pod = {"k8s.pod.name": "p", "k8s.node.name": "n", "k8s.namespace.name": "shop"}
    exports = [*samples.EXPORTS, samples.GAUGE, otlp.traces(rich, host="p", resource=pod)]
    files = {
        "otlp": samples.OTLP_FORMS["JSON Lines"](exports),
        "log.csv": samples.LOG + samples.LOG.splitlines(keepends=True)[1],
        "bad.csv": samples.LOG.replace(b"fraud", b"never") + b"15/03/2024,noon\n",
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    first = run_cli("import", *files, "absent", "--data", "a", cwd=tmp_path)
    assert first.returncode == 1
    assert first.stdout.startswith("Imported 9 spans and 1 metric point from 2 files; 0 duplicates")
    bad, absent = first.stderr.splitlines()
    assert bad.startswith("tailwatch: bad.csv was not imported: row 4, column 'Time': 'noon' is")
    assert "absent was not imported: cannot read it" in absent
    query = "SELECT duration_ms, queue_ms, weight, input_tokens, failed FROM requests"
    assert sorted(rows(tmp_path / "a", f"{query} WHERE queue_ms > 0")) == [
        *[(12.5, 1.5, 2, 1200, False)] * 2,
        (1500, 1000.5, 1, 7, True),
    ]

    assert (
        run_cli("export", "out", "--format", "parquet", "--data", "a", cwd=tmp_path).returncode == 0
    )
    text = run_cli("sql", "FROM spans", "--format", "csv", "--data", "a", cwd=tmp_path).stdout
    stored = "* EXCLUDE (seq, start_time, end_time, duration_ms)"
    with closing(tailwatch.connect(tmp_path / "a")) as db:
        spans = db.sql(f"SELECT {stored} FROM spans ORDER BY span_id").to_arrow_table().to_pylist()
    for content in (text, tmp_path / "out/spans.parquet"):
        assert sorted(read(tmp_path, content).spans, key=lambda span: span["span_id"]) == spans
    assert run_cli("import", "out/requests.parquet", "--data", "b", cwd=tmp_path).returncode == 0
    query = "SELECT * EXCLUDE (seq) FROM requests ORDER BY span_id"
    assert rows(tmp_path / "b", query) == rows(tmp_path / "a", query)


def test_import_beside_up_shows_at_once_doubles_nothing_and_pages_nobody(tmp_path):
    from_ms = (int(time.time()) - 86_400) * 1000
    lines = [f"{from_ms + 100 * at},{10 if at < 1500 else 500}" for at in range(2400)]
    (tmp_path / "log.csv").write_text("\n".join(["time,latency_ms", *lines]))
    config = '[collector]\nsample_host = false\n[[webhook]]\nurl = "{}"'
    with receiving() as on_call, started(tmp_path, config.format(on_call.url)) as stack:
        for said in ("2,400 spans from 1 file; 0 duplicates", "0 spans from 1 file; 2,400 dup"):
            result = run_cli("import", "log.csv", "--service", "fraud", cwd=tmp_path)
            assert result.stdout.startswith(f"Imported {said}"), result.stderr
            assert rows(stack.data, "SELECT service, count(*) FROM requests GROUP BY 1") == [
                ("fraud", 2400)
            ]
    assert rows(stack.data, "SELECT count(*) FROM spikes") == [(1,)]
    assert on_call.notices == []


@pytest.mark.parametrize(
    ("option", "said"),
    [
        ({"columns": ["speed=x"]}, "ROLE is one of"),
        ({"duration_unit": "h"}, "Use 'ns' or"),
        ({"timezone": "../Mars"}, "no time zone"),
        ({"encoding": "hex"}, "no encoding"),
    ],
)
def test_a_bad_option_names_its_cure(option, said):
    unset = dict.fromkeys(("duration_unit", "decimal", "date_order", "timezone", "encoding"))
    with pytest.raises(UserError, match=said):
        checked_options(**{"fill": {}, "columns": [], **unset, **option})


def test_ids_in_a_path_make_no_routes_and_a_route_is_kept(tmp_path):
    logs = {"path": "/users/123/score", "url": "https://h/users/456/score?a=b", "route": "/v/2"}
    for header, value in logs.items():
        (tmp_path / header).write_text(f"time,latency_ms,{header}\n1710410400,5,{value}\n")
    assert run_cli("import", *logs, "--data", "a", cwd=tmp_path).returncode == 0
    found = rows(tmp_path / "a", "SELECT route, count(*) FROM requests GROUP BY 1 ORDER BY 1")
    assert found == [("/users/{id}/score", 2), ("/v/2", 1)]
