"""Budgets count what the record holds."""

import tomllib

import numpy as np
import pytest

from tailwatch.config import Config
from tailwatch_analyzer.slo.budgets import Budgets, chooser
from tailwatch_analyzer.slo.suggestions import suggestions
from tests.slo.record import DAY, NOW_S, Record
from tests.store.rows import ask, roll_up


def spent(record, minute=0):
    return [(each.requests, each.bad) for each in record.budgets_at(minute)]


def test_round_limits_are_exact_and_others_right_within_a_bin(tmp_path):
    limits = [0.3, 2, 15, 20, 95, 250, 1000, 30_000, 12, 1234]
    record = Record(tmp_path, *({"route": str(ms), "p50_ms": ms} for ms in limits))
    for ms in limits:
        step = 1.021 if ms in (12, 1234) else 1.0001
        durations = [ms * 0.98, ms / step, ms, ms * step, ms * 1.021]
        record.add([-DAY] * 5, durations, route=str(ms))
    roll_up(record.telemetry)
    assert spent(record) == [(5, 2)] * len(limits)


@pytest.mark.parametrize("seed", range(2))
def test_following_the_record_and_reading_it_anew_agree_with_the_requests(tmp_path, seed):
    slos = {"p99_ms": 50}, {"route": "a", "model": "m", "period_days": 7, "p90_ms": 20}
    record, random, stored = Record(tmp_path, *slos), np.random.default_rng(seed), []
    for turn in range(5):
        rows = {
            "minutes": -random.integers(1, random.choice([100, 40 * DAY]), 300),
            "ms": random.lognormal(3, 1, 300),
            "weight": random.choice([0.5, 1, 10], 300),
            "failed": random.random(300) < 0.05,
            "route": random.choice(["a", "b"], 300),
            "model": random.choice(["m", "n"], 300),
        }
        record.add(**rows, table=random.choice(["requests", "buckets"]))
        stored.append(rows)
        if turn % 2:
            roll_up(record.telemetry)
        record.budgets_at(turn)
    rows = {name: np.concatenate([each[name] for each in stored]) for name in stored[0]}
    narrow = (rows["minutes"] >= -7 * DAY) & (rows["route"] == "a") & (rows["model"] == "m")
    expected = [
        (
            rows["weight"][own].sum(),
            rows["weight"][own & (rows["failed"] | (rows["ms"] > ms))].sum(),
        )
        for own, ms in ((rows["minutes"] >= -30 * DAY, 50), (narrow, 20))
    ]
    assert sorted(spent(record, 5)) == sorted(expected)

    roll_up(record.telemetry)
    for table in (record.telemetry.requests, record.telemetry.buckets):
        if files := table.snapshot().files:
            table.commit(removed=files)
    record.restart(*slos)
    assert sorted(spent(record, 5)) == sorted(expected)


def test_an_slo_holds_in_each_environment_and_namespace_that_it_covers(tmp_path):
    slos = {"p99_ms": 20}, {"service": "ml/fraud", "environment": "prod", "p99_ms": 5}
    record = Record(tmp_path, *slos, {"service": "unseen", "p50_ms": 1})
    places = {"environment": ["prod", "prod", "test"], "namespace": ["", "ml", "ml"]}
    record.add([-5] * 3, weight=[1.0, 2, 3], **places)
    found = {
        (each.name, each.environment, each.service): (one.budget.requests, one.budget.bad)
        for each in record.budgets.statuses(NOW_S)
        for one in each.objectives
    }
    assert found == {
        ("fraud", "prod", "fraud"): (1, 0),
        ("fraud", "prod", "ml/fraud"): (2, 0),
        ("fraud", "test", "ml/fraud"): (3, 0),
        ("ml/fraud with environment prod", "prod", "ml/fraud"): (2, 2),
        ("unseen", "", "unseen"): (0, 0),
    }


