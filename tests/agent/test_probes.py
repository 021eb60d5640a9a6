"""The host's probes, on made-up /proc and /sys trees: what cannot be read is absent."""

import random
import sys

import pytest

from tailwatch.conventions import NS_PER_S, Metric
from tailwatch_collector.agent.cgroups import Cgroups
from tailwatch_collector.agent.host import RunQueue
from tailwatch_collector.agent.kernel import kernel_probes
from tailwatch_collector.agent.reading import Missing, Reading
from tailwatch_collector.agent.sampler import host_probes

UID, CONTAINER = "0f1e2d3c-4b5a-6978-8796-a5b4c3d2e1f0", "ab" * 32
POD = f"kubepods.slice/kubepods-burstable-pod{UID.replace('-', '_')}.slice"


def run(root, probes, *trees):
    """What the probes give, for trees of files that are two seconds apart."""
    found, made = [], None
    for step, tree in enumerate(trees):
        for name, text in tree.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(str(text))
        made = made or probes(root)
        found += [each for probe in made for each in probe.read(2 * step * NS_PER_S)]
    return found


def readings(found):
    return [each for each in found if isinstance(each, Reading)]


def kernel(n):
    pressure = "some avg10=0.00 avg60=0.00 avg300=0.00 total={}\nfull avg10=0.00 total=0\n"
    bandwidth = "sys/fs/resctrl/{}mon_data/mon_L3_0{}/mbm_total_bytes"
    return {
        "proc/pressure/cpu": pressure.format(n * 500_000),
        "proc/pressure/memory": pressure.format(0),
        "proc/pressure/io": pressure.format(n * 100_000),
        **{f"sys/block/{name}/dev": "" for name in ("sda", "sdb", "loop0")},
        "proc/diskstats": "".join(
            f" 8 0 {name} {10 * k} 0 0 {20 * k} {30 * k} 0 0 {180 * k} 0 0 0\n"
            for name, k in {"sda": n, "sda1": n, "sdb": 7, "loop0": n}.items()
        ),
        "proc/vmstat": f"pgfault {n}\nworkingset_refault_anon {n}\nworkingset_refault_file {9 * n}",
        "proc/net/snmp": f"Ip: A\nIp: 1\nTcp: MaxConn RetransSegs InErrs\nTcp: -1 {6 * n} 0\n",
        **{bandwidth.format(*at): 1000 * n for at in (("", 0), ("", 1), ("gold/", 0))},
        "sys/fs/resctrl/mon_groups/m/mon_data/mon_L3_00/mbm_total_bytes": 999 * n,
    }


def v2(n):
    def group(path, limit):
        stat = f"usage_usec {n * 900_000}\nnr_periods {20 * n}\nnr_throttled {5 * n}\n"
        return {f"sys/fs/cgroup/{path}/cpu.max": limit, f"sys/fs/cgroup/{path}/cpu.stat": stat}

    return {
        "sys/fs/cgroup/cgroup.controllers": "cpu",
        f"var/log/pods/shop_fraud-7d9_{UID}/app/0.log": "",
        **group(POD, "50000 100000\n"),
        **group(f"{POD}/cri-containerd-{CONTAINER}.scope", "50000 100000\n"),
        **group("system.slice/free.service", "max 100000\n"),
    }


def v1(path):
    return lambda n: {
        "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "-1\n",
        "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n",
        f"sys/fs/cgroup/cpu/{path}/cpu.cfs_quota_us": "50000\n",
        f"sys/fs/cgroup/cpu/{path}/cpu.cfs_period_us": "100000\n",
        f"sys/fs/cgroup/cpu/{path}/cpu.stat": f"nr_periods {20 * n}\nnr_throttled {5 * n}\n",
        f"sys/fs/cgroup/cpuacct/{path}/cpuacct.usage": n * 900_000_000,
    }


def test_kernel_gauges(tmp_path):
    found = run(tmp_path, kernel_probes, kernel(1), kernel(2))
    assert {(each.metric, *each.attributes.values()): each.value for each in found} == {
        (Metric.HOST_CPU_PRESSURE,): 0.25,
        (Metric.HOST_MEMORY_PRESSURE,): 0,
        (Metric.HOST_IO_PRESSURE,): 0.05,
        (Metric.HOST_DISK_LATENCY, "sda"): 0.005,  # The idle disk has no latency.
        (Metric.HOST_RETRANSMITS,): 3,
        (Metric.HOST_REFAULTS,): 5,
        (Metric.HOST_MEMORY_BANDWIDTH,): 1500,
    }


