import random

import pytest

from tailwatch.conventions import NS_PER_MS, NS_PER_S
from tailwatch.policy import Batching, Policy, RateLimit
from tailwatch.scheduling import messages as m
from tailwatch.scheduling.limiter import RateLimiter
from tailwatch.scheduling.messages import ShedReason
from tests.scheduling.simulation import Simulation

SINGLY = Batching(max_size=1)

ORDERS = {  # Request 0 runs. Then come priorities 5, 0 (the usual) and 1, due in 7, 3 and 5 s.
    "fifo": [0, 1, 2, 3],
    "priority": [0, 3, 2, 1],
    "earliest_deadline": [0, 2, 3, 1],
}


@pytest.mark.parametrize("set_late", [False, True])
@pytest.mark.parametrize(("order", "expected"), ORDERS.items(), ids=ORDERS)
def test_who_is_served_first(order, expected, set_late):
    policy = Policy(queue_order=order, batching=SINGLY)
    simulation = Simulation(Policy(batching=SINGLY) if set_late else policy)
    for request, (priority, timeout_s) in enumerate([(3, 9), (5, 7), (0, 3), (1, 5)]):
        simulation.at(1, m.Arrived(request, priority=priority, timeout_ns=timeout_s * NS_PER_S))
    assert simulation.at(1.5, m.PolicyChanged(policy)).run().order() == expected


@pytest.mark.parametrize("max_queue", [50, 4096])
def test_a_flood_of_high_priority_does_not_starve_a_low_one(max_queue):
    policy = Policy(queue_order="priority", batching=SINGLY, max_queue=max_queue)
    simulation = Simulation(policy, service_ms=lambda *_: 10).steady(150, 30, priority=1)
    simulation.at(300, m.Arrived(-1, priority=5)).run()
    assert simulation.latency_ms[-1] < 2 * policy.max_overtake_ms
    assert simulation.outcomes[-1] == (0 if max_queue > 50 else ShedReason.QUEUE_FULL)


def test_a_queue_full_of_low_priority_makes_room_for_a_high_one():
    simulation = Simulation(Policy(queue_order="priority", max_queue=2))
    simulation.arrive([1] * 3, priority=5).at(1.5, m.Arrived(3, priority=1)).run()
    assert simulation.outcomes == {0: 0, 1: 0, 2: ShedReason.QUEUE_FULL, 3: 0}


@pytest.mark.parametrize("limit", [{"max_queue": 2}, {"max_queue_bytes": 250}])
def test_a_full_queue_sheds_the_newest(limit):
    simulation = Simulation(Policy(**limit)).arrive([1] * 4, body_bytes=100).run()
    assert simulation.outcomes == {0: 0, 1: 0, 2: 0, 3: ShedReason.QUEUE_FULL}


def test_a_request_expires_at_its_deadline_even_while_every_replica_is_busy():
    simulation = Simulation(Policy(deadline_ms=10), service_ms=lambda *_: 500).arrive([1, 2]).run()
    assert (simulation.outcomes[1], simulation.latency_ms[1]) == (ShedReason.EXPIRED, 10)


def test_abandoned_requests_never_run():
    simulation = Simulation(Policy()).arrive([1] * 4).at(1.5, m.Cancelled(2)).run()
    assert simulation.order() == [0, 1, 3]


def test_one_client_over_its_limit_costs_another_nothing():
    simulation = Simulation(Policy(rate_limit={"per_s": 100, "burst": 10}))
    simulation.steady(1000, 2, client="greedy").steady(30, 2, first=10_000, client="calm").run()
    served = simulation.in_time()
    assert 200 <= sum(request < 10_000 for request in served) <= 210
    assert all(request in served for request in simulation.arrivals if request >= 10_000)
    assert set(simulation.shed()) == {ShedReason.RATE_LIMITED}


def test_a_request_that_was_charged_ahead_is_charged_once():
    simulation = Simulation(Policy(rate_limit={"per_s": 1, "burst": 2}))
    assert simulation.scheduler.charge("a", 0)
    simulation.arrive([1], client="a", charged=True).arrive([2, 3], first=1, client="a").run()
    assert simulation.outcomes == {0: 0, 1: 0, 2: ShedReason.RATE_LIMITED}
    assert not simulation.scheduler.charge("a", 5 * NS_PER_MS)


