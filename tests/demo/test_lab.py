"""Each fault acts, shows where it should, and is undone. None of this depends on speed."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import httpx
import psutil
import pytest

from tailwatch.conventions import Metric
from tailwatch_cli.demo import culprits
from tailwatch_cli.demo.faults import Impossible, at_work
from tailwatch_cli.demo.lab.kinds import FAULTS
from tailwatch_cli.demo.lab.service import Costs, Profile, served
from tailwatch_cli.demo.lab.trial import inflicted
from tailwatch_server.telemetry.gauges import ReplicaGauges
from tests.support.processes import TAILWATCH, has_ended, running, wait_for
from tests.support.stack import Stack

pytestmark = [pytest.mark.alone, pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")]

# It has what any of the faults needs.
PROFILE = Profile("all", Costs(device_ms=2, weights_bytes=8 << 20), usual_ms=4, proxied=True)
STRENGTH = 10
SLOW_MS = 25  # Every fault that adds a set time adds more than this to some requests.


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with served("lab", PROFILE, tmp_path_factory.mktemp("lab"), None) as running_service:
        yield running_service


def condition(service):
    """All that a fault may change."""
    caller, state = service.caller, service.state()
    scaling = state.policy.scaling.model_copy(update={"replicas": None})
    policy = state.policy.model_copy(update={"scaling": scaling, "versions": None})
    return {
        "policy": policy,
        "versions": state.loaded_versions,
        "replicas": [
            (
                os.sched_getaffinity(pid),
                psutil.Process(pid).nice(),
                Path(f"/proc/{pid}/cgroup").read_text(),
            )
            for pid in service.pids().values()
        ],
        "knobs": json.loads((service.home / "knobs.json").read_text()),
        "caller": (caller.oddity, caller.rush, caller.stranger_ratio),
        "delays": (service.proxy.delay_ms, service.store.delay_ms),
        "children": psutil.Process().children(),
    }


@contextmanager
def tried(service, name):
    usual = condition(service)
    with ExitStack() as fault:
        try:
            trial = fault.enter_context(inflicted(name, service, STRENGTH, 0))
        except Impossible as error:
            pytest.skip(str(error))
        assert condition(service) != usual
        yield trial
    wait_for(lambda: condition(service) == usual)


def gauge_rises(pid, metric):
    gauges = ReplicaGauges()
    return wait_for(lambda: gauges.read([pid], time.monotonic_ns())[0].get(metric), every_s=0.2)


GAUGES = {
    "cpu.contention": Metric.REPLICA_RUN_QUEUE,
    "cpu.limit": Metric.CONTAINER_THROTTLED,
    "memory.pressure": Metric.REPLICA_MAJOR_FAULTS,
    "lock.contention": Metric.REPLICA_LOCK_WAIT,
    "process.pause": Metric.REPLICA_STOPPED,
}


@pytest.mark.parametrize(("name", "metric"), GAUGES.items())
def test_a_fault_of_a_process_shows_in_its_gauges(service, name, metric):
    disks = sorted(psutil.disk_partitions(all=True), key=lambda each: -len(each.mountpoint))
    home = next(each for each in disks if service.home.is_relative_to(each.mountpoint))
    if name == "memory.pressure" and home.fstype == "tmpfs":
        pytest.skip("the temporary folder is in memory, so its pages cannot be evicted")
    pid = service.pids()[min(service.pids())]
    with tried(service, name):
        assert gauge_rises(pid, metric) > 0
    assert psutil.Process(pid).status() != psutil.STATUS_STOPPED
    assert not list(culprits.CGROUPS.glob(f"tailwatch-{os.getpid()}-*"))


DELAYS = (
    *("network.delay", "queue.batch_wait", "input.size", "model.path", "features.delay"),
    *("serialization", "scaling.cold_start", "deploy.version", "network.delay+process.pause"),
    *(name for name in FAULTS if name.startswith("unlisted")),
)


@pytest.mark.parametrize("name", DELAYS)
def test_a_fault_slows_the_answers(service, name):
    def slow_answers():
        samples = service.caller.load(trial.start_s, time.time()).samples
        return sum(each.status == 200 and each.latency_ms > SLOW_MS for each in samples)

    with tried(service, name) as trial:
        wait_for(lambda: slow_answers() >= 4)


def count(service, metric, *labels):
    lines = httpx.get(f"{service.url}/metrics").text.splitlines()
    lines = [line for line in lines if line.startswith(f"tailwatch_serve_{metric}")]
    return sum(float(line.split()[-1]) for line in lines if all(each in line for each in labels))


def test_strangers_miss_the_cache(service, monkeypatch):
    monkeypatch.setattr(service.caller, "stranger_ratio", 0)
    with tried(service, "features.cache_miss"):
        before = count(service, "feature_lookups_total", "miss")
        wait_for(lambda: count(service, "feature_lookups_total", "miss") > before + 5)


QUEUES = {
    "queue.overload": lambda replicas: len(replicas) == 2,
    "replica.hot": lambda replicas: [each.isolated for each in replicas] == [False, True],
    "scaling.down": lambda replicas: len(replicas) == 1,
}


@pytest.mark.parametrize("name", QUEUES)
def test_a_fault_of_capacity_builds_a_queue(service, name):
    with tried(replace(service, profile=replace(PROFILE, costs=Costs(device_ms=1))), name):
        wait_for(lambda: QUEUES[name](service.state().replicas))
        wait_for(lambda: service.state().waiting > 1, every_s=0.01)


@pytest.mark.parametrize("name", ["disk.io", "memory.bandwidth"])
def test_a_neighbour_is_at_work_and_leaves_no_file(service, name):
    before, files = set(psutil.Process().children()), set(service.home.iterdir())
    with tried(service, name):
        (culprit,) = set(psutil.Process().children()) - before
        if name == "disk.io":
            wait_for(lambda: culprit.io_counters().write_chars > 64 << 20)
        else:
            assert culprit.memory_info().rss > culprits.STREAM_BYTES
            assert not any(
                os.sched_getaffinity(pid) & {*culprit.cpu_affinity()}
                for pid in service.pids().values()
            )
    assert set(service.home.iterdir()) == files


KILLED = {"crowd": "pid, 2, True", "pause": "pid, 0.2, 0", "quota": "[pid], 1000, 10000"}


@pytest.mark.parametrize("culprit", KILLED)
def test_a_fault_is_undone_when_its_owner_is_killed(culprit):
    def held():
        process = psutil.Process(victim.pid)
        return (
            process.cpu_affinity(),
            process.status(),
            Path(f"/proc/{victim.pid}/cgroup").read_text(),
        )

    with running("sleep", "600") as victim:
        wait_for(lambda: psutil.Process(victim.pid).status() == psutil.STATUS_SLEEPING)
        usual = held()
        script = f"""
