"""Whether the hardware accounts for a slowdown. A gauge that is absent proves nothing."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from tailwatch.api import Evidence
from tailwatch.conventions import NS_PER_S, Metric, Stage
from tailwatch_analyzer.diagnosis.scene import Contrast, Scene

# A gauge that is read once a minute shows a spike only afterwards.
SPARSE_REACH_NS = 90 * NS_PER_S
DENSE_READINGS = 3

COMPUTING = frozenset(Stage) - {Stage.NETWORK, Stage.FEATURES}


@dataclass(frozen=True)
class Check:
    """It holds when the gauge reaches `least` and is at least `rise` above its normal level."""

    metric: Metric
    kind: str
    what: str
    least: float
    rise: float
    stages: Collection[Stage] = frozenset(Stage)


# The most direct evidence first. A busy host or GPU may be a coincidence, so it must be nearly
# full, and the time must have gone where it could have caused it.
CHECKS = (
    Check(Metric.REPLICA_RUN_QUEUE, "cpu.contention", "time spent waiting for a core", 0.25, 0.2),
    Check(Metric.CONTAINER_THROTTLED, "cpu.limit", "CPU throttling", 0.25, 0.2, COMPUTING),
    Check(Metric.CONTAINER_CPU, "cpu.limit", "CPU use against its limit", 0.6, 0.4),
    Check(Metric.GPU, "gpu.contention", "GPU use", 0.9, 0.25, {Stage.MODEL, Stage.QUEUE}),
    Check(
        Metric.HOST_STEAL,
        "cpu.contention",
        "CPU time taken by the hypervisor",
        0.2,
        0.15,
        COMPUTING,
    ),
    Check(Metric.HOST_CPU, "cpu.saturation", "CPU use", 0.9, 0.25, COMPUTING),
)


@dataclass(frozen=True)
class Finding:
    check: Check
    evidence: Evidence


def is_from_histograms(scene: Scene, service: str) -> bool:
    traces = scene.requests.where(service=service).during["trace_id"]
    return len(traces) > 0 and bool((traces == "").all())


def gauges_of(scene: Scene, service: str, instance: str | None, hosts: Collection[str]) -> Contrast:
    """Those of one replica, or of all. Normal ones include those of its predecessors."""
    during = scene.gauges.during
    serves = during["replicas"].map(
        lambda replicas: any(
            each == service and instance in (None, name) for each, name in replicas
        )
    )
    # A replica that has moved keeps its name, but its old host does not bear on it.
    is_host = during["name"].str.startswith("system.")
    during = during[serves.astype(bool) & (~is_host | during["place"].isin(hosts))]
    normal = scene.gauges.normal
    of_service = normal["replicas"].map(lambda replicas: service in dict(replicas))
    return Contrast(normal[of_service.astype(bool)], during)


def find_strain(
    scene: Scene, service: str, instance: str | None, hosts: Collection[str], stage: Stage
) -> Finding | None:
    gauges = gauges_of(scene, service, instance, hosts)
    # Histograms may not tell the stage, and then it is no reason to rule anything out.
    any_stage = stage is Stage.OTHER and is_from_histograms(scene, service)
    for check in CHECKS:
        if any_stage or stage in check.stages:
            found = _findings(check, gauges.where(name=check.metric), scene.end_ns)
            if worst := max(found, key=lambda finding: finding.evidence.during, default=None):
                return worst
    return None


def _findings(check: Check, gauges: Contrast, end_ns: int) -> Iterator[Finding]:
    if gauges.normal.empty:
        return
    for (place, device), after in gauges.during.groupby(["place", "device"]):
        during = after[after["time_ns"] <= end_ns]["value"]
        if len(during) >= DENSE_READINGS:
            level = during.median()
        else:
            level = after["value"].head(len(during) + 1).max()
        own_past = gauges.where(place=place, device=device).normal
        # A new pod has no past of its own, but its predecessors had one.
        normal = (gauges.normal if own_past.empty else own_past)["value"].median()
        if level >= check.least and level - normal >= check.rise:
            where = " ".join(filter(None, [place, device]))
            evidence = Evidence(
                what=f"{check.what[0].upper()}{check.what[1:]} on {where}",
                normal=100 * normal,
                during=100 * level,
                unit="%",
                samples=max(len(during), 1),
            )
            yield Finding(check, evidence)
