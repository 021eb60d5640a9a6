import random

import numpy as np
import pytest

from tailwatch.conventions import NS_PER_MS
from tailwatch.policy import Batching, Policy, Routing
from tailwatch.scheduling import messages as m
from tailwatch.scheduling.messages import ShedReason
from tailwatch_cli.traffic import poisson
from tests.scheduling.simulation import Simulation

ROUND_ROBIN = Policy(routing=Routing.ROUND_ROBIN)
PATIENT = Policy(batching=Batching(max_size=3, max_wait_ms=50))


def arrive(simulation, times_ms, **fields):
    for request, ms in enumerate(times_ms):
        simulation.at(ms, m.Arrived(request, **fields))
    return simulation


def steady(simulation, rate_per_s, duration_s):
    return arrive(simulation, [s * 1000 for s in poisson(rate_per_s, duration_s)])


def p99_ms(simulation):
    return np.percentile(list(simulation.latency_ms.values()), 99)


BATCHING = {  # Arrival times, then each batch's start and requests. A batch takes 1 ms.
    "an idle server adds no wait": (Policy(), [5], [(5, [0])]),
    "batches grow with load": (Policy(), [5, 5.2, 5.4], [(5, [0]), (6, [1, 2])]),
    "a full batch leaves at once": (PATIENT, [1, 2, 3], [(3, [0, 1, 2])]),
    "the wait has an end": (PATIENT, [1, 2], [(51, [0, 1])]),
}


@pytest.mark.parametrize(("policy", "times_ms", "expected"), BATCHING.values(), ids=BATCHING)
def test_when_batches_leave(policy, times_ms, expected):
    simulation = arrive(Simulation(policy), times_ms).run()
    assert [(ms, requests) for ms, _, requests in simulation.batches] == expected


@pytest.mark.parametrize("service_ms", [1, 10])
def test_a_batch_leaves_in_time_for_its_earliest_deadline(service_ms):
    simulation = arrive(Simulation(PATIENT, service_ms=lambda *_: service_ms), [1, 1, 1, 100])
    simulation.at(101, m.Arrived(9, timeout_ns=30 * NS_PER_MS))
    simulation.run()
    assert simulation.batches[-1][2] == [3, 9]
    assert 30 - 2 * service_ms - 2 < simulation.latency_ms[9] < 30


@pytest.mark.parametrize("limit", [{"max_queue": 2}, {"max_queue_bytes": 250}])
def test_a_full_queue_sheds_the_newest(limit):
    simulation = arrive(Simulation(Policy(**limit)), [1] * 4, body_bytes=100).run()
    assert simulation.outcomes == {0: 0, 1: 0, 2: 0, 3: ShedReason.QUEUE_FULL}


def test_a_request_expires_at_its_deadline_even_while_every_replica_is_busy():
    simulation = Simulation(Policy(deadline_ms=10), service_ms=lambda *_: 500)
    arrive(simulation, [1, 2]).run()
    assert (simulation.outcomes[1], simulation.latency_ms[1]) == (ShedReason.EXPIRED, 10)


def test_the_batch_of_a_dead_replica_is_tried_once_more_one_by_one():
    simulation = arrive(Simulation(PATIENT), [1, 1, 1])
    for ms in (1.5, 2.5):
        simulation.at(ms, m.ReplicaDown(0))
        simulation.at(ms + 0.5, m.ReplicaUp(0))
    simulation.run()
    assert [requests for *_, requests in simulation.batches] == [[0, 1, 2], [0], [1], [2]]
    assert simulation.outcomes == {0: ShedReason.REPLICA_LOST, 1: 0, 2: 0}


def stuck_first_replica():
    simulation = Simulation(ROUND_ROBIN, 2, lambda replica, *_: 1 if replica else 1000)
    return arrive(simulation, range(1, 30, 5))


