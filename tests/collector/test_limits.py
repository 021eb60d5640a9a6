"""An item past a limit is rejected by name, and its neighbours are kept."""

import pytest
from opentelemetry.proto.metrics.v1.metrics_pb2 import Metric

from tailwatch_collector.otlp import limits
from tailwatch_collector.otlp.admission import FORGET_S, Cardinality
from tailwatch_collector.otlp.attributes import Attributes
from tailwatch_collector.otlp.metrics import decode_metrics
from tailwatch_collector.otlp.spans import decode_spans
from tests.collector.harness import RunningCollector
from tests.collector.samples import WHEN
from tests.support import otlp

READER = Attributes(keep_sensitive=False)


def keys(count):
    return dict.fromkeys(map(str, range(count)), 1)


SPANS = {  # The first argument is how far past the limit to go.
    limits.TOO_MANY_ATTRIBUTES: lambda by: {"attributes": keys(limits.MAX_ATTRIBUTES + by)},
    limits.TOO_MANY_EVENTS: lambda by: {"events": [{}] * (limits.MAX_EVENTS + by)},
    limits.TOO_MANY_LINKS: lambda by: {"links": [{}] * (limits.MAX_LINKS + by)},
    limits.NAME_TOO_LONG: lambda by: {"name": "n" * (limits.MAX_NAME_BYTES + by)},
    limits.TOO_MUCH_DETAIL: lambda by: {
        "attributes": {"a": "x" * (limits.MAX_DETAIL_BYTES - 99 + 99 * by)}
    },
}


@pytest.mark.parametrize("reason", SPANS)
def test_a_span_at_a_limit_is_kept_and_one_past_it_is_not(reason):
    exports = [otlp.traces(otlp.span(), otlp.span(**SPANS[reason](by))) for by in (0, 1)]
    decoded = decode_spans([export.SerializeToString() for export in exports], READER)
    assert (len(decoded.rows), decoded.rejections) == (3, [{}, {reason: 1}])


POINTS = {
    limits.TOO_MANY_ATTRIBUTES: otlp.gauge("g", 1, attributes=keys(limits.MAX_ATTRIBUTES + 1)),
    limits.NAME_TOO_LONG: otlp.gauge("g" * (limits.MAX_NAME_BYTES + 1), 1),
    "a histogram's bounds must rise": Metric(
        name="h",
        histogram={"data_points": [WHEN | {"explicit_bounds": [2, 1], "bucket_counts": [0] * 3}]},
    ),
    "an exponential histogram's scale must be from -10 to 20": Metric(
        name="e", exponential_histogram={"data_points": [WHEN | {"scale": -2000}]}
    ),
}


@pytest.mark.parametrize("reason", POINTS)
def test_a_point_past_a_limit_is_rejected(reason):
    export = otlp.metrics(POINTS[reason], otlp.gauge("fine", 1))
    decoded = decode_metrics([export.SerializeToString()], READER)
    assert (decoded.rows["name"].to_pylist(), decoded.rejections) == (["fine"], [{reason: 1}])


def test_known_names_keep_their_place_and_quiet_ones_give_it_up():
    names = Cardinality(["name"], 2, "names", "max_names")

    def admitted(now_s, *sent):
        export = otlp.traces(*map(otlp.span, sent))
        decoded = names.admit(decode_spans([export.SerializeToString()], READER), now_s)
        assert len(decoded.rows) + decoded.rejections[0].total() == len(sent)
        return "".join(decoded.rows["name"].to_pylist())

    assert admitted(0, *"abca") == "aba"
    assert admitted(FORGET_S / 2, *"cda") == "a"
    assert admitted(FORGET_S + 1, *"cda") == "ca"


def test_the_settings_reach_a_running_collector(tmp_path):
    settings = {"max_services": 3, "max_series": 2, "sample_rates": {"a": 0.001, "ns/a": 0.5}}
    with RunningCollector(tmp_path, **settings) as collector:
        spans = otlp.merged(
            otlp.traces(otlp.span(), otlp.span(trace_state="ot=th:c"), service="a"),
            otlp.traces(otlp.span(), service="a", resource={"service.namespace": "ns"}),
            otlp.traces(otlp.span(), service="b"),
            otlp.traces(otlp.span(), service="c"),
        )
        partial = otlp.post(collector.url, spans, json=True).json()["partialSuccess"]
        assert partial["rejectedSpans"] == "1"
        assert "raise collector.max_services" in partial["errorMessage"]
        series = [otlp.gauge("load", 1, 2, attributes={"user": user}) for user in range(5)]
        reply = otlp.post(collector.url, otlp.metrics(*series, service="a"), json=True)
        assert reply.json()["partialSuccess"]["rejectedDataPoints"] == "6"
    assert [row["weight"] for row in collector.rows("spans")] == [1000, 4, 2, 1]
    assert len(collector.rows("metrics")) == 4
