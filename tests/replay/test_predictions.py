"""Predictions from a record, against what the same made-up server does under the new settings."""

import random

import numpy as np
import pytest

from tailwatch.errors import UserError
from tailwatch_analyzer.replay.curve import fit
from tailwatch_analyzer.replay.prediction import GUESSES, Predictor, predict, rank
from tailwatch_analyzer.replay.rerun import rerun
from tailwatch_analyzer.replay.search import cheapest
from tests.replay.recording import Served, healthy, one_slow, window
from tests.scheduling.test_chaos import random_policy

LEAST = {"routing": "least_outstanding"}
SINGLY = {"batching": {"max_size": 1}}


def replicas(count):
    return {"scaling": {"replicas": count}}


def predicted(record, change, traffic=1):
    return predict(record, [change], traffic)[1][0]


@pytest.fixture(scope="module")
def lame():
    return window(Served(service_ms=one_slow, per_s=450, seconds=5).chunks())


@pytest.fixture(scope="module")
def well():
    return window(Served().chunks())


CASES = {  # A change, and a multiple of the traffic.
    "another routing": (LEAST, 1),
    "more replicas": (replicas(6), 1),
    "one replica": (replicas(1), 1),
    "a wait for batches": ({"batching": {"max_wait_ms": 30, "always_wait": True}}, 1),
    "a deadline that sheds": ({"deadline_ms": 40}, 1),
    "a rate limit": ({"rate_limit": {"per_s": 300, "burst": 5}}, 1),
    "more traffic": ({}, 1.25),
    "less traffic": ({}, 0.5),
}


@pytest.mark.parametrize(("change", "traffic"), CASES.values(), ids=CASES)
def test_a_prediction_is_what_would_have_happened(lame, change, traffic):
    p50_ms, p99_ms, shed_ratio = Served(change, one_slow, 450 * traffic, 5).figures()
    check, (found,) = predict(lame, [change], traffic)
    assert check.reproduced
    assert found.p50_ms.value == pytest.approx(p50_ms, rel=0.2)
    assert found.p99_ms.value == pytest.approx(p99_ms, rel=0.25)
    assert found.p99_ms.low <= found.p99_ms.value <= found.p99_ms.high
    assert found.shed_ratio.value == pytest.approx(shed_ratio, abs=0.04)
    assert found.replicas.value == pytest.approx(change.get("scaling", {}).get("replicas", 3))


def test_near_capacity_only_the_range_is_sure(lame):
    found = predicted(lame, {}, 1.5).p99_ms
    assert found.low < Served({}, one_slow, 450 * 1.5, 5).figures()[1] < found.high


def test_a_fault_stays_with_its_replica_and_its_time():
    def service_ms(replica, rows, ms):
        return (one_slow if ms > 5000 else healthy)(replica, rows, ms)

    chunks = Served(service_ms=service_ms).chunks()
    changes = [{"isolated": [f"replica-{n}@1"]} for n in (1, 2)]
    _, (bystander, victim) = predict(window(chunks, 5), changes)
    assert victim.p99_ms.high < 15 < 45 < bystander.p99_ms.low
    assert predicted(window(chunks, 0, 4), changes[0]).p99_ms.high < 15


def test_a_pause_ends_when_it_did():
    def service_ms(replica, rows, ms):
        return healthy(replica, rows, ms) + (3400 - ms if 3000 < ms < 3400 else 0)

    found = predicted(window(Served(service_ms=service_ms).chunks()), replicas(2))
    assert found.p99_ms.value == pytest.approx(
        Served(replicas(2), service_ms).figures()[1], rel=0.25
    )


@pytest.mark.parametrize(("slowed", "power"), [(lambda ns: ns + 3e7, 0), (lambda ns: ns * 6, 1)])
def test_size_is_not_blamed_for_a_fault(slowed, power):
    luck = np.random.default_rng(0)
    calm, crowded = luck.integers(1, 4, 3000), luck.integers(6, 12, 1000)
    ns = np.append(4e6 + 5e5 * calm, slowed(4e6 + 5e5 * crowded)) + luck.normal(0, 2e4, 4000)
    curve = fit([(np.append(calm, crowded) * 1.0, ns)])
    assert curve.lines[1].slope_ns == pytest.approx(5e5, rel=0.15)
    assert curve.powers[1] == power


def test_with_one_batch_size_the_range_says_what_is_unknown():
    record = window(Served(SINGLY).chunks())
    found = predicted(record, {"batching": {"max_size": 32}}, 4)
    assert found.p99_ms.low < Served(per_s=800).figures()[1] < found.p99_ms.high / 10
    assert any("had one size" in note for note in found.notes)


