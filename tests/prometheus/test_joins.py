"""Readings reach the replicas that they bear on, and no others."""

import pytest

from tailwatch import api
from tailwatch.conventions import NS_PER_S, Metric
from tailwatch_analyzer.diagnosis.placement import Replica
from tailwatch_analyzer.hardware import gauges_under
from tailwatch_analyzer.moments import at_ns
from tailwatch_dashboard.figures.resources import READINGS, resource_panels, unavailable
from tailwatch_store.queries import Window
from tests.prometheus.fleet import Scraped, Store, dcgm, ns
from tests.support import otlp


def replica(**columns):
    return Replica(
        **dict.fromkeys(Replica._fields, "") | {"service": "llm", "instance": "a"} | columns
    )


def gauges(tmp_path, exports, *replicas):
    store = Store(tmp_path)
    store.add(*exports)
    return gauges_under(store.telemetry, replicas, Window(ns(0), ns(99)), NS_PER_S)


def node(name, address, used, **settings):
    page = f'node_uname_info{{nodename="{name}"}} 1\nnode_memory_MemTotal_bytes 100\n'
    page += f"node_memory_MemAvailable_bytes {100 - used}"
    return Scraped("node", address, **settings).export(page, 1)


def sent(metric, value, second=1, labels=None, **origin):
    point = {
        "time_unix_nano": ns(second),
        "as_double": value,
        "attributes": otlp.pairs(labels or {}),
    }
    return otlp.metrics({"name": metric, "gauge": {"data_points": [point]}}, **origin)


def gpus(*owners, **labels):
    """GPU i of gpu-1 is i + 1 percent busy."""
    page = "".join(
        dcgm("DEV_GPU_UTIL", i + 1, gpu=i, pod=pod, **labels) for i, pod in enumerate(owners)
    )
    return Scraped("dcgm", "10.0.0.1:9400", {"pod": "dcgm-x"}).export(page, 1)


EAST, WEST = node("gpu-1.east", "10.0.0.1:9100", 1), node("gpu-1.west", "10.0.0.2:9100", 2)
AGENT = sent(Metric.GPU, 0.09, 2, {"hw.id": "GPU-gpu-1-0"}, service="agent", host="gpu-1")
JOINS = {  # What is stored, the replica, and the percentages that reach it.
    "a short name": ([EAST], replica(host="GPU-1"), [1]),
    "a full name": ([node("gpu-1", "10.0.0.1:9100", 1)], replica(host="gpu-1.east"), [1]),
    "an address": ([EAST, WEST], replica(host="10.0.0.2"), [2]),
    "not another domain": ([WEST], replica(host="gpu-1.east"), []),
    "not an ambiguous name": ([EAST, WEST], replica(host="gpu-1"), []),
    "an address, by way of node_exporter": ([EAST, AGENT], replica(host="10.0.0.1"), [1, 9]),
    "not by a proxy's address": (
        [node("a", "proxy:1", 1), node("b", "proxy:2", 2)],
        replica(host="a"),
        [1],
    ),
    "not another environment's": (
        [node("a", "a:1", 1, environment="staging")],
        replica(host="a", environment="prod"),
        [],
    ),
    "no host, no readings": ([EAST, sent(Metric.HOST_CPU, 0.5, host="")], replica(), []),
    "all of a plain host's GPUs": ([gpus("", "")], replica(host="gpu-1"), [1, 2]),
    "a GPU by index": ([gpus("", "")], replica(host="gpu-1", gpu="1"), [2]),
    "an index says nothing elsewhere": ([gpus("", "")], replica(host="gpu-2", gpu="1"), []),
    "a GPU by UUID": ([gpus("", "")], replica(gpu="GPU-gpu-1-0"), [1]),
    "a GPU by pod": ([gpus("x", "llm-0")], replica(host="10.9.9.9", pod="llm-0"), [2]),
    "a pod's name as its host's": ([gpus("x", "llm-0")], replica(host="llm-0"), [2]),
    "a pod counts its GPUs from 0": (
        [gpus("x", "p")],
        replica(host="gpu-1", pod="p", gpu="0"),
        [2],
    ),
    "not another pod's": ([gpus("x", "")], replica(host="gpu-1", pod="llm-0"), []),
    "nor that GPU as the agent reads it": ([gpus("x"), AGENT], replica(host="gpu-1", pod="p"), []),
    "but its own": ([gpus("p"), AGENT], replica(host="gpu-1", pod="p"), [1, 9]),
    "not a namesake's": ([gpus("p", namespace="staging")], replica(pod="p", namespace="ml"), []),
    "its MIG slice only": (
        [
            Scraped("dcgm").export(
                dcgm("PROF_GR_ENGINE_ACTIVE", 0.01, GPU_I_ID=1, pod="p")
                + dcgm("PROF_GR_ENGINE_ACTIVE", 0.02, GPU_I_ID=2, pod="x")
                + dcgm("PROF_GR_ENGINE_ACTIVE", 0.03, GPU_I_ID=3),
                1,
            )
        ],
        replica(host="gpu-1", pod="p"),
        [1],
    ),
    "a driver's blank, sent by OTLP": (
        [
            sent(Metric.GPU, value, i + 1, host="h")
            for i, value in enumerate((0.4, 4294967295, 0.39))
        ],
        replica(host="h"),
        [40, 39],
    ),
    "scraped and traced under two names": (
        [Scraped(address="h:8000").export("tgi_queue_size 1", 1)],
        replica(host="h"),
        [100],
    ),
    "its container, as the agent reads it": (
        [
            sent(Metric.CONTAINER_THROTTLED, share, service="agent", resource={"k8s.pod.name": pod})
            for pod, share in (("p", 0.01), ("x", 0.02))
        ],
        replica(pod="p"),
        [1],
    ),
}


