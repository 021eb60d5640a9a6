"""A body of tiny messages is refused before it is parsed, and a dense real one is not."""

import pytest

from tailwatch_collector.otlp import swelling
from tailwatch_collector.otlp.errors import Malformed, TooLarge
from tailwatch_collector.otlp.json_encoding import json_to_protobuf
from tailwatch_collector.otlp.signals import METRICS, TRACES, parse_export
from tests.support import otlp


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(swelling, "HARMLESS_MESSAGES", 100)
    monkeypatch.setattr(swelling, "FREE_BYTES", 2000)


EMPTY = [{}] * 1000
SWELLING = {
    "spans": (TRACES, otlp.traces(*EMPTY)),
    "events": (TRACES, otlp.traces(otlp.span(events=EMPTY))),
    "points": (METRICS, otlp.metrics({"histogram": {"data_points": EMPTY}})),
}


@pytest.mark.parametrize(("signal", "export"), SWELLING.values(), ids=SWELLING)
def test_empty_messages_are_refused(signal, export):
    with pytest.raises(TooLarge, match="nearly empty"):
        parse_export(signal, export.SerializeToString())


def test_empty_json_objects_are_refused():
    with pytest.raises(TooLarge, match="nearly empty"):
        json_to_protobuf(b'{"resourceSpans":[' + b"{}," * 1000 + b"{}]}", TRACES.request)


def test_a_dense_export_passes_and_a_damaged_one_is_called_so():
    span = otlp.span(attributes=dict.fromkeys("abcdefgh", 1) | {"list": [1] * 200})
    body = otlp.traces(*[span] * 50).SerializeToString()
    assert parse_export(TRACES, body).items == 50
    with pytest.raises(Malformed):
        parse_export(TRACES, body[:-3])
