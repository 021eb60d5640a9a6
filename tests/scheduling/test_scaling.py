from datetime import UTC, datetime
from itertools import pairwise

import pytest

from tailwatch.conventions import NS_PER_S
from tailwatch.policy import Policy, Scaling
from tailwatch.scheduling import messages as m
from tailwatch.scheduling.messages import Phase, ShedReason
from tailwatch.scheduling.scaling import scheduled
from tests.scheduling.simulation import FOREVER_MS, Simulation


def scaling(**settings):
    return Policy(batching={"max_size": 1}, scaling=settings)


def unix_ns(day, time):
    """The 4th is a Monday."""
    moment = datetime.fromisoformat(f"2027-01-{day:02}T{time}").replace(tzinfo=UTC)
    return int(moment.timestamp()) * NS_PER_S


def test_by_default_nothing_scales():
    assert not Simulation(Policy(), 2, lambda *_: 100).steady(2000, 3).run().lifecycle


def test_a_new_replica_gets_work_only_when_it_is_warm():
    simulation = Simulation(scaling(), start_ms=500).steady(500, 1)
    simulation.at(100, m.PolicyChanged(scaling(replicas=2))).run()
    assert simulation.lifecycle == [(100, m.StartReplica(1))]
    assert 600 <= min(ms for ms, replica, _ in simulation.batches if replica == 1) < 620


def test_a_leaving_replica_finishes_what_it_holds_and_gets_no_more():
    simulation = Simulation(scaling(), 2, lambda *_: 2000).arrive([1, 1, 1, 1])
    simulation.at(500, m.PolicyChanged(scaling(replicas=1))).run()
    assert simulation.outcomes == {0: 0, 1: 1, 2: 0, 3: 0}
    assert simulation.lifecycle == [(2001, m.StopReplica(1))]


def test_a_drain_has_a_bound_and_then_moves_the_work():
    simulation = Simulation(scaling(), 2, lambda replica, *_: FOREVER_MS if replica else 1)
    simulation.arrive([1, 1]).at(500, m.PolicyChanged(scaling(replicas=1, drain_s=1))).run()
    assert simulation.lifecycle == [(1500, m.StopReplica(1))]
    assert simulation.outcomes == {0: 0, 1: 0}


def test_a_restart_waits_for_the_running_batch():
    simulation = Simulation(scaling(), 2, lambda *_: 50).arrive([1, 2, 3])
    simulation.at(10, m.RestartAsked(0)).run()
    assert simulation.lifecycle == [(51, m.RestartReplica(0))] and not simulation.shed()


def test_a_retired_version_serves_what_it_holds_and_then_stops():
    simulation = Simulation(scaling(spares=1), 1, lambda *_: 200).arrive([1, 2, 20])
    simulation.at(10, m.Retire()).run()
    assert simulation.outcomes == {0: 0, 1: 0, 2: ShedReason.UNAVAILABLE}
    assert simulation.lifecycle[1:] == [(401, m.StopReplica(0)), (401, m.StopReplica(1))]


def test_a_spare_idles_until_a_replica_dies_and_then_takes_over_at_once():
    simulation = Simulation(scaling(spares=1), start_ms=300).steady(100, 2)
    simulation.at(1000, m.ReplicaDown(0)).run()
    assert all(replica == (ms >= 1000) for ms, replica, _ in simulation.batches)
    assert max(simulation.latency_ms.values()) < 5
    assert simulation.phases() == [Phase.SPARE, Phase.SERVING]


@pytest.mark.parametrize("deadline_ms", [30, 10_000])
def test_it_scales_up_for_a_surge_stays_there_and_scales_down_after_it(deadline_ms):
    policy = scaling(max_replicas=4, hold_down_s=5).model_copy(update={"deadline_ms": deadline_ms})
    simulation = Simulation(policy, 1, lambda *_: 10).steady(250, 30).run()
    starts = [ms for ms, command in simulation.lifecycle if isinstance(command, m.StartReplica)]
    stops = [ms for ms, command in simulation.lifecycle if isinstance(command, m.StopReplica)]
    assert 2 <= len(starts) == len(stops) <= 3
    assert max(starts) < 6000 and min(stops) > 30_000
    assert all(later - ms >= 5000 for ms, later in pairwise(stops))


def test_a_short_burst_starts_nothing():
    simulation = Simulation(scaling(max_replicas=4)).arrive([1] * 300).run()
    assert not simulation.lifecycle


def test_replicas_that_are_busy_only_with_small_batches_are_given_back():
    policy = Policy(scaling={"max_replicas": 2, "hold_down_s": 3})
    simulation = Simulation(policy, 1, lambda *_: 40).steady(1200, 3)
    simulation.steady(80, 20, from_s=3, first=10_000).run()
    assert [type(command) for _, command in simulation.lifecycle] == [m.StartReplica, m.StopReplica]
    assert simulation.lifecycle[1][0] < 12_000


WORKDAYS = {"start": "09:00", "end": "17:00", "days": ["mon", "tue"], "replicas": 3}
NIGHT = {"start": "22:00", "end": "02:00", "days": ["sun"], "replicas": 3}
SCHEDULES = {
    "at the start": (WORKDAYS, None, 4, "09:00", 3),
    "at the end": (WORKDAYS, None, 4, "17:00", 0),
    "another day": (WORKDAYS, None, 6, "10:00", 0),
    "another zone": (WORKDAYS, "Asia/Tokyo", 4, "01:00", 3),
    "before midnight": (NIGHT, None, 3, "23:00", 3),
    "past midnight": (NIGHT, None, 4, "01:00", 3),
    "the night before": (NIGHT, None, 3, "01:00", 0),
}


@pytest.mark.parametrize(("period", "zone", "day", "time", "n"), SCHEDULES.values(), ids=SCHEDULES)
def test_schedule(period, zone, day, time, n):
    assert scheduled(Scaling(schedule=[period], timezone=zone), unix_ns(day, time)) == n


def test_a_period_begins_on_the_minute():
    simulation = Simulation(scaling(schedule=[WORKDAYS]))
    simulation.at(0, m.WallClock(unix_ns(4, "08:59:40"))).run()
    assert simulation.lifecycle == [(20_000, m.StartReplica(1)), (20_000, m.StartReplica(2))]
