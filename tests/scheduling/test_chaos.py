"""The contract holds through crashes, stalls, scaling and changes. `Simulation` checks it."""

import random

import pytest

from tailwatch.conventions import NS_PER_MS
from tailwatch.policy import Policy, QueueOrder, Routing
from tailwatch.scheduling import messages as m
from tailwatch.scheduling.messages import ShedReason
from tests.scheduling.simulation import FOREVER_MS, Simulation


def random_policy(luck):
    pick = luck.choice
    fallback = luck.random() < 0.2
    return Policy(
        routing=pick(list(Routing)),
        batching={
            "max_size": pick([1, 4, 32]),
            "max_wait_ms": pick([0, 0, 3, 80]),
            "always_wait": pick([False, True]),
        },
        deadline_ms=pick([2, 30, 5000]),
        queue_order=pick(list(QueueOrder)),
        max_overtake_ms=pick([5, 1000]),
        max_queue=pick([1, 8, 500]),
        max_queue_bytes=pick([5000, 1 << 20]),
        early_shedding=pick([True, True, False]),
        rate_limit={"per_s": pick([None, None, 300]), "burst": 3, "max_clients": pick([1, 9])},
        hedging={"budget_ratio": pick([0, 0.1, 1]), "after_ms": pick([None, 1])},
        breaker={
            "enabled": luck.random() < 0.9,
            "errors": pick([1, 5]),
            "slow_batches": pick([1, 5]),
            "cool_down_s": pick([0.01, 5]),
        },
        hung_after_s=pick([None, 0.05]),
        fallback={"enabled": fallback, "always": fallback and luck.random() < 0.2},
        scaling={
            "replicas": pick([None, None, 1, 3]),
            "max_replicas": pick([None, 5]),
            "spares": pick([0, 0, 1]),
            "schedule": pick([[], [{"start": "00:01", "end": "00:02", "replicas": 4}]]),
            "hold_down_s": pick([0, 2]),
            "drain_s": pick([0.002, 30]),
        },
    )


def chaos(seed):
    luck = random.Random(seed)
    span_ms, scale = luck.choice([(200, 1), (200, 0.2), (4000, 30)])
    broken = luck.choice([None, 0, 1])

    def service_ms(*_):
        return FOREVER_MS if luck.random() < 0.005 else scale * luck.lognormvariate(0, 1.5)

    def fails(replica, request, _):
        return request % 37 == 0 or (replica == broken and luck.random() < 0.8)

    def sometime():
        return luck.uniform(0.001, span_ms)

    def arrival(request):
        rows = luck.choice([1] * 20 + [0, 3, 3, 40, 400])
        timeout_ns = luck.choice([None, None, None, 1, luck.randint(1, 50) * NS_PER_MS])
        key = luck.choice(["a", "a", "a", "b", None])
        priority, client, shadow = luck.randint(0, 7), luck.randrange(3), luck.random() < 0.05
        return m.Arrived(
            request, rows, key, rows * 64, rows * 300, timeout_ns, priority, client, shadow
        )

    slots = luck.choice([(), (), (2, 1)])
    simulation = Simulation(
        random_policy(luck), luck.randint(1, 4), service_ms, fails, slots, luck.choice([1, 40])
    )
    for request in range(0, 300, 3):
        ms, events = sometime(), [arrival(request + n) for n in range(3)]
        if luck.random() < 0.3:
            simulation.at(ms, events)
        else:
            for event in events:
                simulation.at(ms := sometime(), event)
        if luck.random() < 0.3:
            simulation.at(ms + luck.uniform(0, 5), m.Cancelled(request + 2))
    replicas = [0, 0, 1, 2, 3, m.FIRST_REMOTE]
    for _ in range(luck.randint(0, 8)):
        simulation.at(sometime(), m.PolicyChanged(random_policy(luck)))
        simulation.at(sometime(), m.ReplicaDown(luck.choice(replicas)))
        simulation.at(sometime(), m.Isolate(luck.choice(replicas), luck.random() < 0.6))
        simulation.at(sometime(), m.RestartAsked(luck.choice(replicas)))
        simulation.at(sometime(), m.WallClock(luck.randrange(180_000) * NS_PER_MS))
    for _ in range(luck.randint(0, 3)):
        simulation.at(sometime(), m.Frozen(luck.choice(replicas)))
    if retires := luck.random() < 0.1:
        simulation.at(sometime(), m.Retire())
    simulation.run()
    assert not (retires and simulation.exists)
    assert max(simulation.latency_ms.values()) < FOREVER_MS / 100
    return simulation


@pytest.mark.parametrize(
    "seeds", [range(200), pytest.param(range(200, 10_000), marks=pytest.mark.slow)], ids=str
)
def test_every_request_ends_once_through_crashes_stalls_and_changes(seeds):
    seen = set()
    for seed in seeds:
        try:
            seen.update(chaos(seed).outcomes.values())
        except Exception as error:
            error.add_note(f"Replay with chaos({seed}).")
            raise
    assert seen >= {0, m.FIRST_REMOTE, *ShedReason}


@pytest.mark.parametrize("seed", range(5))
def test_one_seed_gives_one_result(seed):
    first, second = chaos(seed), chaos(seed)
    assert (first.batches, first.outcomes) == (second.batches, second.outcomes)