@pytest.mark.parametrize(("exports", "running", "percents"), JOINS.values(), ids=JOINS)
def test_joins(tmp_path, exports, running, percents):
    found = gauges(tmp_path, exports, running)
    assert sorted(found["value"] * 100) == pytest.approx(sorted(percents))


def test_cpu_time_from_the_hostmetrics_receiver_gives_host_cpu(tmp_path):
    def totals(second, **states):
        points = [
            {"time_unix_nano": ns(second), "as_double": seconds}
            | {"attributes": otlp.pairs({"cpu": cpu, "state": state})}
            for cpu in ("cpu0", "cpu1")
            for state, seconds in states.items()
        ]
        data = {"data_points": points, "aggregation_temporality": 2, "is_monotonic": True}
        return otlp.metrics({"name": "system.cpu.time", "sum": data}, host="h")

    exports = [
        totals(-5, idle=90, user=10),
        totals(5, idle=92, user=18),
        totals(15, idle=1, user=1),
    ]
    found = gauges(tmp_path, exports, replica(host="h"))
    assert found[["name", "value"]].to_numpy().tolist() == [[Metric.HOST_CPU, pytest.approx(0.8)]]


def test_a_gpu_without_utilization_is_drawn_without_it(tmp_path):
    page = dcgm("DEV_FB_USED", 1, GPU_I_ID=3) + dcgm("DEV_FB_FREE", 3, GPU_I_ID=3)
    found = gauges(tmp_path, [Scraped("dcgm").export(page, 1)], replica(host="gpu-1"))
    assert found["device"].tolist() == ["GPU 0/mig3"]
    series = [
        api.MetricSeries(
            name=row.name, source=row.device, times=[at_ns(row.time_ns)], values=[row.value]
        )
        for row in found.itertuples()
    ]
    assert [panel.title for panel in resource_panels(series, None)] == ["GPU memory"]
    assert "GPU use" in unavailable(series)


def test_every_gauge_has_a_panel():
    assert READINGS.keys() == set(Metric)
