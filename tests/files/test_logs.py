"""Request logs as people save them."""

import gzip
import json
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tailwatch.config import Collector
from tailwatch_collector.files import sheets
from tailwatch_collector.files.source import BadFile
from tests.files.reading import read

AT = datetime(2024, 3, 14, 13, 5, 9, 250_000, UTC)
AT_NS = 1_710_421_509_250_000_000
MS = 10**6


def intervals(found):
    return sorted((row["start_ns"], row["end_ns"] - row["start_ns"]) for row in found.requests)


TIMES = [
    "2024-03-14T13:05:09.250Z",
    "2024-03-14 13:05:09.25",
    "2024-03-14 14:05:09,250 +0100",
    "2024-03-14T18:35:09.250000000+05:30",
    "2024-03-14 06:05:09.250 PDT",
    "2024-03-14 14:05:09.250 Europe/Berlin",
    "2024/3/14 13:05:09.250 UTC",
    "14.03.2024 13:05:09.250",
    "14.03.24 13:05:09.250",
    "14/03/2024 13:05:09.250",
    "3/14/2024 1:05:09.250 PM",
    "3/14/24, 1:05:09.250\u202fp.m.",
    "[14/Mar/2024:06:05:09.250 -0700]",
    "Mar 14, 2024 @ 13:05:09.250",
    "Thu, 14 Mar 2024 13:05:09.250 GMT",
    "Thu Mar 14 13:05:09.250 UTC 2024",
    "Thu Mar 14 2024 14:05:09.250 GMT+0100 (Central European Standard Time)",
    "March 14th, 2024 at 1:05:09.25 pm",
    "20240314T130509.250Z",
    "1710421509.25",
    "1710421509,25",
    "1710421509250",
    "1,710,421,509,250",
    "1710421509250000",
    "1710421509250000000",
    "1.71042150925e+12",
]


@pytest.mark.parametrize("time", TIMES)
def test_times(tmp_path, time):
    assert intervals(read(tmp_path, f"time;latency_ms\n{time};5\n")) == [(AT_NS, 5 * MS)]


DURATIONS = [
    ("latency_ms", "1234.5"),
    ("Latency (ms)", "1234,5"),
    ("LATENCY [MS]", "1.234,5"),
    ("latencyMs", "1,234.5"),
    ("latencyms", "1 234,5"),
    ("Response time in seconds", "1.2345"),
    ("duration/µs", "1234500"),
    ("elapsed_ns", "1.2345e9"),
    ("Time (ms)", "1'234.5"),
    ("duration", "1234.5ms"),
    ("duration_ms", "1,2345 s"),
    ("duration", "1234500 μs"),
    ("duration", "0:00:01.2345"),
    ("duration", "0m1.2345s"),
]


@pytest.mark.parametrize(("header", "value"), DURATIONS)
def test_durations(tmp_path, header, value):
    found = read(tmp_path, f"timestamp;{header}\n{AT_NS};{value}\n")
    assert intervals(found) == [(AT_NS, 1_234_500_000)]


PLAIN = f"timestamp,latency_ms\n{AT_NS},5\n"
SHAPES = {
    "a title": f"Latency report, March\n\n{PLAIN}",
    "a separator hint": "sep=|\r\n" + PLAIN.replace(",", "|").replace("\n", "\r\n"),
    "a byte-order mark": PLAIN.encode("utf-8-sig"),
    "Unicode text": PLAIN.replace(",", "\t").encode("utf-16"),
    "gzip": gzip.compress(PLAIN.encode()),
    "empty rows": PLAIN.replace("\n", "\n\n,\n  \n"),
    "padding": f' timestamp , latency_ms,,\n {AT_NS} , "5",,\n',
    "an index": f",timestamp,latency_ms\n0,{AT_NS},5\n",
    "a short row": f"timestamp,latency_ms,status\n{AT_NS},5",
    "joined files": f"{PLAIN}timestamp,latency_ms\n# rotated here\n",
    "a total": f"{PLAIN}Total,5\n",
    "a row of units": f"timestamp,latency\n,[ms]\n{AT_NS},5\n",
    "units twice, and dashes": f"timestamp,latency_ms\n-,ms\n{AT_NS},5\n-,-\n",
    "date and time apart": "Date,Time,Latency ms\n2024-03-14,13:05:09.250,5\n",
    "start and end": f"start,end\n{AT_NS},{AT_NS + 5 * MS}\n",
    "request_time as the time": f"request_time,latency_ms,total\n{AT_NS},5,99\n",
    "request_time as the duration": f"time_local,request_time\n{AT_NS},5ms\n",
    "only the model's time": f"timestamp,inference_ms\n{AT_NS},5\n",
    "only the end": f"finished_at,latency_ms\n{AT_NS + 5 * MS},5\n",
    "three decimals throughout": f"timestamp,latency_ms\n{AT_NS},5.000\n",
}