def test_many_clients_neither_grow_the_limiter_nor_free_a_busy_one():
    limiter, limit = RateLimiter(), RateLimit(per_s=1, max_clients=10)
    allowed = 0
    for stranger in range(1000):
        limiter.allows(stranger, limit, 0)
        allowed += limiter.allows("busy", limit, 0)
    assert (allowed, len(limiter)) == (1, 10)


OVERLOADS = {  # Fixed ms, ms a row, replicas, deadline in ms, and settings.
    "gains from batching": (0.82, 0.177, 1, 20, {}),
    "three replicas": (3, 0.6, 3, 60, {}),
    "gains nothing from batching": (0, 1, 1, 20, {}),
    "cannot batch": (2, 0, 2, 20, {"batching": SINGLY}),
    "a full batch would be late": (1, 0.5, 1, 12, {}),
    "a long deadline": (0.82, 0.177, 1, 100, {}),
    "round robin": (3, 0.6, 2, 60, {"routing": "round_robin"}),
    "earliest deadline": (0.82, 0.177, 1, 20, {"queue_order": "earliest_deadline"}),
    "priority": (0.82, 0.177, 1, 20, {"queue_order": "priority"}),
}


def overloaded(fixed_ms, row_ms, replicas, deadline_ms, settings, load=3.0, noise=0.05):
    """Capacity is the rate of full batches, or of the largest that takes half of the deadline."""
    policy, luck = Policy(deadline_ms=deadline_ms, **settings), random.Random(0)
    size = policy.batching.max_size
    while fixed_ms + row_ms * size > deadline_ms / 2:
        size -= 1
    capacity_per_s = replicas * size / (fixed_ms + row_ms * size) * 1000
    simulation = Simulation(
        policy,
        replicas,
        lambda _, rows, __: (fixed_ms + row_ms * rows) * luck.lognormvariate(0, noise),
    )
    simulation.steady(load * capacity_per_s, 5000 / capacity_per_s).run()
    return simulation, len(simulation.in_time()) / 5000


@pytest.mark.parametrize("case", OVERLOADS.values(), ids=OVERLOADS)
def test_at_three_times_capacity_most_of_capacity_is_answered_in_time(case):
    simulation, of_capacity = overloaded(*case)
    assert of_capacity > 0.93
    at_the_door = sum(ms == 0 for ms in simulation.latency_ms.values())
    assert at_the_door > 0.9 * simulation.shed().total()


@pytest.mark.parametrize("case", OVERLOADS.values(), ids=OVERLOADS)
def test_at_half_of_capacity_next_to_nothing_is_shed(case):
    simulation, _ = overloaded(*case, load=0.5)
    assert len(simulation.in_time()) > 0.995 * len(simulation.arrivals)


def test_one_stall_gets_no_later_request_refused():
    stalls_ms = [200]

    def service_ms(_, rows, ms):
        return stalls_ms.pop() if ms > 1000 and stalls_ms else 1 + 0.1 * rows

    simulation = Simulation(Policy(deadline_ms=20), service_ms=service_ms).steady(2000, 2).run()
    after = {r for r, (_, at_ns, _) in simulation.arrivals.items() if at_ns > 1210 * NS_PER_MS}
    assert simulation.shed() and after <= set(simulation.in_time())


def test_an_overload_that_has_passed_gets_no_later_request_refused():
    simulation = Simulation(Policy(deadline_ms=20), service_ms=lambda _, rows, __: 4 + 0.5 * rows)
    simulation.steady(5000, 1).arrive([5000, 5000.1, 5004.6], first=-3, rows=4).run()
    assert simulation.shed() and {-3, -2, -1} <= set(simulation.in_time())


def test_a_burst_on_a_slow_model_that_batches_well_is_not_refused():
    simulation = Simulation(Policy(), service_ms=lambda *_: 2000).arrive([1, *[5000] * 60]).run()
    assert not simulation.shed()
