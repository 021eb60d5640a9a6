"""What a span or a point becomes, against values written out by hand."""

import json
import math

import pytest
from opentelemetry.proto.metrics.v1.metrics_pb2 import Metric

from tailwatch_collector.otlp.attributes import Attributes
from tailwatch_collector.otlp.json_encoding import json_to_protobuf
from tailwatch_collector.otlp.metrics import decode_metrics
from tailwatch_collector.otlp.signals import TRACES
from tailwatch_collector.otlp.spans import decode_spans
from tests.collector.samples import WHEN
from tests.support import otlp


def stored(span, keep_sensitive=False, **origin):
    body = otlp.traces(span, **origin).SerializeToString()
    [row] = decode_spans([body], Attributes(keep_sensitive)).rows.to_pylist()
    return row


@pytest.mark.parametrize(
    ("trace_state", "weight"),
    [
        ("", 1),
        ("ot=th:0", 1),
        ("ot=th:c", 4),
        ("vendor=x, ot=rv:0123456789abcd;th:8", 2),
        ("ot=th:e666;rv:0123456789abcd", pytest.approx(10, rel=1e-3)),
        ("not=th:c", 1),
        ("ot=rv:1,other=a;th:c", 1),
        ("ot=th:" + "f" * 15, 1),
    ],
)
def test_sampling_weight(trace_state, weight):
    assert stored(otlp.span(trace_state=trace_state))["weight"] == weight


ORIGINS = [
    ({}, ("", "unknown_service", "", "")),
    ({"service.name": "", "host.name": "h"}, ("", "unknown_service", "h", "h")),
    ({"k8s.pod.name": "p", "host.name": "h"}, ("", "unknown_service", "p", "h")),
    ({"service.instance.id": 0, "k8s.pod.name": "p"}, ("", "unknown_service", "0", "")),
    ({"service.name": "s", "deployment.environment": "old"}, ("old", "s", "", "")),
    (
        {"deployment.environment": "old", "deployment.environment.name": "new"},
        ("new", "unknown_service", "", ""),
    ),
]


@pytest.mark.parametrize(("resource", "expected"), ORIGINS)
def test_origin(resource, expected):
    row = stored(otlp.span(), service=None, resource=resource)
    assert (row["environment"], row["service"], row["instance"], row["host"]) == expected
    assert json.loads(row["resource"]) == resource


def test_values_keep_their_type_and_digits_and_are_strict_json():
    sent = {"a": 9007199254740993, "b": 25.0, "c": math.nan, "d": [math.inf], "e": b"\xff", "f": ""}
    assert stored(otlp.span(attributes=sent))["attributes"] == (
        '{"a":9007199254740993,"b":25.0,"c":"NaN","d":["Infinity"],"e":"/w==","f":""}'
    )


@pytest.mark.parametrize("keep_sensitive", [False, True])
def test_content_and_credentials_are_dropped_everywhere_unless_kept(keep_sensitive):
    private = {
        "gen_ai.prompt.0.content": "PRIVATE",
        "http.request.header.authorization": ["PRIVATE"],
        "embedding.embeddings.0.embedding.text": "PRIVATE",
        "llm": {"input_messages": ["PRIVATE"]},
        "url.full": "https://me:PRIVATE@api.example/v1?key=PRIVATE",
    }
    span = otlp.span(
        attributes=private | {"gen_ai.usage.prompt_tokens": 7},
        events=[
            {"name": "gen_ai.user.message", "attributes": otlp.pairs({"content": "PRIVATE"})},
            {"name": "step", "attributes": otlp.pairs(private)},
        ],
        links=[{"attributes": otlp.pairs(private)}],
        status={"code": 2, "message": "ValueError: PRIVATE"},
    )
    row = stored(span, keep_sensitive, resource=private)
    assert str(row).count("PRIVATE") == (4 * 6 + 2 if keep_sensitive else 0)
    if not keep_sensitive:
        assert json.loads(row["attributes"]) == {
            "llm": {},
            "url.full": "https://api.example/v1",
            "gen_ai.usage.prompt_tokens": 7,
        }
        assert (row["failed"], row["status_message"]) == (True, "ValueError")


def test_half_a_character_in_json_costs_only_itself():
    body = json.dumps(otlp.as_json(otlp.traces(otlp.span("NAME")))).encode()
    body = body.replace(b"NAME", rb"\ud83d\ude00 \ud83d \\ud83d \uDE00 " + b"\xc3")
    decoded = decode_spans([json_to_protobuf(body, TRACES.request)], Attributes(False))
    assert decoded.rows["name"].to_pylist() == ["😀 \ufffd \\ud83d \ufffd \ufffd"]


def test_a_point_is_stored_or_counted_with_its_reason():
    points = [WHEN | {"as_double": math.inf}, WHEN | {"flags": 1}, WHEN, {"as_int": 1}]
    uneven = WHEN | {"explicit_bounds": [1, 2], "bucket_counts": [1]}
    export = otlp.metrics(
        Metric(name="g", gauge={"data_points": points}),
        Metric(name="h", histogram={"data_points": [uneven, WHEN | {"count": 2**63}]}),
    )
    decoded = decode_metrics([export.SerializeToString()], Attributes(keep_sensitive=False))
    assert decoded.rows["value"].to_pylist() == [None, None]
    assert decoded.rejections[0] == {
        "the point has no value": 1,
        "the time is missing": 1,
        "a histogram needs one more bucket count than bounds": 1,
        "a count is 2^63 or more": 1,
    }


def test_a_configured_rate_holds_only_for_traces_that_the_service_began():
    own, caller = otlp.span("InferRequest"), otlp.span()
    called = otlp.span("InferRequest", parent=caller)
    export = otlp.merged(
        otlp.traces(caller, service="gateway"),
        otlp.traces(otlp.span(parent=own), own, otlp.span(parent=called), called, service="triton"),
    )
    decoded = decode_spans([export.SerializeToString()], Attributes(False), {"triton": 0.001})
    assert decoded.rows["weight"].to_pylist() == [1, 1000, 1000, 1, 1]
