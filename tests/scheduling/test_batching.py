import pytest

from tailwatch.conventions import NS_PER_MS
from tailwatch.policy import Batching, Policy
from tailwatch.scheduling import messages as m
from tests.scheduling.simulation import Simulation

PATIENT = Policy(batching=Batching(max_size=3, max_wait_ms=50))
STUBBORN = Policy(batching=Batching(max_size=3, max_wait_ms=50, always_wait=True))

BATCHING = {  # Arrival times, then each batch's start and requests. A batch takes 1 ms.
    "an idle server adds no wait": (Policy(), [5], [(5, [0])]),
    "batches grow with load": (Policy(), [5, 5.2, 5.4], [(5, [0]), (6, [1, 2])]),
    "a full batch leaves at once": (PATIENT, [1, 2, 3], [(3, [0, 1, 2])]),
    "the wait has an end": (PATIENT, [1, 2], [(51, [0, 1])]),
    "light traffic does not wait": (PATIENT, [500, 900], [(500, [0]), (900, [1])]),
    "unless it is told to": (STUBBORN, [500, 900], [(550, [0]), (950, [1])]),
}


@pytest.mark.parametrize(("policy", "times_ms", "expected"), BATCHING.values(), ids=BATCHING)
def test_when_batches_leave(policy, times_ms, expected):
    simulation = Simulation(policy).arrive(times_ms).run()
    assert [(ms, requests) for ms, _, requests in simulation.batches] == expected


@pytest.mark.parametrize("service_ms", [1, 10])
def test_a_batch_leaves_in_time_for_its_earliest_deadline(service_ms):
    simulation = Simulation(STUBBORN, service_ms=lambda *_: service_ms).arrive([1, 1, 1, 100])
    simulation.at(101, m.Arrived(9, timeout_ns=30 * NS_PER_MS)).run()
    assert simulation.batches[-1].requests == [3, 9]
    assert 30 - 2 * service_ms - 2 < simulation.latency_ms[9] < 30


def test_a_batch_shrinks_for_a_request_that_a_full_one_would_make_late():
    simulation = Simulation(Policy(), service_ms=lambda _, rows, __: rows)
    for turn, size in enumerate([1, 2, 4, 8, 16, 32] * 3):
        simulation.at(100 * turn + 1, [m.Arrived(100 * turn + n) for n in range(size)])
    burst = [m.Arrived(5000 + n) for n in range(30)]
    simulation.at(5000, [m.Arrived(9000, timeout_ns=10 * NS_PER_MS), *burst]).run()
    assert len(simulation.in_time()) == len(simulation.arrivals)
    assert 1 < len(simulation.batches[-2].requests) <= 10


def test_idle_replicas_share_a_burst():
    simulation = Simulation(Policy(), 3).at(1, [m.Arrived(n) for n in range(9)]).run()
    assert [len(batch.requests) for batch in simulation.batches] == [3, 3, 3]


def with_large_requests(replicas, times_ms):
    simulation = Simulation(Policy(), replicas, lambda _, rows, __: rows).steady(200, 1)
    return simulation.arrive(times_ms, first=1000, rows=20, values=20).run()


def test_small_requests_pass_large_ones_and_share_no_batch_with_them():
    simulation = with_large_requests(1, [500] * 3)
    assert max(ms for request, ms in simulation.latency_ms.items() if request < 1000) < 30
    assert all(len(b.requests) == 1 for b in simulation.batches if max(b.requests) >= 1000)
    assert simulation.latency_ms[1002] < 100


def test_large_requests_leave_one_replica_to_the_small():
    simulation = with_large_requests(2, [500] * 3)
    assert max(ms for request, ms in simulation.latency_ms.items() if request < 1000) < 5