@pytest.mark.parametrize("content", SHAPES.values(), ids=SHAPES)
def test_shapes(tmp_path, content):
    found = read(tmp_path, content)
    assert (intervals(found), found.rejections) == ([(AT_NS, 5 * MS)], {})


# The file, what its error says, the option that settles it, and its first request then.
OPEN_QUESTIONS = {
    "day or month": (
        "time,latency_ms\n01/02/2024 0:00,5\n",
        r"row 2, column 'time': '01/02/2024 0:00' could be .*--date-order",
        {"date_order": "mdy"},
        (1_704_153_600 * 10**9, 5 * MS),
    ),
    "thousands or decimals": (
        f"time;latency_ms\n{AT_NS};1.234\n{AT_NS + 1};850\n",
        r"row 2, column 'latency_ms': '1.234' .*--decimal",
        {"decimal": ","},
        (AT_NS, 1234 * MS),
    ),
    "no unit": (
        f"time,latency\n{AT_NS},5\n",
        r"row 2, column 'latency': '5' has no unit.*--duration-unit",
        {"duration_unit": "s"},
        (AT_NS, 5000 * MS),
    ),
    "a zone of many": (
        "time,latency_ms\n2024-03-14 18:35:09.25 IST,5\n",
        "--timezone",
        {"timezone": "Asia/Kolkata"},
        (AT_NS, 5 * MS),
    ),
    "two durations": (
        f"time,latency_ms,duration_ms\n{AT_NS},5,7\n",
        "--column duration=",
        {"columns": {"duration": "Latency_MS"}},
        (AT_NS, 5 * MS),
    ),
    "an unknown header": (
        f"time,Dauer (ms)\n{AT_NS},5\n",
        r"'Dauer \(ms\)'.*--column duration=",
        {"columns": {"duration": "Dauer (ms)"}},
        (AT_NS, 5 * MS),
    ),
    "another encoding": (
        f"time,latency (µs)\n{AT_NS},5\n".encode("cp1252"),
        "--encoding",
        {"encoding": "cp1252"},
        (AT_NS, 5000),
    ),
}


@pytest.mark.parametrize(
    ("log", "said", "option", "first"), OPEN_QUESTIONS.values(), ids=OPEN_QUESTIONS
)
def test_what_is_ambiguous_takes_an_option(tmp_path, log, said, option, first):
    with pytest.raises(BadFile, match=said):
        read(tmp_path, log)
    assert intervals(read(tmp_path, log, **option))[0] == first


@pytest.fixture
def short_runs(monkeypatch):
    monkeypatch.setattr(sheets, "STEP_ROWS", 2)
    monkeypatch.setattr(sheets, "RUN_ROWS", 2)


def test_a_late_row_settles_what_the_first_leave_open(tmp_path, short_runs):
    log = "time;latency_ms\n" + "01/02/2024 0:00;1.234\n" * 7 + "13/02/2024 0:00;0,5\n"
    assert intervals(read(tmp_path, log))[0] == (1_706_745_600 * 10**9, 1234 * MS)


BAD = {
    "a word": (f"{AT_NS},fast", r"row 4, column 'latency_ms': 'fast' is not a duration"),
    "a bad date": ("2024-02-30 10:00,5", r"row 4, column 'timestamp': '2024-02-30 10:00'"),
    "a bad hour": ("2024-02-03 25:00,5", "row 4.*no such time of day"),
    "a rounded epoch": ("1.71042E+12,5", "row 4.*lost its last digits"),
    "a spreadsheet's day number": ("45365.5,5", "row 4.*not Unix time"),
    "a bare decimal comma": (f"{AT_NS},5,5", "row 4.*has 3 cells"),
    "an open quote": (f'{AT_NS},"5\n{AT_NS},6', "row 4: its quotes"),
    "a repeated hour": ("2024-10-27 02:30,5", "row 4.*twice or never"),
}


