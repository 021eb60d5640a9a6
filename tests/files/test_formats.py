"""Every format gives the same rows, and no damage to one gives a crash."""

import json
import random

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from tailwatch.config import Collector
from tailwatch_collector.files import json_stream
from tailwatch_collector.files.source import BadFile
from tests.files import samples
from tests.files.reading import read
from tests.support import otlp

LOGS = ExportLogsServiceRequest(
    resource_logs=[
        {"scope_logs": [{"log_records": [{"time_unix_nano": 1, "body": otlp.any_value("hi")}]}]}
    ]
)


@pytest.mark.parametrize("name", samples.TRACE_FILES)
def test_every_form_gives_the_same_spans_without_secrets(tmp_path, name):
    spans = read(tmp_path, samples.TRACE_FILES[name]).spans
    expected = read(tmp_path, samples.TRACE_FILES["protobuf"]).spans
    for span in (*spans, *expected):
        span["resource"] = json.loads(span["resource"])
    assert spans == expected
    assert [span["parent_span_id"] for span in spans] == [None, samples.ROOT]
    assert json.loads(spans[0]["attributes"]) == {"n": 2**53 + 1, "url.full": "http://a/b"}


@pytest.mark.parametrize("form", samples.OTLP_FORMS)
def test_one_file_may_mix_the_signals(tmp_path, form):
    exports = [samples.GAUGE, *samples.EXPORTS, otlp.traces(otlp.span(duration_ms=-1)), LOGS]
    found = read(tmp_path, samples.OTLP_FORMS[form](exports))
    assert (len(found.spans), [point["value"] for point in found.metrics]) == (2, [0.5])
    assert found.rejections == {
        "the end is before the start": 1,
        "tailwatch does not store logs": 1,
    }


def test_messages_without_usable_items_do_not_spoil_a_file(tmp_path):
    timeless = otlp.traces(otlp.span(start_ns=0, duration_ms=0))
    exports = [timeless, otlp.traces(), otlp.metrics(otlp.gauge("idle")), *samples.EXPORTS]
    found = read(tmp_path, samples.OTLP_FORMS["protobuf, framed"](exports))
    assert (len(found.spans), found.rejections) == (2, {"the start or end time is missing": 1})


@pytest.mark.parametrize("name", ["JSON, indented", "a JSON array", "Jaeger"])
def test_json_is_the_same_wherever_a_read_ends(tmp_path, monkeypatch, name):
    expected = read(tmp_path, samples.TRACE_FILES[name]).spans
    for chunk_chars in (1, 2, 7, 19, 64):
        monkeypatch.setattr(json_stream, "CHUNK_CHARS", chunk_chars)
        assert read(tmp_path, samples.TRACE_FILES[name]).spans == expected


LINES = samples.TRACE_FILES["JSON Lines"]
BAD = {
    "empty": (b" \n", "it is empty"),
    "a cut line": (LINES + LINES[:50], "line 3: it is not JSON"),
    "a wrong type": (LINES + b'{"resourceSpans":[{"scopeSpans":5}]}', "line 3: .*scopeSpans"),
    "other JSON": (b'{"rows": []}', "line 1: .*neither OTLP"),
    "a broken Jaeger span": (b'{"data":[{"spans":[{"spanID":"a"}]}]}', "span 'a'.* is missing"),
    "cut protobuf": (samples.TRACE_FILES["protobuf, framed"][:-3], "message 2: it is cut short"),
    "cut gzip": (samples.TRACE_FILES["protobuf, gzip"][:-12], "cut short"),
    "cut Parquet": (samples.TRACE_FILES["Parquet"][:-9], "damaged or cut short"),
    "a workbook": (b"PK\x03\x04", "Save it as CSV"),
    "only logs": (LOGS.SerializeToString(), "does not store logs"),
    "a bad id": (samples.TRACE_FILES["CSV"].replace(b"10f0", b"xyz"), "row 3, column 'SpanId'"),
}


@pytest.mark.parametrize(("content", "said"), BAD.values(), ids=BAD)
def test_a_bad_file_says_where_and_why(tmp_path, content, said):
    with pytest.raises(BadFile, match=said):
        read(tmp_path, content)


@pytest.mark.parametrize("form", ["JSON Lines", "protobuf", "protobuf, framed zstd"])
def test_an_export_past_the_limit_is_refused(tmp_path, monkeypatch, form):
    monkeypatch.setattr(json_stream, "CHUNK_CHARS", 1024)
    content = samples.OTLP_FORMS[form]([otlp.traces(otlp.span("x" * 9000))])
    with pytest.raises(BadFile, match="max_body_bytes"):
        read(tmp_path, content, Collector(max_body_bytes=2048))


FILES = samples.TRACE_FILES | {"a log": samples.LOG}
SPLINTERS = [b"", b"-", b"9" * 30, b"null", b"[]", b"{}", b'"', b",", b"\n", b"e999", b"\\ud800"]


def damaged(content, rng):
    content = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        at, source = rng.randrange(len(content)), rng.randrange(len(content))
        splinter = rng.choice([*SPLINTERS, rng.randbytes(1), content[source : source + 20]])
        content[at : at + rng.choice([0, 1, 4, len(splinter)])] = splinter
    return bytes(content)


@pytest.mark.parametrize("rounds", [25, pytest.param(600, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", FILES)
def test_a_damaged_file_gives_sound_rows_or_one_line(tmp_path, name, rounds):
    for seed in range(rounds * (4 if name == "a log" else 1)):
        try:
            spans = read(tmp_path, damaged(FILES[name], random.Random(seed))).spans
        except BadFile as error:
            assert str(error).isprintable(), seed
            continue
        for span in spans:
            assert 0 < span["start_ns"] <= span["end_ns"], seed
            assert isinstance(json.loads(span["attributes"]), dict), seed
