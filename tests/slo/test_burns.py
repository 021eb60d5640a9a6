"""When a burning budget alerts, and when that ends."""

import numpy as np
import pytest

from tests.slo.record import DAY, HOUR, NOW_S, Record

P99, P999 = {"p99_ms": 1000}, {"p99_9_ms": 1000}


def played(tmp_path, slo, each, minutes, bad_ratio, before=0.0, seed=0):
    """Four days of history, and then `bad_ratio(minute)`."""
    record, every = Record(tmp_path, slo), np.arange(-4 * DAY, minutes)
    record.add_counts(every, each, np.where(every < 0, before, bad_ratio(every)), seed)
    return record


def test_one_bad_request_of_five_spends_budget_and_alerts_nobody(tmp_path):
    record = Record(tmp_path, P999)
    record.add([-50, -38, -26, -14, -2], [10, 10, 10, 10, 5000])
    assert record.watch(-60, 90) == []
    [budget] = record.budgets_at(0)
    assert (budget.state, budget.requests, budget.bad) == ("too_few_requests", 5, 1)
    assert budget.left_ratio < 0
    assert [burn.rate for burn in budget.burns] == [None] * 4

    record.add(np.arange(-29 * DAY, -HOUR, 12))
    [budget] = record.budgets_at(1)
    assert (budget.state, round(budget.left_ratio, 2)) == ("too_few_requests", 0.71)
    assert record.watch(0, 30) == []


