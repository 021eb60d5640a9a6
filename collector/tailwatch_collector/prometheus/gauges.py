"""Turns two scrapes of a target into the gauges that explanations read."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from tailwatch.conventions import Metric
from tailwatch.scraping import Key
from tailwatch_collector.prometheus.exposition import Page
from tailwatch_collector.prometheus.profiles import GAUGES, Gauge, Term, is_checked, is_possible

Device = tuple[tuple[str, str], ...]  # A GPU's attributes. Empty for a host or a replica.


def drop_impossible(page: Page) -> int:
    """Blank the values that no device can read, and count them."""
    dropped = 0
    for name in filter(is_checked, page.layout.by_name):
        for series in page.layout.by_name[name]:
            if series.value is not None and not is_possible(name, page.values[series.value]):
                page.values[series.value] = math.nan
                dropped += 1
    return dropped


def derive(
    page: Page, before: Page | None, elapsed_s: float
) -> Iterator[tuple[Gauge, Device, float]]:
    given: set[tuple[Metric, Device]] = set()
    names = page.layout.by_name
    # The CPU time of an exporter's own process says nothing of any replica.
    is_exporter = any(name.startswith(("node_", "DCGM_")) for name in names)
    for gauge in GAUGES:
        if gauge.top.names[0] not in names or (is_exporter and gauge.metric is Metric.REPLICA_CPU):
            continue
        tops = _totals(gauge, gauge.top, page, before, elapsed_s)
        bottoms = _totals(gauge, gauge.bottom, page, before, elapsed_s) if gauge.bottom else None
        for device, top in tops.items():
            bottom = 1 if bottoms is None else bottoms.get(device)
            if bottom and (gauge.metric, device) not in given and math.isfinite(top / bottom):
                given.add((gauge.metric, device))
                yield gauge, device, gauge.convert(top / bottom)


def _totals(
    gauge: Gauge, term: Term, page: Page, before: Page | None, elapsed_s: float
) -> dict[Device, float]:
    of_gpu = gauge.metric.startswith("hw.gpu.")
    matches = re.compile(term.matching).fullmatch
    parts: dict[Device, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for name in term.names:
        earlier = {s.key: value for s, value in before.read(name)} if term.rate and before else {}
        for series, value in page.read(name):
            if not matches(series.labels.get(term.label, "")):
                continue
            if term.rate:
                if series.key not in earlier:
                    continue
                if value < earlier[series.key]:
                    return {}  # A reset. How long the counter has run since is not known.
                value = (value - earlier[series.key]) / elapsed_s
            parts[_gpu(series.labels) if of_gpu else ()][name].append(value)
    combine = max if of_gpu else gauge.combine  # A shared GPU is listed once for each container.
    return {
        device: sum(map(combine, by_name.values()))
        for device, by_name in parts.items()
        if len(by_name) == len(term.names)
    }


def _gpu(labels: Mapping[str, str]) -> Device:
    uuid, index = labels.get("UUID") or labels.get("gpu_uuid", ""), labels.get("gpu", "")
    name = uuid or index
    if "GPU_I_ID" in labels:
        name += f"/mig{labels['GPU_I_ID']}"
    attributes = {
        Key.GPU: name,
        Key.GPU_UUID: uuid,
        Key.GPU_INDEX: index,
        Key.OWNER: labels.get("pod") or labels.get("pod_name"),
        Key.OWNER_NAMESPACE: labels.get("namespace") or labels.get("pod_namespace"),
    }
    return tuple((key, value) for key, value in attributes.items() if value)