def test_round_robin_commits_to_a_replica_that_is_stuck():
    simulation = stuck_first_replica().run()
    assert [simulation.outcomes[request] for request in range(6)] == [0, 1, 0, 1, 0, 1]


def test_a_change_of_routing_frees_the_work_that_is_already_queued():
    simulation = stuck_first_replica()
    simulation.at(40, m.PolicyChanged(Policy()))
    assert simulation.run().batches[-1] == (40, 1, [2, 4])


@pytest.mark.parametrize("rate_per_s", [50, 500, 3000])
@pytest.mark.parametrize("slow_ratio", [1, 0.5])
def test_least_outstanding_keeps_a_slow_replica_out_of_p99(rate_per_s, slow_ratio):
    def run(policy):
        luck = random.Random(0)

        def service_ms(replica, rows, _):
            return (1 + 0.1 * rows) * (10 if replica == 0 and luck.random() < slow_ratio else 1)

        return steady(Simulation(policy, 3, service_ms), rate_per_s, 6000 / rate_per_s).run()

    assert p99_ms(run(Policy())) < p99_ms(run(ROUND_ROBIN)) / 5


def test_a_replica_that_recovers_gets_its_share_again():
    simulation = Simulation(
        Policy(), 2, lambda replica, _, ms: 30 if replica and ms < 10_000 else 1
    )
    batches = steady(simulation, 200, 20).run().batches
    assert np.mean([replica for ms, replica, _ in batches if ms < 10_000]) < 0.01
    assert np.mean([replica for ms, replica, _ in batches if ms > 13_000]) > 0.45


def test_a_slow_replica_still_works_when_the_fast_one_cannot_keep_up():
    policy = Policy(batching=Batching(max_size=1))
    simulation = steady(Simulation(policy, 2, lambda replica, *_: 1 + 3 * replica), 1100, 5).run()
    assert p99_ms(simulation) < 50


def random_policy(luck):
    return Policy(
        routing=luck.choice(list(Routing)),
        batching=Batching(max_size=luck.choice([1, 4, 32]), max_wait_ms=luck.choice([0, 0, 3, 80])),
        deadline_ms=luck.choice([2, 30, 5000]),
        max_queue=luck.choice([1, 8, 500]),
    )


def chaos(seed):
    luck = random.Random(seed)
    replicas = luck.randint(1, 4)
    simulation = Simulation(random_policy(luck), replicas, lambda *_: luck.lognormvariate(0, 1.5))
    for request in range(300):
        ms, rows = luck.uniform(0, 200), luck.choice([1, 1, 1, 3, 40])
        timeout_ns = luck.choice([None, None, 1, luck.randint(1, 50) * NS_PER_MS])
        key = luck.choice(["a", "a", "b", None])
        simulation.at(ms, m.Arrived(request, rows, key, rows * 64, rows * 300, timeout_ns))
        if luck.random() < 0.1:
            simulation.at(ms + luck.uniform(0, 5), m.Cancelled(request))
    for _ in range(luck.randint(0, 8)):
        simulation.at(luck.uniform(0, 200), m.PolicyChanged(random_policy(luck)))
        simulation.at(luck.uniform(0, 200), m.ReplicaDown(luck.randrange(replicas)))
        simulation.at(luck.uniform(0, 200), m.ReplicaUp(luck.randrange(replicas)))
    return simulation.run()


@pytest.mark.parametrize(
    "seeds", [range(150), pytest.param(range(150, 10_000), marks=pytest.mark.slow)], ids=str
)
def test_every_request_ends_once_through_crashes_stalls_and_changes(seeds):
    seen = set()
    for seed in seeds:
        try:
            seen.update(chaos(seed).outcomes.values())
        except AssertionError as error:
            error.add_note(f"Replay with chaos({seed}).")
            raise
    assert seen >= {0, ShedReason.EXPIRED}


def test_one_seed_gives_one_result():
    assert chaos(7).batches == chaos(7).batches