from tailwatch_cli.demo.faults import at_work, culprits
pid = {victim.pid}
with at_work(culprits.{culprit}, {KILLED[culprit]}):
    print(flush=True)
    input()
"""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with running(sys.executable, "-c", script, **pipes) as owner, owner:
            if not owner.stdout.readline():
                pytest.skip("that fault cannot be caused here")
            family = psutil.Process(owner.pid).children(recursive=True)
            owner.kill()
        wait_for(lambda: all(map(has_ended, family)))
        wait_for(lambda: held() == usual)
    assert not list(culprits.CGROUPS.rglob(f"tailwatch-{owner.pid}-*"))


def test_a_fault_that_cannot_be_caused_says_why(tmp_path):
    with (
        pytest.raises(Impossible, match="No such file"),
        at_work(culprits.hold, str(tmp_path / "x"), 1, 1),
    ):
        pass


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["lock.contention", "features.delay", "deploy.version"])
def test_a_scenario_names_its_fault_and_ends_well(tmp_path, fault):
    name = fault.replace(".", "-")
    command = [TAILWATCH, "demo", "--scenario", name, "--json", *Stack(tmp_path).flags]
    with running(*command, cwd=tmp_path, stdout=subprocess.PIPE) as demo:
        result = json.loads(demo.communicate()[0])
    assert (result["cause"], result["answered_ratio"]) == (fault, 1)
    assert result["p99_ms"]["during"] > 2 * result["p99_ms"]["before"]
