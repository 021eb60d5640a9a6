import os
import subprocess
import sys
import time

import psutil
import pytest

from tailwatch.conventions import Metric
from tailwatch_cli import traffic
from tailwatch_cli.demo.faults import steal_cpu
from tailwatch_cli.demo.model import train
from tailwatch_server.telemetry.gauges import ReplicaGauges
from tests.server.support import serving
from tests.support.processes import has_ended, running, wait_for

pytestmark = [
    pytest.mark.alone,
    pytest.mark.skipif(sys.platform != "linux", reason="needs CPU affinity and /proc"),
]


def test_the_victim_waits_for_a_core_and_nothing_is_left_behind():
    with running(sys.executable, "-c", "while True: pass") as victim:
        cores, children = os.sched_getaffinity(victim.pid), psutil.Process().children()
        gauges = ReplicaGauges()
        with steal_cpu(victim.pid):
            gauges.read([victim.pid], time.monotonic_ns())
            time.sleep(1)
            reading = gauges.read([victim.pid], time.monotonic_ns())[0]
        assert reading[Metric.REPLICA_RUN_QUEUE] > 3 * reading[Metric.REPLICA_CPU]
        assert os.sched_getaffinity(victim.pid) == cores
        assert psutil.Process().children() == children


def test_the_fault_ends_when_its_owner_is_killed():
    script = """
import os, time
from tailwatch_cli.demo.faults import steal_cpu
with steal_cpu(os.getpid()):
    print(flush=True)
    time.sleep(60)
"""
    with running(sys.executable, "-c", script, stdout=subprocess.PIPE) as owner, owner.stdout:
        owner.stdout.readline()
        rivals = psutil.Process(owner.pid).children()
        owner.kill()
    assert rivals
    wait_for(lambda: all(map(has_ended, rivals)))


@pytest.mark.slow
def test_the_fault_raises_p99_and_a_change_of_routing_cures_it(tmp_path):
    model = train(tmp_path)
    with serving(model.path, "--replicas", 2) as server:

        def p99_ms(routing):
            server.set_policy(routing=routing)
            load = traffic.measure(server.url, model.bodies, traffic.poisson(200, 10))
            assert load.answered_ratio == 1
            return load.percentile_ms(99)

        before = p99_ms("round_robin")
        with steal_cpu(server.state().replicas[1].pid):
            during, after = p99_ms("round_robin"), p99_ms("least_outstanding")
    assert during > 5 * before and during > 5 * after