def test_hovering_at_the_limit_is_one_alert_that_ends_once_latency_settles(tmp_path):
    record = Record(tmp_path, P99)
    minutes = np.arange(-2 * HOUR, 12 * HOUR)
    hovering = (minutes >= 10) & (minutes < 110)
    ms = np.where(hovering, np.where(minutes // 5 % 2, 980, 1020), 500)
    record.add(
        minutes, np.where((minutes >= 0) & (minutes < 10), 1500, ms), "buckets", weight=600.0
    )
    (opened, _), (closed, _) = record.watch(-10, 12 * HOUR)
    assert record.story == ["critical", "resolved"]
    assert opened <= 10 and 110 < closed <= 140


BURNS = {  # The SLO, requests a minute, bad ones before and after; the alert, and by when.
    "p50, all slow": ({"p50_ms": 1000}, 600, 0.4, 1, "critical", 40),
    "p90, most slow": ({"p90_ms": 1000}, 600, 0.05, 0.9, "critical", 40),
    "p99.99, a trickle": ({"p9999_ms": 1000}, 6000, 0, 0.005, "critical", 25),
    "a period of one day": (P99 | {"period_days": 1}, 600, 0, 0.2, "critical", 10),
    "a period of a year": (P99 | {"period_days": 365}, 600, 0, 1, "critical", 2 * HOUR),
    "steady errors": (P99, 600, 0.002, 0.08, "critical", 5 * HOUR),
    "few steady errors": (P99, 600, 0.002, 0.04, "warning", 19 * HOUR),
    "thin, all failing": (P999, 5 / HOUR, 0, 1, "critical", 3 * HOUR),
    "thin, a fifth failing": (P999, 5 / HOUR, 0, 0.2, "critical", 14 * HOUR),
}


@pytest.mark.parametrize("case", BURNS.values(), ids=BURNS)
def test_a_burn_alerts_in_time_and_once(tmp_path, case):
    slo, each, before, after, severity, by_minute = case
    record = played(tmp_path, slo, each, by_minute + 3 * HOUR, lambda _: after, before)
    [(minute, found)] = record.watch(-4, by_minute + 3 * HOUR, every=2)
    assert found == severity
    assert 0 < minute <= by_minute
    [condition] = record.held.values()
    assert NOW_S - 60 <= condition.since_s <= condition.during_s[0] < condition.during_s[1]
    assert condition.normal_s[1] <= condition.since_s


@pytest.mark.parametrize("days", [1, pytest.param(25, marks=pytest.mark.slow)])
@pytest.mark.parametrize("each", [0.1, 5, 600])
def test_a_service_that_meets_its_slo_alerts_nobody(tmp_path, each, days):
    for percentile in (50, 99.9):
        ratio = 0.9 * (100 - percentile) / 100
        (folder := tmp_path / str(percentile)).mkdir()
        slo = {f"p{percentile}_ms": 1000}
        record = played(folder, slo, each, days * DAY, lambda _, r=ratio: r, ratio)
        assert record.watch(0, days * DAY, every=5) == []


@pytest.mark.parametrize("every", [10, 45])
def test_spikes_that_keep_coming_back_are_one_alert(tmp_path, every):
    def spikes(minute):
        return (minute % every == 0) * (minute < 12 * HOUR) * every / 100

    record = played(tmp_path, P999, 600, 20 * HOUR, spikes)
    *_, (closed, _) = record.watch(0, 20 * HOUR, every=2)
    assert record.story in (["critical", "resolved"], ["warning", "critical", "resolved"])
    assert 12 * HOUR < closed < 14 * HOUR


def test_a_fast_burn_that_slows_becomes_a_warning(tmp_path):
    record = played(tmp_path, P99, 600, 5 * HOUR, lambda minute: np.where(minute < 20, 1, 0.02))
    record.watch(0, 5 * HOUR)
    assert record.story == ["critical", "warning"]


def test_silence_is_no_recovery_but_good_requests_and_new_terms_are(tmp_path):
    record = played(tmp_path, P99, 600, 22, lambda minute: minute < 20)
    record.watch(0, 3 * HOUR)
    record.restart(P99)
    for day in (1, 29, 31, 400):
        record.watch(day * DAY, day * DAY + 1)
    assert record.story == ["critical"]
    held = record.held
    record.restart({"p99_ms": 6000})
    assert record.watch(3 * HOUR, 3 * HOUR + 1)[-1] == (3 * HOUR, "resolved")

    record.restart(P99)
    record.held = held
    record.add_counts(np.arange(4 * HOUR, 5 * HOUR), 600, 0)
    record.watch(4 * HOUR, 5 * HOUR)
    assert not record.held


@pytest.mark.parametrize("kind", ["latency", "errors"])
def test_bad_requests_that_an_incident_accounts_for_only_spend_budget(tmp_path, kind):
    def bad_ratio(minute):
        return np.select([minute < 40, minute < 9 * HOUR], [1, 0.0005], 0.5)

    record = played(tmp_path, P999, 600, 10 * HOUR, bad_ratio)
    record.incident(kind, 0.2, 39.9)
    assert record.watch(0, 8 * HOUR, every=3) == []
    record.restart(P999)
    assert record.watch(8 * HOUR, 9 * HOUR) == []
    [budget] = record.budgets_at(9 * HOUR - 1)
    assert (budget.state, budget.bad) == ("exhausted", pytest.approx(24_000, rel=0.05))
    record.watch(9 * HOUR, 9 * HOUR + 10)
    assert record.story == ["critical"]


QUIET = {
    "one spike in a service's first minutes": ([0, 0, 1], [10, 5000, 10], [590.0, 10, 600]),
    "a burn that was over when it was imported": ([-DAY, -DAY + 1], 5000, 600.0),
}


@pytest.mark.parametrize(("minutes", "ms", "weight"), QUIET.values(), ids=QUIET)
def test_no_alert(tmp_path, minutes, ms, weight):
    record = Record(tmp_path, P999)
    record.add(minutes, ms, "buckets", weight=weight)
    assert record.watch(0, 10) == []


def test_one_sampled_request_is_one_request_whatever_its_weight(tmp_path):
    record = Record(tmp_path, P99)
    record.add(np.linspace(-HOUR, 0, 500))
    record.add([0, 0], 5000, weight=1000.0)
    assert record.watch(0, 10) == []
    assert record.budgets_at(1)[0].bad == 2000


def test_an_slo_with_several_limits_is_one_condition_that_names_the_worst(tmp_path):
    record = played(tmp_path, {"p50_ms": 20, "p99_ms": 1000}, 600, HOUR, lambda _: 1)
    record.watch(0, HOUR)
    assert record.story == ["critical"]
    [condition] = record.held.values()
    assert "p99 error budget 100 times as fast" in condition.summary
    assert "failed or took over 1,000 ms" in condition.summary
