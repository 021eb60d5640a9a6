import random

import pytest

from tailwatch.policy import Batching, Policy, Routing
from tailwatch.scheduling import messages as m
from tailwatch.scheduling.breaker import Breaker, BreakerState
from tailwatch.scheduling.messages import ShedReason
from tests.scheduling.simulation import FOREVER_MS, Simulation

BREAKER = {  # One call a tick, which would pass (+) or fail (-). A refused call shows as a dot.
    "scattered failures": ("-+-+-+", "-+-+-+"),
    "opens, and a probe closes it": ("--++++-+", "--..++-+"),
    "a failed probe opens it again": ("-----++++", "--..-..++"),
}


@pytest.mark.parametrize(("calls", "expected"), BREAKER.values(), ids=BREAKER)
def test_breaker(calls, expected):
    breaker, seen = Breaker(), ""
    for now, call in enumerate(calls):
        if admitted := breaker.admit(now):
            breaker.record(call == "+", now, errors=2, cool_down_ns=3)
        seen += call if admitted else "."
    assert seen == expected


def breakers(simulation):
    return [status.breaker for status in simulation.scheduler.replicas()]


@pytest.mark.parametrize("routing", Routing)
def test_a_failing_replica_is_taken_out_and_let_back_when_it_recovers(routing):
    simulation = Simulation(
        Policy(routing=routing), 3, fails=lambda replica, _, ms: replica == 0 and ms < 12_000
    )
    assert breakers(simulation.steady(100, 20).until(4000))[0] is BreakerState.OPEN
    assert simulation.run().shed() == {ShedReason.MODEL_FAILED: 4}
    assert set(breakers(simulation)) == {BreakerState.CLOSED}
    assert any(replica == 0 and ms > 19_000 for ms, replica, _ in simulation.batches)


BAD_INPUT = {
    "all of it": lambda request: True,
    "every other, in step with the routing": lambda request: request % 2 == 0,
    "a random half": lambda request: random.Random(request).random() < 0.5,
}


@pytest.mark.parametrize("routing", Routing)
@pytest.mark.parametrize("is_bad", BAD_INPUT.values(), ids=BAD_INPUT)
def test_bad_input_opens_no_breaker_and_fails_nobody_else(is_bad, routing):
    simulation = Simulation(Policy(routing=routing), 2, fails=lambda _, r, __: is_bad(r))
    counts = simulation.arrive(range(1, 5000, 10)).run().scheduler.counts
    assert counts.breaker_trips == 0 and counts.retried <= 0.2 * counts.arrived
    assert simulation.in_time() == [r for r in simulation.arrivals if not is_bad(r)]


def test_a_replica_that_stays_slow_opens_its_breaker():
    simulation = Simulation(Policy(), 3, lambda replica, *_: 1 if replica else 30)
    assert breakers(simulation.steady(1000, 4).until(4000))[0] is BreakerState.OPEN


@pytest.mark.parametrize("survivor", ["isolated", "open"])
def test_the_last_replica_works_whatever_is_held_against_it(survivor):
    simulation = Simulation(
        Policy(), 2, fails=lambda replica, _, ms: replica == 0 and ms < 500, start_ms=5000
    )
    if survivor == "isolated":
        simulation.at(0, m.Isolate(0))
    simulation.steady(100, 2).at(1000, m.ReplicaDown(1)).run()
    assert not any(replica == 0 and 500 < ms < 1000 for ms, replica, _ in simulation.batches)
    assert max(simulation.latency_ms.values()) < 5


def test_the_batch_of_a_dead_replica_is_tried_once_more_one_by_one():
    policy = Policy(batching=Batching(max_size=3, max_wait_ms=50))
    simulation = Simulation(policy, start_ms=0.5).arrive([1, 1, 1])
    simulation.at(1.5, m.ReplicaDown(0)).at(2.5, m.ReplicaDown(0)).run()
    assert [batch.requests for batch in simulation.batches] == [[0, 1, 2], [0], [1], [2]]
    assert simulation.outcomes == {0: ShedReason.REPLICA_LOST, 1: 0, 2: 0}


HANGS = {  # Settings, then when the replica is replaced, and the hung request's end and its time.
    "by default": ({}, 30_100, ShedReason.TIMED_OUT, 10_000),
    "with a limit": ({"hung_after_s": 1}, 1100, 0, 1101),
    "while the caller still waits": ({"deadline_ms": 90_000}, 90_100, ShedReason.TIMED_OUT, 90_000),
}


@pytest.mark.parametrize(("settings", "at_ms", "outcome", "ms"), HANGS.values(), ids=HANGS)
def test_a_hung_replica_is_replaced(settings, at_ms, outcome, ms):
    simulation = Simulation(Policy(**settings), 1, lambda *a: FOREVER_MS if a[2] == 100 else 1)
    simulation.arrive([1, 100]).run()
    assert simulation.lifecycle == [(at_ms, m.RestartReplica(0, hung=True))]
    assert (simulation.outcomes[1], simulation.latency_ms[1]) == (outcome, ms)


@pytest.mark.parametrize("call_s", [3, 20, 200])
def test_a_slow_model_is_not_killed_and_answers_once_its_pace_is_known(call_s):
    simulation = Simulation(Policy(), service_ms=lambda *_: call_s * 1000)
    simulation.arrive([1 + n * call_s * 1001 for n in range(5)]).run()
    assert not simulation.lifecycle
    # Until its first call ends, nothing tells it from a stalled one.
    assert (
        list(simulation.outcomes.values()) == [ShedReason.TIMED_OUT if call_s > 10 else 0] + [0] * 4
    )


FALLBACKS = {  # What goes wrong, settings, and how the second of two requests ends, and when.
    "no replica": ({}, {}, ShedReason.UNAVAILABLE, 0),
    "a stall": ({"service_ms": lambda *_: 99}, {"deadline_ms": 20}, ShedReason.TIMED_OUT, 20),
    "a failure": ({"fails": lambda *_: True}, {}, ShedReason.MODEL_FAILED, 1),
}


@pytest.mark.parametrize(("fault", "settings", "reason", "ms"), FALLBACKS.values(), ids=FALLBACKS)
def test_the_fallback_answers_when_the_primary_cannot_and_only_if_set(fault, settings, reason, ms):
    def run(enabled):
        simulation = Simulation(Policy(fallback={"enabled": enabled}, **settings), **fault)
        if not fault:
            simulation.at(499, m.ReplicaDown(0))
        return simulation.arrive([1, 500]).run()

    simulation = run(True)
    assert 1 in simulation.fallbacks and not run(False).fallbacks
    assert (simulation.outcomes[1], simulation.latency_ms[1]) == (reason, ms)


def test_the_fallback_is_no_way_around_a_rate_limit():
    policy = Policy(fallback={"enabled": True, "always": True}, rate_limit={"per_s": 1})
    assert Simulation(policy).arrive([1, 2]).run().fallbacks == {0}
