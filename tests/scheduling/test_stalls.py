import pytest

from tailwatch.conventions import NS_PER_S
from tailwatch.policy import Policy, Routing
from tailwatch.scheduling import messages as m
from tailwatch.scheduling.messages import Phase, ShedReason
from tests.scheduling.simulation import FOREVER_MS, Simulation


def stalls_once(replica, _, ms):
    return FOREVER_MS if replica == 0 and 100 <= ms < 200 else 1


@pytest.mark.parametrize("routing", Routing)
@pytest.mark.parametrize(("replicas", "frozen"), [(3, False), (2, True)])
def test_a_stalled_batch_runs_again_on_a_peer(replicas, frozen, routing):
    simulation = Simulation(Policy(routing=routing), replicas, stalls_once).steady(200, 3)
    if frozen:
        simulation.at(600, m.Frozen(0))
    assert simulation.until(2000).scheduler.replicas()[0].stalled
    assert not simulation.run().shed() and max(simulation.latency_ms.values()) < 510
    assert simulation.scheduler.counts.hedged == 1


@pytest.mark.parametrize("routing", Routing)
def test_a_pair_starts_a_third_for_a_deadlocked_batch_and_is_then_a_pair_again(routing):
    simulation = Simulation(Policy(routing=routing), 2, stalls_once).steady(200, 3).run()
    assert not simulation.shed() and max(simulation.latency_ms.values()) < 610
    commands = [command for _, command in simulation.lifecycle]
    assert commands == [m.StartReplica(2), m.StopReplica(0)]
    assert simulation.phases() == [Phase.SERVING] * 2


@pytest.mark.parametrize("replicas", [2, 3, 4])
def test_an_input_that_stalls_any_replica_leaves_one_for_the_others(replicas):
    simulation = Simulation(Policy(), replicas, lambda _, rows, __: FOREVER_MS if rows > 30 else 1)
    simulation.steady(50, 20, first=1).arrive([1000], rows=40).run()
    assert simulation.shed() == {ShedReason.TIMED_OUT: 1} and simulation.p99_ms() < 5
    assert simulation.order().count(0) == 2


def test_a_slow_model_is_not_taken_for_stalled():
    simulation = Simulation(Policy(), 3, lambda *_: 3000).arrive(range(1, 40_000, 4000)).run()
    assert not (simulation.scheduler.counts.hedged or simulation.shed() or simulation.lifecycle)


def test_the_deadline_holds_in_the_first_batch():
    simulation = Simulation(Policy(), 2, stalls_once).arrive([100], timeout_ns=NS_PER_S).run()
    assert (simulation.outcomes, simulation.latency_ms) == ({0: ShedReason.TIMED_OUT}, {0: 1000})


def test_a_stand_in_serves_while_the_only_replica_restarts():
    simulation = Simulation(Policy(), start_ms=1000).steady(100, 4).at(500, m.RestartAsked(0)).run()
    commands = [command for _, command in simulation.lifecycle]
    assert commands == [m.StartReplica(1), m.RestartReplica(0), m.StopReplica(1)]
    assert simulation.phases() == [Phase.SERVING] and max(simulation.latency_ms.values()) < 5