def test_token_times_have_budgets_and_percentiles_that_outlast_their_requests(tmp_path):
    first, each = {"measure": "first_token", "p90_ms": 200}, {"measure": "per_token", "p90_ms": 50}
    record = Record(tmp_path, first, each, first | {"service": "scraped"})
    record.add([-DAY] * 3, 9000, route="chat", first_token_ms=[100, 100, 300.0], per_token_ms=20.0)
    record.add([-DAY] * 2, route=["chat", "embed"], failed=True)
    record.add([-DAY] * 2, route="embed")
    record.add([-DAY] * 2, table="buckets", service="scraped", failed=[True, False])
    roll_up(record.telemetry)
    record.telemetry.requests.commit(removed=record.telemetry.requests.snapshot().files)
    assert sorted(spent(record)) == [(0, 0), (4, 1), (4, 2)]
    for view in ("token_latency_1m", "token_latency_1h"):
        query = f"SELECT measure, count, round(p99_ms, -1) FROM {view} ORDER BY measure"
        found = ask(record.folder, record.telemetry, query)
        assert found == [("first_token", 3, 300), ("per_token", 3, 20)]
    assert ask(record.folder, record.telemetry, "SELECT sum(count) FROM latency_1h") == [(9,)]


def test_token_times_from_histograms_have_budgets_and_are_no_requests(tmp_path):
    record = Record(tmp_path, {"measure": "first_token", "p90_ms": 250})
    measures = ["first_token", "first_token", "per_token"]
    record.add([-5] * 3, [250, 260, 900], "token_buckets", measure=measures, weight=[95.0, 5, 7])
    for _ in range(2):
        record.restart({"measure": "first_token", "p90_ms": 250})
        assert spent(record) == [(100, 5)]
        assert ask(record.folder, record.telemetry, "FROM latency_1m") == []
        roll_up(record.telemetry)


def test_the_last_minute_is_judged_on_the_requests_that_the_slo_selects(tmp_path):
    record = Record(tmp_path, {"route": "a", "p50_ms": 20, "p95_ms": 20, "p999_ms": 20})
    record.add([-0.5] * 20, [10] * 18 + [30] * 2, route="a")
    record.add([-0.5] * 50, 30, route="b")
    [status] = record.budgets.statuses(NOW_S)
    assert [each.met for each in status.objectives] == [True, False, None]


def suggested(record):
    return suggestions(record.slos, record.telemetry, NOW_S, chooser(None, None))


def add_days(record, days, median_ms=10, **columns):
    minutes = np.linspace(-days * DAY, -1, days * 1000)
    ms = median_ms * np.random.default_rng(days).lognormal(0, 0.3, len(minutes))
    record.add(minutes, ms, **columns)


def test_a_suggestion_can_be_pasted_and_leaves_the_budget_that_it_says(tmp_path):
    record = Record(tmp_path, {"p50_ms": 15, "p99_ms": 200, "p99_99_ms": 900, "period_days": 14})
    add_days(record, 10)
    name = 'new "one"\n\x1b\x7f\\ \U0001f600'
    add_days(record, 4, 900, service=name, environment="prod", first_token_ms=80.0)
    tighter, first = suggested(record)
    assert (tighter.replaces, first.replaces) == (True, False)
    [limit] = tighter.limits
    assert (limit.percentile, limit.current_ms, limit.limit_ms) == (99, 200, 25)
    assert limit.measured_ms == pytest.approx(20, rel=0.05)

    pasted = Config(**tomllib.loads(tighter.toml + first.toml)).slo
    assert (pasted[0].limits_ms, pasted[0].period_days) == ({50: 15, 99: 25, 99.99: 900}, 14)
    assert pasted[1].name == f"{name} with environment prod, measure first_token"
    statuses = {each.name: each for each in Budgets(pasted, record.telemetry).statuses(NOW_S)}
    left_ratio = statuses["fraud"].objectives[1].budget.left_ratio
    assert 0.5 <= limit.left_ratio <= left_ratio < limit.left_ratio + 0.05


UNSUPPORTED = {
    "too short a record": lambda record: add_days(record, 4, service="young"),
    "one slow day": lambda record: record.add([-2 * DAY] * 20, 190),
    "failures use the budget": lambda record: record.add([-2 * DAY] * 80, failed=True),
    "another environment is slower": lambda record: add_days(record, 10, 80, environment="eu"),
}


@pytest.mark.parametrize("case", UNSUPPORTED)
def test_nothing_is_suggested_that_the_record_does_not_support(tmp_path, case):
    record = Record(tmp_path, {"service": "young" if "short" in case else "fraud", "p99_ms": 200})
    add_days(record, 10)
    UNSUPPORTED[case](record)
    assert not [each for each in suggested(record) if each.replaces]
