import random
from collections import Counter

import numpy as np
import pytest

from tailwatch.policy import Batching, Policy, Routing, Versions
from tailwatch.scheduling import messages as m
from tailwatch.scheduling.messages import ShedReason
from tailwatch.scheduling.splitter import Splitter
from tests.scheduling.simulation import Simulation

ROUND_ROBIN = Policy(routing=Routing.ROUND_ROBIN)


def stuck_first_replica():
    simulation = Simulation(ROUND_ROBIN, 2, lambda replica, *_: 1 if replica else 400)
    return simulation.arrive(range(1, 30, 5))


def test_round_robin_commits_to_a_replica_that_is_stuck():
    simulation = stuck_first_replica().run()
    assert [simulation.outcomes[request] for request in range(6)] == [0, 1, 0, 1, 0, 1]


def test_a_change_of_routing_frees_the_work_that_is_already_queued():
    simulation = stuck_first_replica().at(40, m.PolicyChanged(Policy()))
    assert simulation.run().batches[-1] == (40, 1, [2, 4])


@pytest.mark.parametrize("rate_per_s", [50, 500, 3000])
@pytest.mark.parametrize("slow_ratio", [1, 0.5])
def test_one_replica_ten_times_slower_stays_out_of_p99(rate_per_s, slow_ratio):
    def p99_ms(routing):
        luck = random.Random(0)

        def service_ms(replica, rows, _):
            return (1 + 0.1 * rows) * (10 if replica == 0 and luck.random() < slow_ratio else 1)

        simulation = Simulation(Policy(routing=routing), 3, service_ms)
        return simulation.steady(rate_per_s, 4000 / rate_per_s).run().p99_ms()

    others = p99_ms(Routing.LEAST_OUTSTANDING), p99_ms(Routing.LATENCY_AWARE)
    assert max(others) < p99_ms(Routing.ROUND_ROBIN) / 5


@pytest.mark.parametrize("routing", [Routing.LEAST_OUTSTANDING, Routing.LATENCY_AWARE])
def test_a_replica_that_recovers_gets_its_share_again(routing):
    def service_ms(replica, _, ms):
        return 30 if replica and ms < 10_000 else 1

    batches = Simulation(Policy(routing=routing), 2, service_ms).steady(200, 40).run().batches
    assert np.mean([replica for ms, replica, _ in batches if ms < 10_000]) < 0.01
    assert np.mean([replica for ms, replica, _ in batches if ms > 25_000]) > 0.45


def test_a_slow_replica_still_works_when_the_fast_one_cannot_keep_up():
    policy = Policy(batching=Batching(max_size=1))
    simulation = Simulation(policy, 2, lambda replica, *_: 1 + 3 * replica).steady(1100, 5)
    assert simulation.run().p99_ms() < 50


@pytest.mark.parametrize(
    ("routing", "share"), [(Routing.LEAST_OUTSTANDING, 0.5), (Routing.LATENCY_AWARE, 0)]
)
def test_only_latency_aware_routing_avoids_a_replica_that_is_twice_as_slow(routing, share):
    simulation = Simulation(Policy(routing=routing), 2, lambda replica, *_: 1 + replica)
    batches = simulation.steady(50, 30).run().batches
    assert np.mean([batch.replica for batch in batches]) == pytest.approx(share, abs=0.05)


def test_a_remote_node_takes_as_many_batches_as_it_has_slots():
    simulation = Simulation(Policy(), 0, remote_slots=(2,)).arrive([1, 1, 1]).run()
    assert [batch.ms for batch in simulation.batches] == [1, 1, 2]


def with_random_stalls(stall_ratio, **hedging):
    luck = random.Random(0)
    simulation = Simulation(
        Policy(hedging=hedging), 3, lambda *_: 50 if luck.random() < stall_ratio else 1
    )
    return simulation.steady(50, 60).run()


def test_hedging_hides_stalls_that_strike_any_replica():
    assert with_random_stalls(0.02, budget_ratio=0.05).p99_ms() < 6
    assert with_random_stalls(0.02).p99_ms() >= 50


def test_hedging_keeps_to_its_budget():
    counts = with_random_stalls(0.3, budget_ratio=0.05, after_ms=2).scheduler.counts
    assert 0.04 * counts.arrived < counts.hedged <= 0.05 * counts.arrived


def test_a_hedge_does_not_go_to_the_same_node():
    policy = Policy(hedging={"budget_ratio": 1, "after_ms": 1})
    simulation = Simulation(policy, 0, lambda *_: 9, remote_slots=(2, 1)).arrive([1]).run()
    assert [batch.replica - m.FIRST_REMOTE for batch in simulation.batches] == [0, 2]


SPLITS = {  # Weights, then the picks of 100 when versions 1 and 2 can serve and 2 is the default.
    "none set": ({}, {"2": 100}),
    "a canary": ({"1": 95, "2": 5}, {"1": 95, "2": 5}),
    "one is not loaded": ({"1": 1, "3": 1}, {"1": 100}),
    "none is loaded": ({"3": 1}, {"2": 100}),
}


@pytest.mark.parametrize(("weights", "expected"), SPLITS.values(), ids=SPLITS)
def test_versions_get_their_shares(weights, expected):
    splitter = Splitter(Versions(weights=weights), ["1", "2"], "2")
    assert Counter(splitter.pick() for _ in range(100)) == expected


@pytest.mark.parametrize(("waiting", "copies"), [(0, 25), (1, 0)])
def test_requests_are_copied_only_while_the_primary_keeps_up(waiting, copies):
    splitter = Splitter(Versions(shadow="1", shadow_ratio=0.25), ["1", "2"], "2")
    assert [splitter.shadow(waiting) for _ in range(100)].count("1") == copies


def test_copies_give_way_to_callers_and_never_pile_up():
    simulation = Simulation(Policy(batching={"max_size": 2}, fallback={"enabled": True}))
    simulation.arrive([1] * 5, shadow=True).at(1.5, m.Arrived(9)).run()
    assert simulation.order() == [0, 9, 1, 2]
    assert simulation.shed() == {ShedReason.SHADOW_DROPPED: 2} and not simulation.fallbacks
