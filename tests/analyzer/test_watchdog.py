"""A dead tailwatch must not look healthy."""

import time
from contextlib import ExitStack

import pytest
from sqlalchemy import event
from sqlalchemy.exc import DatabaseError

from tailwatch_analyzer.alerting.watchdog import ANALYZE_JOB, CHECK_JOB
from tailwatch_store.control.models import Delivery
from tests.analyzer.on_call import Desk, condition
from tests.analyzer.receivers import mocked


class Ward:
    """Takes the analyzer's threads in turns, on a clock of its own."""

    def __init__(self, data, held, monkeypatch):
        self.clock_s = time.time()
        monkeypatch.setattr(time, "time", lambda: self.clock_s)
        self.collector, self.switch, self.chat = (held.enter_context(mocked()) for _ in range(3))
        self.pager = held.enter_context(mocked("pagerduty"))
        self.desk = Desk(
            data,
            otlp_http_port=self.collector.server_port,
            heartbeat={"url": self.switch.url, "every_s": 20},
            webhook=[self.pager.table(), self.chat.table(name="chat")],
        )
        self.analyzing, self.caught_up, self.fault, self._passed_s = True, True, None, 0

    def run(self, seconds):
        """Return how many heartbeats there were."""
        analyzer, before = self.desk.analyzer, len(self.switch.calls)
        analyzer.checker.checks = {"tailwatch": analyzer.lifeline.check} | analyzer.checker.checks
        for _ in range(seconds // 10):
            self.clock_s += 10
            self._passed_s += 10
            if self.analyzing:
                analyzer.passes.analyzed_s = self.clock_s
            if self.analyzing and self.caught_up:
                analyzer.passes.caught_up_s = self.clock_s
            if self.fault:
                analyzer.faults.note(ANALYZE_JOB, self.fault, self.clock_s)
            analyzer.watchdog.look(self.clock_s)
            try:
                analyzer.check()
            except DatabaseError as error:
                analyzer.faults.note(CHECK_JOB, error, self.clock_s)
            analyzer.lifeline.step(self.clock_s)
            analyzer.heart.beat(self.clock_s)
            self.desk.send(self._passed_s)
        return len(self.switch.calls) - before

    def make_read_only(self):
        engine = self.desk.analyzer.control._engine
        engine.dispose()
        event.listen(engine, "connect", lambda db, _: db.execute("PRAGMA query_only = ON"))

    @property
    def pages(self):
        return [each.get("payload", {}).get("summary", "resolved") for each in self.pager.bodies]


@pytest.fixture
def ward(tmp_path, monkeypatch):
    with ExitStack() as held:
        ward = Ward(tmp_path, held, monkeypatch)
        assert ward.run(30) == 0  # One that dies within half a minute never beats.
        assert ward.run(60) == 3
        yield ward


@pytest.mark.parametrize(
    ("ill", "well", "words"),
    [
        (("analyzing", False), True, "Analysis has stalled"),
        (("caught_up", False), True, "Analysis is behind"),
        (("fault", OSError("No space left on device")), None, "No space left"),
    ],
)
def test_trouble_with_analysis_pages_and_stops_the_heartbeat(ward, ill, well, words):
    setattr(ward, *ill)
    ward.run(40)
    assert ward.run(100) == 0
    assert ward.desk.analyzer.stalled == (ill[0] != "caught_up")
    setattr(ward, ill[0], well)
    assert ward.run(100)
    assert words in ward.pages[0]
    assert ward.pages[1:] == ["resolved"]
    assert [each.type for each in ward.desk.incidents()] == ["tailwatch"]


def test_a_short_outage_of_the_collector_pages_nobody_and_a_long_one_once(ward):
    for seconds, pages in ((20, 0), (60, 2)):
        ward.collector.refusal = 503, {}, ""
        assert ward.run(seconds) == 0
        if pages:
            ward.desk.restart()
            ward.run(90)
        ward.collector.refusal = None
        assert ward.run(30)
        assert len(ward.pages) == pages


def test_a_failing_webhook_is_reported_by_the_others_or_by_the_switch(ward):
    ward.chat.refusal = 500, {}, ""
    ward.desk.found = [condition()]
    assert ward.run(100) == 5
    assert "The webhook chat is not taking notices. It answered 500." in ward.pages[1]
    ward.pager.refusal = 500, {}, ""
    ward.desk.found = []
    ward.run(50)
    assert ward.run(60) == 0
    ward.chat.refusal = ward.pager.refusal = None
    assert ward.run(90)
    assert {each.status for each in ward.desk.incidents()} == {"resolved"}
    assert {each.status for each in ward.desk.rows(Delivery)} == {"delivered"}


def test_without_its_database_it_pages_once_and_resolves_after_a_restart(ward):
    ward.desk.found = [condition()]
    ward.desk.analyzer.check()
    ward.make_read_only()
    ward.fault = OSError("No space left on device")
    ward.run(40)
    assert ward.run(200) == 0
    queued, alarm = ward.pages
    assert "drift" in queued
    assert "cannot record incidents" in alarm and "No space left" in alarm
    ward.fault = None
    ward.desk.restart()
    assert ward.run(90)
    first, *_, last = ward.pager.bodies[1:]
    assert (last["event_action"], last["dedup_key"]) == ("resolve", first["dedup_key"])