@pytest.mark.parametrize(("row", "said"), BAD.values(), ids=BAD)
def test_a_bad_row_is_named(tmp_path, short_runs, row, said):
    with pytest.raises(BadFile, match=said):
        read(tmp_path, f"{PLAIN}\n{row}\n", timezone="Europe/Berlin")


def test_rows_that_are_no_request_are_rejected_alone(tmp_path):
    found = read(tmp_path, f"{PLAIN}{AT_NS},\n{AT_NS},n/a\n,5\n{AT_NS},-1\n{AT_NS},1e30\n")
    assert intervals(found) == [(AT_NS, 5 * MS)]
    assert sum(found.rejections.values()) == 5


def test_columns_become_a_request_and_its_stages(tmp_path):
    found = read(
        tmp_path,
        "Time,Replica,URL,Status,Model,Latency ms,Inference ms,Queue time (s),prompt,api_key\n"
        f"{AT_NS},r1,/v1/chat?key=SECRET,503,llama,10,6,0.003,SECRET,SECRET\n",
        fill={"service": "chat", "instance": "unused"},
    )
    root, queue, model = found.spans
    assert (root["service"], root["instance"], root["failed"]) == ("chat", "r1", True)
    assert json.loads(root["attributes"]) == {
        "model.name": "llama",
        "http.response.status_code": 503,
        "url.path": "/v1/chat",
    }
    assert [
        (span["name"], span["parent_span_id"], span["start_ns"] - AT_NS, span["end_ns"] - AT_NS)
        for span in (queue, model)
    ] == [("queue", root["span_id"], 0, 3 * MS), ("model", root["span_id"], 3 * MS, 9 * MS)]
    assert "SECRET" not in str(found.spans)
    assert "'prompt', 'api_key'" in found.notes[0]


def test_ids_follow_the_rows_and_not_their_place_or_spelling(tmp_path, short_runs):
    def ids(header, *rows):
        return {span["trace_id"] for span in read(tmp_path, "\n".join([header, *rows])).spans}

    same, other = f"{AT_NS},5", f"{AT_NS + 1},5"
    first = ids("time,latency_ms", same, same, other, same, other, other, same)
    assert len(first) == 7
    assert ids("time,latency_ms", *[other] * 3, *[same] * 4) == first
    assert ids("Timestamp;Duration", *[f"{AT.isoformat()};0,005 s"] * 2) < first
    assert not ids("time,latency_ms,client", f"{same},a") & ids(
        "time,latency_ms,client", f"{same},b"
    )


def test_a_log_is_unsampled_and_held_to_the_limit_on_services(tmp_path):
    settings = Collector(sample_rates={"a": 0.01}, max_services=1)
    found = read(tmp_path, f"time,took_ms,service\n{AT_NS},5,a\n{AT_NS},5,b\n", settings)
    assert [(row["service"], row["weight"]) for row in found.spans] == [("a", 1)]
    assert "max_services" in str(found.rejections)


def test_parquet_types(tmp_path):
    columns = {
        "timestamp": pa.array([AT], pa.timestamp("us", "Asia/Tokyo")),
        "latency": [timedelta(milliseconds=5)],
        "service": pa.array(["fraud"]).dictionary_encode(),
        "status": [200.0],
        "attributes": pa.array([{"k": "v", "input.value": "x"}], pa.map_(pa.string(), pa.string())),
        "vector": [[1, 2]],
    }
    pq.write_table(pa.table(columns), path := tmp_path / "log")
    found = read(tmp_path, path)
    assert intervals(found) == [(AT_NS, 5 * MS)]
    assert found.spans[0]["service"] == "fraud"
    assert json.loads(found.spans[0]["attributes"]) == {"k": "v", "http.response.status_code": 200}


@pytest.mark.parametrize(
    ("statuses", "failed"),
    [
        (["0"] * 300 + ["200"], [True] * 300 + [False]),
        (["000", "404"], [True, False]),
        (["0", "UNAVAILABLE"], [False, True]),
    ],
)
def test_status_0_is_a_failure_among_http_statuses(tmp_path, short_runs, statuses, failed):
    log = "time,latency_ms,status\n" + "".join(f"{AT_NS},5,{status}\n" for status in statuses)
    assert [span["failed"] for span in read(tmp_path, log).spans] == failed
