"""Throttling and CPU use of every container, pod and systemd unit that has a CPU limit."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tailwatch.conventions import NS_PER_S, Metric
from tailwatch_collector.agent.reading import Counters, Missing, Reading

LOOK_EVERY_NS = 20 * NS_PER_S  # Walking the tree costs far more than reading the groups found.
MAX_GROUPS = 256  # Kubernetes runs at most 110 pods on a node by default.
METRICS = (Metric.CONTAINER_THROTTLED, Metric.CONTAINER_CPU)

# The systemd driver writes a pod's uid with underscores, and cgroupfs with hyphens.
_POD = re.compile(r"pod([0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12})")
_CONTAINER = re.compile(r"[0-9a-f]{64}")

Owner = tuple[tuple[str, str], ...]


class Cgroups:
    def __init__(self, root: Path) -> None:
        self._root = root
        mount = root / "sys/fs/cgroup"
        self._is_v2 = (mount / "cgroup.controllers").exists()
        self._top = mount if self._is_v2 else mount / "cpu"
        self._owners: dict[Path, Owner] = {}
        self._looked_ns: int | None = None
        self._periods = Counters[Path]()
        self._usage = Counters[Path]()

    def read(self, now_ns: int) -> Iterator[Reading | Missing]:
        if self._looked_ns is None or now_ns - self._looked_ns >= LOOK_EVERY_NS:
            self._looked_ns = now_ns
            yield from self._look()
        periods, usage, limits = {}, {}, {}
        for group in self._owners:
            with suppress(OSError, ValueError, KeyError):  # It has ended since it was found.
                stat = dict(map(str.split, (group / "cpu.stat").read_text().splitlines()))
                limits[group] = self._limit_cores(group)
                periods[group] = (int(stat["nr_throttled"]), int(stat["nr_periods"]))
                usage[group] = (self._used_ns(group, stat), now_ns)
        for group, (throttled, elapsed) in self._periods.advance(periods).items():
            share = min(throttled / elapsed, 1) if elapsed else 0  # Idle groups count no periods.
            yield Reading(Metric.CONTAINER_THROTTLED, share, owner=self._owners[group])
        for group, (used_ns, elapsed_ns) in self._usage.advance(usage).items():
            if limits[group]:
                share = used_ns / elapsed_ns / limits[group]
                yield Reading(Metric.CONTAINER_CPU, share, owner=self._owners[group])

    def _look(self) -> Iterator[Missing]:
        limited = []
        for folder, _, _ in os.walk(self._top):
            with suppress(OSError, ValueError, ZeroDivisionError):
                if self._limit_cores(Path(folder)):
                    limited.append(Path(folder))
        # A pod's limit is the sum of its containers', and it is they that get throttled.
        parents = {group.parent for group in limited}
        limited = [group for group in limited if not (group in parents and _POD.search(group.name))]
        if not limited:
            yield Missing(METRICS, "no cgroup under /sys/fs/cgroup has a CPU limit yet")
        if len(limited) > MAX_GROUPS:
            yield Missing(METRICS, f"for all but the first {MAX_GROUPS} cgroups with a CPU limit")
        pods = self._pods()
        self._owners = {
            group: _owner(group.relative_to(self._top), pods)
            for group in sorted(limited)[:MAX_GROUPS]
        }

    def _limit_cores(self, group: Path) -> float:
        """0 where there is no limit."""
        if self._is_v2:
            quota, period = (group / "cpu.max").read_text().split()
        else:
            quota, period = (
                (group / f"cpu.cfs_{name}_us").read_text().strip() for name in ("quota", "period")
            )
        return 0 if quota in ("max", "-1") or not int(period) else int(quota) / int(period)

    def _used_ns(self, group: Path, stat: dict[str, str]) -> int:
        if self._is_v2:
            return int(stat["usage_usec"]) * 1000
        accounts = self._top.with_name("cpuacct") / group.relative_to(self._top)
        return int((accounts / "cpuacct.usage").read_text())

    def _pods(self) -> dict[str, dict[str, str]]:
        """A cgroup has only a pod's uid. The kubelet names its log folder namespace_pod_uid."""
        pods = {}
        with suppress(OSError):
            for folder in (self._root / "var/log/pods").iterdir():
                namespace, _, rest = folder.name.partition("_")
                name, _, uid = rest.partition("_")
                pods[uid] = {"k8s.namespace.name": namespace, "k8s.pod.name": name}
        return pods


def _owner(group: Path, pods: dict[str, dict[str, str]]) -> Owner:
    """Resource attributes, with the `service.instance.id` that the group's services would have."""
    if not group.parts:  # Inside a container the top group is that container: the sampler's own.
        return ()
    path = "/" + os.fsencode(group).decode(errors="replace")
    owner = {"process.linux.cgroup": path}
    instance = path
    if units := re.findall(r"[^/]+\.(?:service|scope|slice)(?=/|$)", path):
        instance = owner["systemd.unit"] = units[-1]
    if containers := _CONTAINER.findall(path):
        owner["container.id"] = containers[-1]
        instance = containers[-1][:12]  # Docker's default host name.
    if pod := _POD.search(path):
        uid = owner["k8s.pod.uid"] = pod[1].replace("_", "-")
        owner |= pods.get(uid, {})
        instance = owner.get("k8s.pod.name", instance)
    return (*owner.items(), ("service.instance.id", instance))
