"""`tailwatch explain FILE`."""

import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from tailwatch.errors import UserError
from tailwatch_cli.main import app

ONSET = pd.Timestamp("2024-03-01T12:00:00Z")
FROM = "--from", ONSET.isoformat()


def spans(from_s, to_s, pod="new", slow_from_s=0):
    """`web` calls `ranker`, which turns slow."""
    random, rows = np.random.default_rng(0), []
    for number, second in enumerate(np.arange(from_s, to_s, 0.25), 1):
        ms = random.lognormal(0, 0.2) * (80 if second >= slow_from_s else 8)
        for depth, service in enumerate(("web", "web", "ranker"), 1):
            start_ns = ONSET.value + int(second * 1e9) + depth * 10**6
            rows.append(
                {
                    "trace_id": f"{number:032x}",
                    "span_id": f"{number * 4 + depth:016x}",
                    "parent_span_id": f"{number * 4 + depth - 1:016x}" if depth > 1 else None,
                    "service": service,
                    "instance": f"{service}-{pod}",
                    "name": f"step {depth}",
                    "start_ns": start_ns,
                    "end_ns": start_ns + int((ms + 2 * (3 - depth)) * 1e6),
                }
            )
    return pd.DataFrame(rows)


def readings():
    return pd.DataFrame(
        {
            "note": "text",
            "time": ONSET + pd.Timedelta(seconds=second),
            "service": service,
            "instance": f"{service}-{'old' if second > 1000 else 'new'}",
            "cpu_pct": 99.5 if service == "ranker" and 0 <= second < 1000 else 12.25,
            "threads": 8,
        }
        for second in (*range(-170, 100, 60), *range(3500, 3700, 30))
        for service in ("web", "ranker")
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    spans(-60, 30).to_parquet(folder / "both.parquet")
    spans(0, 30).to_csv(folder / "slow.csv", index=False)
    spans(3600, 3660, "old", np.inf).to_parquet(folder / "later.parquet")
    readings().to_parquet(folder / "metrics.parquet")
    return folder


def explain(*arguments):
    return CliRunner().invoke(app, ["explain", *map(str, arguments)], catch_exceptions=False).stdout


def as_json(*arguments):
    return json.loads(explain(*arguments, "--json"))


@pytest.mark.parametrize("arguments", [FROM, ()], ids=["told when", "finding when"])
def test_what_came_before_is_normal(folder, arguments):
    found = as_json(folder / "both.parquet", *arguments)
    assert found["causes"][0]["service"] == "ranker"
    assert abs(pd.Timestamp(found["period"]["start"]) - ONSET).total_seconds() < 1


def test_with_nothing_to_compare_it_cannot_tell(folder):
    found = as_json(folder / "slow.csv")
    assert found["causes"] == [] and "give a baseline" in found["summary"]


def test_a_baseline_may_be_later_and_have_other_pods(folder):
    files = "--baseline", folder / "later.parquet", "--metrics", folder / "metrics.parquet"
    found = as_json(folder / "slow.csv", *files)
    assert (found["causes"][0]["service"], found["causes"][0]["kind"]) == ("ranker", "cpu.limit")
    assert found["attributes"] == []
    [cpu] = found["metrics"]
    assert (cpu["normal"], cpu["during"], cpu["unit"]) == (12.25, 99.5, "%")


def test_a_file_is_not_slower_than_itself(folder):
    found = as_json(folder / "slow.csv", "--baseline", folder / "slow.csv")
    assert found["causes"] == [] and found["summary"].startswith("No service is clearly slower")


TABLES = {
    "decimal commas": lambda rows: rows.to_csv(sep=";", decimal=",", index=False),
    "a title and percent signs": lambda rows: (
        "Pod metrics\n\n"
        + rows.assign(cpu_pct=rows["cpu_pct"].map("{}%".format)).to_csv(index=False)
    ),
    "capitals": lambda rows: rows.to_csv(index=False).upper(),
    "services alone": lambda rows: rows.drop(columns="instance").to_csv(index=False),
    "pods alone": lambda rows: (
        rows.drop(columns="service")
        .rename(columns={"instance": "Pod", "cpu_pct": "CPU usage (%)"})
        .to_csv(index=False)
    ),
    "names and values": lambda rows: (
        rows.drop(columns="note")
        .melt(["time", "service", "instance"], var_name="metric")
        .to_csv(index=False)
    ),
}


@pytest.mark.parametrize("written", TABLES.values(), ids=TABLES)
def test_tables_of_metrics(folder, tmp_path, written):
    (tmp_path / "m.csv").write_text(written(readings()))
    [cause] = as_json(folder / "both.parquet", *FROM, "--metrics", tmp_path / "m.csv")["causes"]
    assert cause["kind"] == "cpu.limit"
    assert (12.25, 99.5) in [(each["normal"], each["during"]) for each in cause["evidence"]]


BAD_TABLES = {
    "no time": ("service,cpu_pct,x\nranker,1,2", "a column named time"),
    "other services": ("time,service,cpu_pct\n1709294400,ads,1", "with the names of the spans"),
    "no numbers": ("time,service,note\n1709294400,web,fine", "holds no readings"),
    "a bad cell": (
        "time,service,cpu_pct\n1709294400,web,1\n1709294401,web,2\n1709294402,web,high",
        "row 4, column 'cpu_pct': 'high' is not a number",
    ),
}


@pytest.mark.parametrize(("text", "words"), BAD_TABLES.values(), ids=BAD_TABLES)
def test_bad_tables_of_metrics(folder, tmp_path, text, words):
    (tmp_path / "m.csv").write_text(text)
    with pytest.raises(UserError, match=f"m.csv: .*{words}"):
        explain(folder / "slow.csv", "--metrics", tmp_path / "m.csv")


MISTAKES = {
    "a time": (["--from", "yesterday"], "ISO 8601"),
    "no file": (["absent.parquet"], "absent.parquet: cannot read it"),
    "no data": (["--data", "absent"], "no tailwatch data"),
    "a baseline alone": (["--baseline", "b.csv"], "go with a FILE"),
}


@pytest.mark.parametrize(("arguments", "words"), MISTAKES.values(), ids=MISTAKES)
def test_mistakes(tmp_path, monkeypatch, arguments, words):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=words):
        explain(*arguments)
    assert not list(tmp_path.iterdir())


def test_a_request_log_is_told_in_plain_text(tmp_path):
    number = np.arange(900)
    model_ms = 8 + number % 3 + 70 * ((number >= 600) & (number % 2 == 0))
    log = {
        "timestamp": ONSET + pd.to_timedelta(number / 10 - 60, "s"),
        "service": "fraud",
        "model": np.where(number % 2, "small", "big\x1b[2J"),
        "latency_ms": model_ms + 1,
        "model_ms": model_ms,
    }
    pd.DataFrame(log).to_csv(tmp_path / "log.csv", index=False)
    text = explain(tmp_path / "log.csv")
    assert "fraud" in text.splitlines()[0] and "What to do: " in text
    assert "model is big\\x1b[2J" in text and "\x1b" not in text
    assert "Example traces" not in text  # The log names none.
