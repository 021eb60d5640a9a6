"""The real pynvml, on a stand-in for the driver's library."""

import ctypes
import logging
import subprocess
from contextlib import closing
from pathlib import Path

import pynvml
import pytest
from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData

from tailwatch.config.agent import Agent
from tailwatch.conventions import Metric
from tailwatch_collector.agent import sampler
from tailwatch_collector.agent.gpu import GAUGES, LOOK_EVERY_NS, Gpus
from tailwatch_collector.agent.reading import Missing, Reading
from tests.support.processes import wait_for
from tests.support.programs import program

HEALTHY = {
    Metric.GPU: 0.4,
    Metric.GPU_MEMORY: 0.25,
    Metric.GPU_MEMORY_ACTIVITY: 0.3,
    Metric.GPU_CLOCK: 1.41e9,
    Metric.GPU_THROTTLED: 0,
    Metric.GPU_POWER: 250.5,
    Metric.GPU_TEMPERATURE: 71,
    Metric.GPU_PROCESSES: 0,
}
NOT_UNDER_MIG = (Metric.GPU, Metric.GPU_MEMORY_ACTIVITY, Metric.GPU_PROCESSES)


@pytest.fixture
def driver(tmp_path, monkeypatch, request):
    program("cc")
    library = tmp_path / "libnvidia-ml.so.1"
    reasons = f"-DREASONS=nvmlDeviceGetCurrentClocks{getattr(request, 'param', 'Event')}Reasons"
    source = Path(__file__).with_name("nvml.c")
    subprocess.run(["cc", "-shared", "-fPIC", reasons, "-o", library, source], check=True)
    monkeypatch.setattr(pynvml, "nvmlLib", ctypes.CDLL(library))
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})


@pytest.mark.parametrize("driver", ["Event", "Throttle"], indirect=True)
def test_each_reading_fails_alone(driver):
    found = list(Gpus().read(0))
    values, labels = {}, {}
    for each in (each for each in found if isinstance(each, Reading)):
        values.setdefault(each.attributes["hw.id"], {})[each.metric] = each.value
        labels[each.attributes["hw.id"], each.metric] = each.attributes
    assert values == {
        "GPU-0": HEALTHY | {Metric.GPU_THROTTLED: 1, Metric.GPU_PROCESSES: 2},
        "GPU-1": HEALTHY,  # Idle, and at the clock its operator has set: not throttled.
        "GPU-2": {name: value for name, value in HEALTHY.items() if name not in NOT_UNDER_MIG},
    }
    assert labels["GPU-0", Metric.GPU_THROTTLED]["reason"] == "power,heat"
    assert labels["GPU-0", Metric.GPU_PROCESSES]["stand_in_for"] == "queue_depth"
    assert {
        each.reason for each in found if isinstance(each, Missing) and Metric.GPU in each.metrics
    } == {
        "GPU 2: Not Supported",
        "GPU 3: the driver gave an impossible value",
        "GPU 4: GPU is lost",
        "GPU 5: Insufficient Permissions",
    }


def test_a_driver_that_loads_late_is_found(driver, monkeypatch):
    gpus = Gpus()
    monkeypatch.setenv("NVML_NOT_LOADED", "1")
    assert list(gpus.read(0)) == [
        Missing(tuple(GAUGES), "no working NVIDIA driver: Driver Not Loaded")
    ]
    monkeypatch.delenv("NVML_NOT_LOADED")
    assert any(isinstance(each, Reading) for each in gpus.read(LOOK_EVERY_NS))


def sampled_names(monkeypatch, exports_wanted):
    monkeypatch.setattr(sampler, "SAMPLE_EVERY_S", 0.02)
    exports = []
    with closing(sampler.Sampler(exports.append, Agent())):
        wait_for(lambda: len(exports) >= exports_wanted)
    resources = MetricsData.FromString(b"".join(exports)).resource_metrics
    return {metric.name for each in resources for metric in each.scope_metrics[0].metrics}


def test_the_sampler_says_once_what_is_unavailable(driver, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "tailwatch")
    assert sampled_names(monkeypatch, 10) >= {*GAUGES, Metric.HOST_CPU}
    assert [line for line in caplog.messages if "GPU 2: Not Supported" in line] == [
        "Unavailable: hw.gpu.utilization, hw.gpu.memory.activity (GPU 2: Not Supported)."
    ]


def test_a_driver_that_hangs_does_not_stop_the_host_samples(driver, monkeypatch):
    monkeypatch.setenv("NVML_HANGS", "1")
    names = sampled_names(monkeypatch, 3)
    assert Metric.HOST_MEMORY in names
    assert not names & GAUGES.keys()
