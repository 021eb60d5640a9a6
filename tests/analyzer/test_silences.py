from datetime import UTC, datetime, timedelta

import pytest
from pydantic import ValidationError

from tailwatch.api import SilenceRequest
from tailwatch.config.webhooks import Maintenance
from tailwatch.errors import Conflict, NotFound, UserError
from tailwatch_analyzer.alerting.silences import add_silence, end_silence, next_turn
from tailwatch_analyzer.moments import at_second
from tests.analyzer.on_call import Desk, condition

HOOK = [{"url": "http://127.0.0.1:9/never-started"}]
OWN = condition("tailwatch", "tailwatch")


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path, webhook=HOOK)


SCOPES = {
    "its service": ({"service": "fraud"}, [condition("eu/fraud")], True),
    "another service": ({"service": "search"}, [condition()], False),
    "its environment": ({"environment": "dev*"}, [condition(environment="dev-2")], True),
    "the unnamed environment": ({"environment": ""}, [condition(environment="prod")], False),
    "its type": ({"type": "drift"}, [condition()], True),
    "all must match": ({"service": "fraud", "type": "budget"}, [condition()], False),
    "everything is not tailwatch": ({"service": "*"}, [OWN], False),
    "tailwatch by its type": ({"type": "tailwatch"}, [OWN], True),
    "one of the silent": ({"service": "a"}, [condition(n, "silence") for n in "ab"], False),
}


@pytest.mark.parametrize(("scope", "found", "muted"), SCOPES.values(), ids=SCOPES)
def test_what_a_silence_mutes(desk, scope, found, muted):
    desk.silence(**scope)
    desk.find(*found)
    (incident,) = desk.incidents()
    assert (bool(incident.silence), not incident.paged_at, not desk.notices()) == (muted,) * 3


def test_a_spike_that_outlasts_its_silence_pages_then_even_after_a_restart(desk):
    desk.serve(60, 10)
    desk.silence(service="fraud", duration_s=100)
    desk.serve(20, 50)
    desk.find()
    assert (desk.notices(), desk.incidents()[0].silence.author) == ([], "ada")
    desk.restart()
    desk.find(after_s=100)
    assert (desk.notices(), desk.incidents()[0].silence) == ([(1, "firing")], None)


def test_a_pattern_is_silenced_and_its_paged_incident_still_resolves(desk):
    desk.serve(60, 10)
    desk.serve(20, 50)
    desk.silence(pattern_id=desk.incidents()[0].pattern.id)
    for seconds, ms in ((60, 10), (20, 50)):
        desk.serve(seconds, ms)
    desk.find(condition("search"))
    assert desk.notices() == [(1, "firing"), (1, "resolved"), (3, "firing")]


def test_a_window_mutes_only_while_it_lasts_and_can_be_ended(desk):
    window = desk.silence(service="*", starts_at=at_second(desk.clock_s + 100))
    desk.find(condition())
    desk.find(condition(), condition("search"), after_s=100)
    assert desk.notices() == [(1, "firing")]
    with desk.analyzer.control.write() as records:
        assert end_silence(records, window.id, "bob", at_second(desk.clock_s)).ended_by == "bob"
        with pytest.raises(Conflict):
            end_silence(records, window.id, "bob", at_second(desk.clock_s))
    desk.find(*desk.found)
    assert desk.notices()[1:] == [(2, "firing")]


def test_a_window_of_the_config_mutes(tmp_path):
    # The rig's clock starts at 22:13 UTC on a Tuesday, which is Wednesday in Tokyo.
    window = {"days": ["wed"], "start": "07:00", "duration_minutes": 30, "timezone": "Asia/Tokyo"}
    desk = Desk(tmp_path, webhook=HOOK, maintenance=[window])
    desk.find(condition())
    assert desk.notices() == []
    desk.find(condition(), after_s=17 * 60)
    assert desk.notices() == [(1, "firing")]


@pytest.mark.parametrize(
    ("start", "now", "starts_at"),
    [
        ("02:30", "2027-03-20T12:00Z", "2027-03-21T01:30Z"),
        ("02:30", "2027-03-27T12:00Z", "2027-03-28T01:30Z"),  # The clocks skip that time.
        ("02:30", "2027-04-03T12:00Z", "2027-04-04T00:30Z"),
        ("02:30", "2027-10-31T01:45Z", "2027-10-31T00:30Z"),  # They show it twice.
        ("23:30", "2027-03-22T00:00Z", "2027-03-21T22:30Z"),  # Into Monday.
    ],
)
def test_a_window_follows_the_clock_on_the_wall(start, now, starts_at):
    window = Maintenance(days=["sun"], start=start, duration_minutes=120, timezone="Europe/Berlin")
    turn = next_turn(window, datetime.fromisoformat(now))
    assert turn.starts_at == datetime.fromisoformat(starts_at)
    assert turn.ends_at - turn.starts_at == timedelta(hours=2)


def test_a_silence_needs_a_scope_a_reason_and_a_near_end(desk):
    usual, now = {"service": "fraud", "reason": "Work.", "duration_s": 60}, datetime.now(UTC)
    for change in ({"service": None}, {"reason": " "}, {"duration_s": None}, {"servce": "a"}):
        with pytest.raises(ValidationError):
            SilenceRequest(**usual | change)
    for change, error, cure in (
        ({"duration_s": None, "ends_at": now}, UserError, "later end"),
        ({"duration_s": None, "ends_at": "9999-12-31T23:00-05:00"}, UserError, "90 days"),
        ({"starts_at": "9999-12-31T23:00Z"}, UserError, "within a year"),
        ({"pattern_id": 7}, NotFound, "no pattern 7"),
    ):
        with pytest.raises(error, match=cure), desk.analyzer.control.write() as records:
            add_silence(records, SilenceRequest(**usual | change), "ada", now)
