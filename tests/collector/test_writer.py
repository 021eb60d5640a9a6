"""The writer's queue, with its thread held still so that exports wait in it."""

import threading
from contextlib import closing
from dataclasses import replace

import pyarrow.parquet as pq
import pytest

from tailwatch.config import Collector
from tailwatch.errors import Unavailable
from tailwatch_collector.otlp.signals import TRACES, parse_export
from tailwatch_collector.writer import Writer
from tailwatch_store.folder import Folder
from tailwatch_store.hot import HotStore
from tests.support import otlp


def export(padding_bytes=0):
    span = otlp.span(attributes={"padding": "x" * padding_bytes})
    return parse_export(TRACES, otlp.traces(span).SerializeToString())


@pytest.fixture
def held(tmp_path):
    """A writer that is stuck after one commit, and a function that frees it and counts rows."""
    stuck, free = threading.Event(), threading.Event()

    def finish():
        free.set()
        writer.close()
        hot.seal()
        return sum(pq.read_metadata(file).num_rows for file in hot.tables["spans"].files()) - 1

    with closing(HotStore(Folder(tmp_path))) as hot:
        writer = Writer(hot, Collector(max_queue_bytes=10_000), lambda: (stuck.set(), free.wait()))
        writer.submit(export())
        assert stuck.wait(30)
        yield writer, finish
        finish()


def test_a_full_queue_pushes_back_and_keeps_what_it_took(held):
    writer, finish = held
    taken = writer.submit(export(6000))
    with pytest.raises(Unavailable, match="queue is full"):
        writer.submit(export(6000))
    assert not taken.done()
    assert finish() == 1
    assert not taken.result()


def test_a_retry_of_an_export_in_flight_waits_for_the_first_copy(held):
    writer, finish = held
    copies = [writer.submit(copy) for copy in [export()] * 3]
    assert not any(copy.done() for copy in copies)
    assert finish() == 1
    assert not any(copy.result() for copy in copies)


def test_an_export_that_breaks_the_decoder_fails_alone(held):
    writer, finish = held
    broken = replace(export(), body=b"\x0a" + b"\xff" * 9 + b"\x01")
    outcomes = [writer.submit(each) for each in (export(), broken, export())]
    assert finish() == 2
    assert [outcome.exception() is None for outcome in outcomes] == [True, False, True]
