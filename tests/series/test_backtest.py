"""`tailwatch backtest`, and the files that it reads."""

import json

import numpy as np
import pandas as pd
import pytest

from tailwatch.errors import UserError
from tailwatch_cli.backtesting import alerts, read
from tailwatch_collector.files.source import Options
from tests.support.processes import run_cli

SPIKE = "2024-03-15T02:00:00Z"


@pytest.fixture
def table():
    times = pd.date_range("2024-03-13", periods=900, freq="5min")
    values = np.random.default_rng(0).normal(1500, 20, len(times)).round(1)
    values[600:604], values[850] = 9000.5, -1.5
    return pd.DataFrame({"series": "fraud", "timestamp": times, "value": values})


def raised(path, columns=()):
    series, _ = read(path, Options(), columns)
    return [row[:2] for each in series for row in alerts(each, both_directions=False)]


def test_the_three_formats(tmp_path, table):
    table.assign(series="=1+1").to_parquet(tmp_path / "p99.parquet")

    def printed(*flags):
        done = run_cli("backtest", "p99.parquet", *flags, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert printed("--format", "csv") == f"series,timestamp\n'=1+1,{SPIKE}\n"
    rise, fall = json.loads(printed("--format", "json", "--direction", "both"))
    assert (rise["series"], rise["kind"], rise["onset"]) == ("=1+1", "spike", SPIKE)
    assert (rise["level"], rise["ended"], fall["level"]) == (9000, "2024-03-15T02:25:00Z", -1.5)
    assert printed().endswith("Alerts: 1. Series: 1. Points: 900.\n")


SAVED = {
    "shuffled and repeated": lambda t: pd.concat([t, t[::3]]).sample(frac=1, random_state=0),
    "with gaps": lambda t: t.drop(range(300, 400)).assign(value=t.value.mask(t.index % 7 == 0)),
    "with more columns": lambda t: t.assign(source="x", name="y", latency=1, host="z"),
    "without series": lambda t: t.drop(columns="series"),
    "other headers": lambda t: t.set_axis(["Series", "Time (UTC)", "Value (s)"], axis=1),
    "Unix time": lambda t: t.assign(timestamp=t.timestamp.dt.as_unit("s").astype("int64")),
}


@pytest.mark.parametrize("change", SAVED.values(), ids=SAVED)
@pytest.mark.parametrize("save", [pd.DataFrame.to_csv, pd.DataFrame.to_parquet])
def test_tables_as_people_have_them(tmp_path, table, change, save):
    save(change(table), tmp_path / "fraud.data")
    assert raised(tmp_path / "fraud.data") == [("fraud", SPIKE)]


def test_a_european_spreadsheet(tmp_path, table):
    text = table.to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M")
    (tmp_path / "a.csv").write_text(f"Values of March\n\n{text}", "utf-16", newline="\r\n")
    assert raised(tmp_path / "a.csv") == [("fraud", SPIKE)]


def test_named_columns_and_parts_of_a_second(tmp_path, table):
    table.timestamp += pd.Timedelta("250ms")
    both = pd.concat([table.assign(series="None"), table.assign(series="007")])
    both.set_axis(["route", "at", "p99"], axis=1).to_csv(tmp_path / "a.csv")
    at = SPIKE.replace("Z", ".25Z")
    columns = ["series=route", "timestamp=at", "value=p99"]
    assert raised(tmp_path / "a.csv", columns) == [("007", at), ("None", at)]


GOOD = "series,timestamp,value\na,2024-03-13 00:00,1.5\n"
BAD = {
    GOOD + "a,2024-03-13 00:05,slow\n": "row 3, column 'value': 'slow' is not a number",
    GOOD + "a,yesterday,2\n": "row 3, column 'timestamp': 'yesterday' is not a date",
    GOOD + "a,,2\n": "row 3, column 'timestamp': '' is no time",
    GOOD + ",2024-03-13 00:05,2\n": "row 3, column 'series': '' names no series",
    GOOD + "a,2024-03-13 00:05,2,5\n": "row 3: .* has 4 cells",
    "series,timestamp,p99\n": "no column of values among .*'p99'.* --column value=HEADER",
    "series,value\na,1\n": "no column of times .* --column timestamp=HEADER",
    "series,timestamp,value\n": "no row with a value",
    "": "no column of values",
    "PAR1 and no more": "file is whole",
}


@pytest.mark.parametrize(("text", "message"), BAD.items())
def test_a_bad_file_is_told_by_row_and_cause(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(UserError, match=f"Cannot read 'a.csv': .*{message}"):
        raised(tmp_path / "a.csv")
