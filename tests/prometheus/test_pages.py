"""What an exporter's page becomes: typed series, and the gauges that explanations read."""

import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client import CollectorRegistry, Gauge, generate_latest

from tailwatch.conventions import Metric
from tailwatch_collector.prometheus.fetch import ScrapeError
from tests.prometheus.fleet import Scraped, dcgm, ns

PAGE = """\
# HELP jobs Jobs done.
# TYPE jobs counter
jobs{kind="a \\"b\\" } # c"} 7 1700000000000
# TYPE wait histogram
wait_bucket{le="1"} 2
wait_bucket{le="0.5"} 1
wait_bucket{le="+Inf"} 5
wait_sum 30
wait_count 5
# TYPE size summary
size{quantile="0.5"} 3
size{quantile="0.9"} NaN
size_sum 12
size_count 4
heat\t-1.5e1
unset NaN
process_start_time_seconds 1699999000
"""


def test_series_keep_their_types():
    rows = {row["name"]: row for row in Scraped().rows(PAGE)}
    expected = {
        "jobs": {"type": "sum", "monotonic": True, "value": 7, "start_ns": ns(-1000)},
        "wait": {"bounds": [0.5, 1], "bucket_counts": [1, 1, 3], "count": 5, "sum": 30},
        "size": {"quantiles": [0.5, 0.9], "quantile_values": [3, None], "count": 4, "sum": 12},
        "heat": {"type": "gauge", "value": -15, "instance": "10.0.0.1:8000", "host": "10.0.0.1"},
    }
    assert {
        name: {key: rows[name][key] for key in own} for name, own in expected.items()
    } == expected
    assert json.loads(rows["jobs"]["attributes"]) == {"kind": 'a "b" } # c'}
    assert "unset" not in rows


def test_keep_and_drop():
    page = (
        PAGE + "node_a 1\nnode_b 1\nnode_memory_MemTotal_bytes 8\nnode_memory_MemAvailable_bytes 2"
    )
    stored = Scraped(keep=["node_a"], drop=["wait", "s?ze"]).values(page)
    assert stored.keys() & {"node_a", "node_b", "wait", "wait_sum", "size", "jobs"} == {
        "node_a",
        "jobs",
    }
    assert stored[Metric.HOST_MEMORY] == 0.75


def cpu(**seconds):
    return "".join(
        f'node_cpu_seconds_total{{cpu="0",mode="{m}"}} {s}\n' for m, s in seconds.items()
    )


def disk(seconds, operations, device="sda"):
    kinds = (("read_time_seconds", seconds), ("write_time_seconds", 0))
    kinds += (("reads_completed", operations), ("writes_completed", 0))
    return "".join(f'node_disk_{kind}_total{{device="{device}"}} {n}\n' for kind, n in kinds)


CALM = cpu(idle=50, user=50, steal=0, iowait=0)
GAUGES = {  # Two pages, 10 s apart, and all that is derived from the second.
    "vLLM's engines": (
        "",
        'vllm:num_requests_waiting{engine="0"} 2\nvllm:num_requests_waiting{engine="1"} 3\n'
        'vllm:kv_cache_usage_perc{engine="0"} 0.9\nvllm:kv_cache_usage_perc{engine="1"} 0.5',
        {Metric.REPLICA_WAITING: 5, Metric.REPLICA_KV_CACHE: 0.9},
    ),
    "TGI": ("", "tgi_queue_size 4", {Metric.REPLICA_WAITING: 4}),
    "Triton": (
        "",
        'nv_gpu_utilization{gpu_uuid="G"} 0.4\nnv_gpu_memory_used_bytes{gpu_uuid="G"} 1\n'
        'nv_gpu_memory_total_bytes{gpu_uuid="G"} 4\nnv_inference_pending_request_count 6',
        {Metric.GPU: 0.4, Metric.GPU_MEMORY: 0.25, Metric.REPLICA_WAITING: 6},
    ),
    "DCGM's units": (
        "",
        dcgm("DEV_GPU_UTIL", 40) + dcgm("PROF_GR_ENGINE_ACTIVE", 0.3) + dcgm("DEV_SM_CLOCK", 1410),
        {Metric.GPU: 0.4, Metric.GPU_CLOCK: 1.41e9},
    ),
    "MIG has no utilization": (
        "",
        dcgm("DEV_FB_USED", 1, GPU_I_ID=3) + dcgm("DEV_FB_FREE", 3, GPU_I_ID=3),
        {Metric.GPU_MEMORY: 0.25},
    ),
    "MIG's own": ("", dcgm("PROF_GR_ENGINE_ACTIVE", 0.3, GPU_I_ID=3), {Metric.GPU: 0.3}),
    "used memory alone is no share": ("", dcgm("DEV_FB_USED", 1), {}),
    "idle is not throttled": ("", dcgm("DEV_CLOCKS_EVENT_REASONS", 1), {Metric.GPU_THROTTLED: 0}),
    "a power cap is": ("", dcgm("DEV_CLOCKS_EVENT_REASONS", 4), {Metric.GPU_THROTTLED: 1}),
    "host CPU": (
        CALM,
        cpu(idle=52, user=56, steal=1, iowait=1),
        {Metric.HOST_CPU: 0.7, Metric.HOST_STEAL: 0.1},
    ),
    "no rate from one scrape": ("", CALM, {}),
    "nor across a reboot": (CALM, cpu(idle=1, user=60, steal=0, iowait=0), {}),
    "disks": (
        disk(1, 100) + disk(0, 0, "loop0"),
        disk(3, 200) + disk(50, 1, "loop0"),
        {Metric.HOST_DISK_LATENCY: 0.02},
    ),
    "an idle disk has no latency": (disk(1, 100), disk(1, 100), {}),
    "an untyped counter": (
        "node_netstat_Tcp_RetransSegs 5",
        "node_netstat_Tcp_RetransSegs 25",
        {Metric.HOST_RETRANSMITS: 2},
    ),
}


