"""Backup, restore and export, and the API's heatmap and traces, on a real `tailwatch up`."""

import shutil
from datetime import UTC, datetime, timedelta

import duckdb
import httpx
import pandas as pd
import pytest

import tailwatch
from tailwatch.errors import UserError
from tailwatch_store.backup import back_up, restore
from tailwatch_store.export import export
from tailwatch_store.folder import Folder
from tests.support import otlp
from tests.support.processes import run_cli, wait_for
from tests.support.stack import started

COUNTS = """SELECT (SELECT count(*) FROM spans), (SELECT count(*) FROM requests),
    (SELECT sum(count) FROM latency_1m), (SELECT sum(count) FROM latency_1h)"""
ROOT = otlp.span(attributes={"batch.size": 4})


def counts(data):
    with tailwatch.connect(data) as db:
        return db.sql(COUNTS).fetchall()[0]


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with started(tmp_path_factory.mktemp("live")) as live:
        live.send_requests(-7200, -7190, 10)
        otlp.post(
            live.otlp_url, otlp.traces(ROOT, otlp.span("model", parent=ROOT, kind="internal"))
        )
        wait_for(lambda: counts(live.data) == (102, 101, 101, 101))
        (live.data / "tokens.json").write_text("[]")
        yield live


def test_the_api_gives_a_heatmap_and_a_trace(stack):
    def get(path, **params):
        return httpx.get(f"{stack.url}/api/v1/{path}", params=params)

    for days in (0.1, 1, 365):
        start = datetime.now(UTC) - timedelta(days=days)
        heatmap = get("heatmap", service="fraud", start=start).json()
        [row], (lower_ms, upper_ms) = heatmap["requests"], heatmap["bounds_ms"]
        assert (sum(row), len(row), lower_ms < 10 < upper_ms) == (101, len(heatmap["times"]), True)
        points = get("latency", service="fraud", start=start).json()["points"]
        assert sum(point["requests"] for point in points) == 101
    assert get("heatmap", service="it's\0 not there").json()["requests"] == []
    spans = get(f"traces/{ROOT.trace_id.hex().upper()}").json()["spans"]
    found = {span["name"]: span["attributes"] for span in spans}
    assert found == {"POST /predict": {"batch.size": 4}, "model": {}}
    assert [get(f"traces/{text}").status_code for text in ("a" * 32, "a'")] == [404, 400]


def test_exports_stand_alone_and_keep_to_their_range(stack, tmp_path):
    done = run_cli("export", tmp_path / "all.duckdb", "--data", stack.data)
    assert "102 spans" in done.stdout
    with duckdb.connect(tmp_path / "all.duckdb", config={"enable_external_access": False}) as db:
        assert db.sql(COUNTS).fetchall()[0] == (102, 101, 101, 101)
        assert db.sql("FROM incidents").fetchall() == []
    hour_ago = datetime.now(UTC) - timedelta(hours=1)
    export(Folder(stack.data), tmp_path / "old", parquet=True, end=hour_ago)
    assert len(pd.read_parquet(tmp_path / "old/spans.parquet")) == 100
    assert export(Folder(stack.data), tmp_path / "new", start=hour_ago)["latency_1m"] == 1
    for out, words in (("old", "left as it is"), ("no/such", "folder exists")):
        with pytest.raises(UserError, match=words):
            export(Folder(stack.data), tmp_path / out)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["all.duckdb", "new", "old"]


def test_a_backup_has_all_that_was_acknowledged_and_no_secret(stack, tmp_path):
    backup, data = Folder(tmp_path / "backup"), tmp_path / "tailwatch-data"
    for _ in range(5):  # The last of these are not sealed yet.
        stack.send_requests(-1, 0, 10)
    back_up(Folder(stack.data), backup)
    assert not backup.tokens.exists()
    assert counts(backup.root)[0] >= 102
    assert run_cli("restore", backup.root, "--data", data).returncode == 0
    with started(tmp_path):
        wait_for(lambda: counts(data) == (152, 151, 151, 151))

    assert run_cli("backup", tmp_path / "second", "--data", stack.data, "--with-tokens").stdout
    assert (tmp_path / "second/tokens.json").stat().st_mode & 0o777 == 0o600

    new = Folder(tmp_path / "new")
    for action, source, target, words in (
        (restore, backup, Folder(data), "not empty"),
        (restore, Folder(data), new, "not a whole backup"),
        (back_up, Folder(data), backup, "not empty"),
        (back_up, Folder(data), Folder(data / "inside"), "inside the data folder"),
        (back_up, new, Folder(tmp_path / "other"), "no tailwatch data"),
    ):
        with pytest.raises(UserError, match=words):
            action(source, target)
    shutil.rmtree(next((backup.tables / "spans").glob("2*")))
    with pytest.raises(UserError, match="is whole"):
        restore(backup, new)
    assert [path.name for path in new.root.iterdir()] == ["lock"]
