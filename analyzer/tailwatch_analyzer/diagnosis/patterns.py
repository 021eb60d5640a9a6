"""A spike's fingerprint: its kind, where its excess time went, and what the host did.

It never says how large the spike was: a mild and a severe case of one fault belong together. Its
coordinates lie between 0 and 1, so one radius serves all data.
"""

import re
from typing import NamedTuple

from tailwatch.api import Explanation
from tailwatch.conventions import Stage
from tailwatch_analyzer.diagnosis.kinds import Kind

# By the names of their metrics. The first that matches counts.
RESOURCES = {
    "gpu": re.compile("gpu|dcgm|kv_cache", re.IGNORECASE),
    "disk": re.compile(r"disk|[._]io\b|_io_"),
    "memory": re.compile("memory|paging"),
    "network": re.compile("retrans|netstat"),
    "cpu": re.compile("cpu"),
}
AXES = (
    *(f"stage.{stage}" for stage in Stage),
    *(f"host.{resource}" for resource in RESOURCES),
    "one_replica",
)


class Fingerprint(NamedTuple):
    kind: str
    title: str
    point: dict[str, float]  # By axis. Those at 0 are left out.


def fingerprint(explanation: Explanation) -> Fingerprint | None:
    """None if there is nothing to go by. A spike of unknown cause can recur like any other."""
    cause = explanation.causes[0] if explanation.causes else None
    excess = {each.stage: max(each.slow_ms - each.normal_ms, 0) for each in explanation.stages}
    if cause is None and not (explanation.normal.requests and any(excess.values())):
        return None
    stage = cause.stage if cause else max(excess, key=lambda each: excess[each])
    if stage is not Stage.QUEUE:
        excess.pop(Stage.QUEUE, None)  # A queue builds behind any fault that is large enough.
    if stage is Stage.NETWORK or not any(excess.values()):
        excess = {stage: 1}  # Time on a link is in none of the service's stages.

    # Squares mute the little that every stage loses by chance.
    total = sum(ms**2 for ms in excess.values())
    point = {f"stage.{each}": round(ms**2 / total, 2) for each, ms in excess.items()}
    moved = (
        resource
        for metric in explanation.metrics
        for resource, names in RESOURCES.items()
        if names.search(metric.name)
    )
    if resource := next(moved, None):
        point[f"host.{resource}"] = 1
    point["one_replica"] = float(bool(cause and cause.instance))
    point = {axis: value for axis, value in point.items() if value}
    if cause:
        return Fingerprint(cause.kind, cause.title, point)
    where = "" if stage is Stage.OTHER else f"the {stage} stage of "
    return Fingerprint(Kind.UNKNOWN, f"Unexplained spikes in {where}{explanation.service}", point)