def test_a_counter_that_was_reset_gives_no_reading(tmp_path):
    found = run(tmp_path, kernel_probes, kernel(5), kernel(1))
    assert [each.metric for each in found] == [Metric.HOST_MEMORY_PRESSURE]


OWNERS = {
    "a pod": (v2, {"k8s.pod.name": "fraud-7d9", "k8s.namespace.name": "shop"}, "fraud-7d9"),
    "a nameless pod": (v1(f"kubepods/pod{UID}/{CONTAINER}"), {"k8s.pod.uid": UID}, CONTAINER[:12]),
    "a container": (v1(f"docker/{CONTAINER}"), {"container.id": CONTAINER}, CONTAINER[:12]),
    "a unit": (v1("system.slice/vllm.service"), {"systemd.unit": "vllm.service"}, "vllm.service"),
}


@pytest.mark.parametrize(("tree", "named", "instance"), OWNERS.values(), ids=OWNERS)
def test_throttling_names_its_owner(tmp_path, tree, named, instance):
    found = run(tmp_path, lambda root: [Cgroups(root)], tree(1), tree(2))
    assert [(each.metric, each.value) for each in found] == [
        (Metric.CONTAINER_THROTTLED, 0.25),
        (Metric.CONTAINER_CPU, 0.9),
    ]
    assert dict(found[0].owner).items() >= {**named, "service.instance.id": instance}.items()


SOURCES = {
    "schedstat": lambda ns: {"schedstat": f"version 15\ncpu0 0 0 0 0 0 0 9 {ns} 3\ndomain0 3 1\n"},
    "tasks": lambda ns: {"7/task/7/schedstat": "9 5 3\n", "7/task/8/schedstat": f"9 {ns} 3\n"},
    "pressure": lambda ns: {"pressure/cpu": f"some avg10=0 total={ns // 1000}\nfull total=0\n"},
}


@pytest.mark.parametrize("source", SOURCES)
def test_run_queue_delay_from_each_source(tmp_path, source):
    trees = (
        {f"proc/{name}": text for name, text in SOURCES[source](ns).items()}
        for ns in (10**9, 15 * 10**8)
    )
    found = run(tmp_path, lambda root: [RunQueue(root)], *trees)
    assert [(each.value, each.attributes) for each in found] == [(0.25, {"source": source})]


def file_probes(root):
    return [RunQueue(root), Cgroups(root), *kernel_probes(root)]


def test_a_host_without_the_files_says_why_and_gives_no_zero(tmp_path):
    found = run(tmp_path, file_probes, {}, {})
    assert all(isinstance(each, Missing) and each.reason for each in found)
    assert len({metric for each in found for metric in each.metrics}) == 10


@pytest.mark.parametrize("seed", range(40))
def test_damaged_files_give_no_crash_and_no_negative_value(tmp_path, seed):
    rng = random.Random(seed)

    def damaged(text):
        at = rng.randrange(len(text) + 1)
        return rng.choice([text, text[:at], f"{text[:at]}Unavailable\n{text[at:]}", f"\n{text}"])

    cgroups = rng.choice([v2, v1("a.service")])
    trees = ({k: damaged(str(v)) for k, v in (kernel(n) | cgroups(n)).items()} for n in (1, 2, 3))
    assert all(0 <= each.value < 1e9 for each in readings(run(tmp_path, file_probes, *trees)))


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's own files")
def test_every_gauge_of_this_machine_is_read_or_explained():
    probes, seen = host_probes(), set()
    wanted = {metric for metric in Metric if metric.startswith("system.")}
    wanted.remove(Metric.HOST_DISK_LATENCY)  # An idle disk has none.
    for step in range(2000):
        for each in (each for probe in probes for each in probe.read(step * NS_PER_S)):
            seen.update(each.metrics if isinstance(each, Missing) else [each.metric])
        if wanted <= seen:
            break
    assert wanted <= seen
