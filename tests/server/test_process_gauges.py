"""A replica's gauges, on a made-up /proc: what cannot be read is absent."""

import sys

import pytest

from tailwatch.conventions import NS_PER_S, Metric
from tailwatch_server.telemetry.processes import WAITS, Process

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's clocks")


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def stat(state="S", major_faults=0):
    return f"7 (a) D (b) {state} {'0 ' * 8}{major_faults} {'0 ' * 11}3 0\n"


PLACES = {
    ("S", "futex_wait_queue"): Metric.REPLICA_LOCK_WAIT,
    ("S", "locks_lock_inode_wait"): Metric.REPLICA_LOCK_WAIT,
    ("D", "rwsem_down_read_slowpath"): Metric.REPLICA_LOCK_WAIT,
    ("D", "folio_wait_bit_common"): Metric.REPLICA_DISK_WAIT,
    ("T", "do_signal_stop"): Metric.REPLICA_STOPPED,
    ("D", "__refrigerator"): Metric.REPLICA_STOPPED,
    ("S", "unix_stream_read_generic"): None,
    ("S", "hrtimer_nanosleep"): None,
    ("R", "0"): None,
}


@pytest.mark.parametrize(("place", "wait"), PLACES.items(), ids=str)
def test_a_wait_is_the_share_of_looks_that_found_it(tmp_path, place, wait):
    process = Process(7, tmp_path)
    for state, function in (place, *[("R", "0")] * 3):
        write(tmp_path, {"proc/7/task/7/stat": stat(state), "proc/7/task/7/wchan": function})
        assert process.look()
    assert process.read(0) == {each: 0.25 if each is wait else 0 for each in WAITS}


CGROUPS = {
    "version 1": ("4:memory:/m\n1:cpu,cpuacct:/pod/app\n0::/\n", "cpu/pod/app"),
    "version 2, with the quota on a parent": ("0::/pod/app\n", "pod"),
    "in a container, under the host's path": ("1:cpu:/docker/abc\n", "cpu"),
}


@pytest.mark.parametrize(("membership", "folder"), CGROUPS.values(), ids=CGROUPS)
def test_rates_are_since_the_last_reading(tmp_path, membership, folder):
    process = Process(7, tmp_path)
    for n in (1, 2):
        files = {
            "proc/7/stat": stat(major_faults=10 * n),
            "proc/7/task/7/schedstat": f"{n * NS_PER_S} {n * NS_PER_S // 2} 1",
            "proc/7/cgroup": membership,
            f"sys/fs/cgroup/{folder}/cpu.stat": f"nr_periods {20 * n}\nnr_throttled {15 * n}\n",
        }
        write(tmp_path, files)
        found = process.read(2 * n * NS_PER_S)
    assert found.pop(Metric.REPLICA_AGE) > 0 and found.pop(Metric.REPLICA_MEMORY) >= 3 * 4096
    assert found == {
        Metric.REPLICA_MAJOR_FAULTS: 5,
        Metric.REPLICA_CPU: 0.5,
        Metric.REPLICA_RUN_QUEUE: 0.25,
        Metric.CONTAINER_THROTTLED: 0.75,
    }


def test_a_process_that_has_ended_has_no_gauges(tmp_path):
    process = Process(7, tmp_path)
    assert not process.look()
    assert process.read(0) == process.read(NS_PER_S) == {}