def test_where_only_a_slow_replica_batched_the_range_holds_the_truth():
    found = predicted(window(Served(service_ms=one_slow).chunks()), replicas(1))
    assert found.p50_ms.low * 0.95 < Served(replicas(1)).figures()[0] < found.p50_ms.high


def test_scaling_on_load_costs_what_it_uses():
    record = window(Served(SINGLY | replicas(1), per_s=100).chunks())
    found = predicted(record, {"scaling": {"max_replicas": 4}}, 3)
    assert 1.2 < found.replicas.value < 4
    assert found.p50_ms.value < predicted(record, {}, 3).p50_ms.value / 2
    assert any("No replica started" in note for note in found.notes)


def test_a_rollback_has_the_times_of_the_old_version():
    def service_ms(replica, rows, ms):
        return healthy(replica, rows, ms) * (5 if ms >= 4000 else 1)

    record = window(Served(service_ms=service_ms, later={4: "2"}).chunks(), 5)
    back, unseen = ({"versions": {"weights": {"2": None, name: 1}}} for name in "13")
    check, (old, unknown) = predict(record, [back, unseen])
    assert check.reproduced and check.observed.p50_ms > 30
    assert old.p50_ms.value == pytest.approx(Served().figures()[0], rel=0.2)
    assert old.replicas.value == check.replayed.replicas.value == 3
    assert any("did not run in this window" in note for note in old.notes)
    assert unknown.p99_ms is None and "Version 3 ran no batch" in unknown.notes[0]


def test_the_servers_of_a_service_add_up(well):
    both = window(Served().chunks("a") + Served(service_ms=one_slow).chunks("b"))
    check, (found,) = predict(both, [replicas(4)])
    assert check.reproduced and check.observed.requests == 2 * well.requests
    assert found.replicas.value == pytest.approx(8)


def test_shedding_and_the_unknown_rank_last(lame):
    changes = [LEAST, {}, {"deadline_ms": 8}, {"feature_cache": {"ttl_s": 600}}]
    _, found = predict(lame, changes[::-1])
    assert [each.change for each in sorted(found, key=rank)] == changes


def test_a_replay_that_does_not_reproduce_says_so():
    served = Served()
    chunks = served.chunks()
    assert predict(window(chunks), [])[0].reproduced

    holed = chunks[:6] + chunks[7:]
    check, _ = predict(window(holed), [])
    assert not check.reproduced and "record was lost" in check.summary
    assert predict(window(holed, 0, 5), [])[0].reproduced

    check, _ = predict(window(served.chunks(extra_us=40_000)), [])
    assert not check.reproduced and "its p99 is" in check.summary
    assert check.replayed.p99_ms.high == pytest.approx(check.observed.p99_ms)

    check, _ = predict(window(Served(per_s=5).chunks()), [])
    assert not check.reproduced and "too few" in check.summary


MISTAKES = {
    "batching.max_size: Input should be greater than or equal to 1": {"batching": {"max_size": 0}},
    "routing: Input should be 'round_robin'": {"routing": "fastest"},
    "ruoting: Extra inputs": {"ruoting": "round_robin"},
    "`max_replicas` is below `replicas`": {"scaling": {"max_replicas": 2}},
    "no replica 'replica-9', only replica-1@1": {"isolated": ["replica-9"]},
}


@pytest.mark.parametrize(("reason", "change"), MISTAKES.items())
def test_a_bad_setting_is_refused_with_the_reason(well, reason, change):
    with pytest.raises(UserError, match=reason):
        predict(well, [LEAST, change])


def test_any_policy_gives_one_result_for_every_request():
    record = window(Served(service_ms=one_slow, seconds=2).chunks())
    for seed in range(40):
        change = random_policy(random.Random(seed)).model_dump(mode="json")
        first, second = (rerun(record, change, 1, GUESSES[seed % 5], seed) for _ in range(2))
        assert len(first.ms) == record.requests and (first.ms > 0).all()
        assert first.ms.tolist() == second.ms.tolist()


def test_the_search_finds_the_fewest_replicas_that_do():
    predictor, counts = Predictor(window(Served(per_s=600, seconds=2).chunks()), {99: 12}), []
    for traffic in (0.5, 2):
        found = cheapest(predictor, traffic, 32)
        counts.append(count := round(found.replicas.value))
        assert found.meets_slo
        assert Served(found.change, per_s=600 * traffic, seconds=4).figures()[1] < 12 * 1.1
        fewer = LEAST | replicas(count - 1)
        assert Served(fewer, per_s=600 * traffic, seconds=4).figures()[1] > 12 * 0.8
    assert 1 < counts[0] < counts[1]


def test_the_search_says_when_no_setting_will_do():
    found = cheapest(Predictor(window(Served(seconds=2).chunks()), {50: 2}), 1, 32)
    assert found.meets_slo is False and "No settings" in found.notes[0]
    assert found.replicas.value < 10