@pytest.mark.parametrize(("first", "second", "expected"), GAUGES.values(), ids=GAUGES)
def test_gauges(first, second, expected):
    target = Scraped()
    target.export(first, 0)
    found = {
        name: value for name, value in target.values(second, 10).items() if name in set(Metric)
    }
    assert found == pytest.approx(expected)


IMPOSSIBLE = [4294967295, 0x7FFFFFF0, 0x7FFFFFFFFFFFFFF2, 2**47 + 2, "NaN", "+Inf"]


@pytest.mark.parametrize("bad", IMPOSSIBLE)
@pytest.mark.parametrize("field", ["DEV_GPU_UTIL", "DEV_GPU_TEMP", "DEV_XID_ERRORS"])
def test_an_impossible_point_is_dropped_and_counted(field, bad):
    target = Scraped()
    scrapes = [target.values(dcgm(field, value), i) for i, value in enumerate((40, 41, bad, 39))]
    assert [scrape.get(f"DCGM_FI_{field}") for scrape in scrapes] == [40, 41, None, 39]
    assert not scrapes[2].keys() & set(Metric)
    assert [scrape["scrape_impossible_points_total"] for scrape in scrapes] == [0, 0, 1, 1]


def test_a_histogram_that_contradicts_itself_is_dropped_and_counted():
    stored = Scraped().values(PAGE.replace('le="+Inf"} 5', 'le="+Inf"} 1'))
    assert "wait" not in stored and stored["scrape_impossible_points_total"] == 1


# What looks like a URL loses its query and its credentials.
LABELS = st.text(st.characters(codec="utf-8", exclude_characters="?@"), min_size=1)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.dictionaries(LABELS, st.floats(allow_nan=False, allow_infinity=False)))
def test_what_the_client_library_writes_is_read_back(values):
    registry = CollectorRegistry()
    gauge = Gauge("x", "", ["label"], registry=registry)
    for label, value in values.items():
        gauge.labels(label).set(value)
    rows = [row for row in Scraped().rows(generate_latest(registry)) if row["name"] == "x"]
    assert {json.loads(row["attributes"])["label"]: row["value"] for row in rows} == values


WHOLE = (PAGE + CALM + dcgm("DEV_CLOCKS_EVENT_REASONS", 4)).encode()
DAMAGE = st.binary(max_size=4) | st.sampled_from(
    [b"\n", b'"', b"{", b"}", b"\\", b",", b"=", b" ", b"-", b"e999", b"NaN", b"\n# TYPE ", b"\n{"]
)


@settings(derandomize=True, max_examples=600, deadline=None)
@given(st.lists(st.tuples(st.integers(0, len(WHOLE)), st.integers(0, 9), DAMAGE), max_size=3))
def test_a_damaged_page_is_stored_or_refused(damage):
    target, page = Scraped(), WHOLE
    target.export(page, 0)
    for at, cut, inserted in damage:
        page = page[:at] + inserted + page[at + cut :]
    try:
        values = target.values(page, 5)
    except ScrapeError:
        values = target.values(WHOLE, 10)
    assert values["up"] == 1
    assert all(math.isfinite(value) for value in values.values() if value is not None)
