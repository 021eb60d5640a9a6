"""Incidents that are no spike."""

from dataclasses import replace

import pytest

from tailwatch.api import IncidentType, Severity
from tailwatch.errors import Conflict
from tailwatch_analyzer.alerting.cases import COLLECTOR
from tailwatch_store.control.copies import copies
from tests.analyzer.made_up import EPOCH_S
from tests.analyzer.on_call import Desk, condition


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path, webhook=[{"url": "http://127.0.0.1:9/never-started"}])


def test_a_condition_pages_once_across_restarts_and_resolves(desk):
    drift = condition(during_s=None, normal_s=(1, 2))
    desk.find(drift)
    desk.restart()
    desk.find(replace(drift, summary="Worse."), after_s=20)
    assert desk.held == {drift.key: drift}
    assert desk.incidents()[0].summary == "Worse."
    desk.find()
    (incident,) = desk.incidents()
    assert (incident.type, incident.status, incident.advice) == ("drift", "resolved", drift.advice)
    assert desk.notices() == [(1, "firing"), (1, "resolved")]
    with desk.analyzer.control.read() as records:
        (row,) = copies(records)["incidents"].to_pylist()
    assert (row["type"], row["service"], row["spike_id"]) == ("drift", "fraud", None)


def test_a_pass_that_finds_nothing_new_writes_nothing(desk):
    desk.find(condition())
    changes = desk.analyzer.control.changes
    desk.find(condition(), after_s=60)
    assert desk.analyzer.control.changes == changes


def test_a_check_that_raises_keeps_its_incidents_and_stops_no_other(desk):
    checks = desk.analyzer.checker.checks
    checks["other"] = lambda *_: [condition("search")]
    desk.find()
    checks["other"] = lambda *_: 1 / 0
    desk.find(condition())
    assert [each.status for each in desk.incidents()] == ["firing", "firing"]
    del checks["other"]
    desk.find(condition())
    assert [each.status for each in desk.incidents()] == ["resolved", "firing"]


def test_a_slow_period_is_explained(desk):
    desk.serve(60, 10)
    desk.serve(30, 16)
    desk.find(condition(during_s=(EPOCH_S + 60, EPOCH_S + 90), normal_s=(EPOCH_S, EPOCH_S + 60)))
    explanation = desk.incidents()[-1].explanation
    assert explanation.normal.p50_ms == pytest.approx(10, rel=0.1)
    assert explanation.during.p50_ms == pytest.approx(16, rel=0.1)


def test_a_spike_accounts_for_the_drift_and_the_budget_of_its_service(desk):
    desk.serve(60, 10)
    desk.serve(20, 50)
    found = [condition(), condition(type="budget"), condition("search")]
    desk.find(*found)
    desk.serve(20, 10)
    desk.find(*found)
    assert [(e.type, e.service) for e in desk.incidents()] == [
        ("latency", "fraud"),
        ("drift", "search"),
    ]
    desk.find(*found, after_s=400)
    assert len(desk.incidents()) == 4


def test_a_spike_does_not_page_twice_through_a_warning_that_was_open(desk):
    desk.serve(60, 10)
    desk.find(condition(type="budget", severity=Severity.WARNING))
    desk.serve(20, 50)
    desk.find(condition(type="budget"))
    assert desk.notices() == [(1, "firing"), (2, "firing")]


def test_services_that_fall_silent_together_are_one_incident(desk):
    silent = [condition(f"s{n}", "silence", since_s=EPOCH_S - n) for n in range(50)]
    thin = condition("thin", "silence", since_s=EPOCH_S - 900)
    later = condition("later", "silence", since_s=EPOCH_S + 900)
    desk.find(silent[0])
    desk.find(*silent)
    desk.find(*silent, thin, after_s=1000)
    assert desk.notices() == [(1, "firing")]
    assert desk.incidents()[0].summary.startswith("51 services stopped")
    desk.find(silent[7], later)
    assert [(each.services, each.status) for each in desk.incidents()] == [
        (["s7"], "firing"),
        (["later"], "firing"),
    ]


def test_a_dead_collector_accounts_for_all_silence(desk):
    dead = replace(condition("tailwatch", "tailwatch"), key=COLLECTOR)
    desk.find(condition(type="silence"), dead)
    assert [each.type for each in desk.incidents()] == [IncidentType.TAILWATCH]


def test_a_rise_in_severity_pages_again_but_wavering_does_not(desk):
    warning = condition(type="budget", severity=Severity.WARNING)
    for each in (warning, *[condition(type="budget"), warning] * 3):
        desk.find(each, after_s=30)
    assert desk.notices().count((1, "firing")) == 2
    assert desk.incidents()[0].severity == "critical"
    desk.find(warning, after_s=300)
    assert desk.incidents()[0].severity == "warning"


def test_drift_can_be_accepted_and_a_budget_cannot(desk):
    learned = []
    desk.analyzer.monitor.accept_condition = lambda each, _: learned.append(each)
    desk.find(condition(), condition(type="budget"))
    desk.analyzer.accept(1, "ada", desk.clock_s)
    assert learned == [condition()]
    assert (desk.incidents()[0].status, desk.incidents()[0].accepted_by) == ("resolved", "ada")
    for incident_id, refusal in ((1, "already resolved"), (2, "change it in the config")):
        with pytest.raises(Conflict, match=refusal):
            desk.analyzer.accept(incident_id, "ada", desk.clock_s)
