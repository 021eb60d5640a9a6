"""Which notices follow from the course of an incident."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailwatch.api import IncidentType, Notice, Severity
from tailwatch_analyzer.alerting.told import MOST_CORRECTIONS, State, news

START = State(IncidentType.LATENCY, Severity.CRITICAL, "fraud", "", False, False, False)
CPU, DISK, END = {"gist": "cpu"}, {"gist": "disk"}, {"ended": True}
ELSEWHERE = {"service": "features", "gist": "cpu in features"}
WARNING, CRITICAL = {"severity": Severity.WARNING}, {"severity": Severity.CRITICAL}


def replay(changes, step_s=100, takes=tuple(Severity)):
    state, told, sent = START, None, []
    for step, change in enumerate(changes):
        state = replace(state, **change)
        told, notices = news(state, told, state.severity in takes, 1000 + step * step_s)
        sent += notices
    return sent


CASES = {
    "the cause becomes known": ([{}, CPU, CPU, END], "firing updated resolved"),
    "a cause that is lost again is no news": ([CPU, {"gist": ""}, CPU], "firing"),
    "the blame moves": ([CPU, ELSEWHERE], "firing firing"),
    "it moves while someone is on it": (
        [CPU, {"acknowledged": True}, ELSEWHERE],
        "firing acknowledged updated",
    ),
    "silenced after its page": ([{}, {"silenced": True}, ELSEWHERE, END], "firing resolved"),
    "over within its silence": ([{"silenced": True}, END], ""),
    "outlasts its silence": ([{"silenced": True}, {"silenced": False}], "firing"),
    "rises": ([WARNING, CRITICAL, END], "firing firing replaced resolved"),
}


@pytest.mark.parametrize(("changes", "expected"), CASES.values(), ids=CASES)
def test_notices(changes, expected):
    assert [notice for notice, _ in replay(changes)] == expected.split()


def test_a_pager_is_released_when_it_eases_and_rung_when_it_returns():
    sent = replay([WARNING, CRITICAL, WARNING, CRITICAL], takes=[Severity.CRITICAL])
    assert [notice for notice, _ in sent] == ["firing", "resolved", "firing"]


def test_a_wavering_cause_is_corrected_seldom():
    assert len(replay([{}, *[CPU, DISK] * 5], step_s=3)) == 2
    assert len(replay([{}, *[CPU, DISK] * 50])) == 1 + MOST_CORRECTIONS


FLAGS = [{name: value} for name in ("silenced", "acknowledged") for value in (True, False)]


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from([CPU, DISK, ELSEWHERE, WARNING, CRITICAL, *FLAGS])),
    st.sets(st.sampled_from(Severity)),
)
def test_every_page_is_closed_once_and_nothing_else_is(changes, takes):
    pages = set()
    for notice, told in replay([*changes, END], takes=takes):
        if notice is Notice.FIRING:
            pages.add(told.severity)
        assert told.severity in pages & takes
        if notice in (Notice.RESOLVED, Notice.REPLACED):
            pages.remove(told.severity)
    assert not pages
