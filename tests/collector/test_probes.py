"""The sampler's probes: what cannot be read is absent."""

import inspect
from pathlib import Path
from unittest.mock import create_autospec

import pynvml
import pytest

from tailwatch.conventions import Metric
from tailwatch_collector.agent import host
from tailwatch_collector.agent.gpu import Gpus

SOURCES = {
    "schedstat": lambda ns: {"schedstat": f"version 15\ncpu0 0 0 0 0 0 0 9 {ns} 3\ndomain0 3 1\n"},
    "tasks": lambda ns: {"7/task/7/schedstat": "9 5 3\n", "7/task/8/schedstat": f"9 {ns} 3\n"},
    "pressure": lambda ns: {"pressure/cpu": f"some avg10=0 total={ns // 1000}\nfull total=0\n"},
}


@pytest.mark.parametrize("source", SOURCES)
def test_run_queue_delay_from_each_source(tmp_path, monkeypatch, source):
    probe, readings = host.RunQueue(tmp_path), []
    for now_ns, waited_ns in ((0, 10**9), (2 * 10**9, 15 * 10**8)):
        monkeypatch.setattr(host.time, "monotonic_ns", lambda now_ns=now_ns: now_ns)
        for name, text in SOURCES[source](waited_ns).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        readings += probe.read()
    assert [(each.value, each.attributes) for each in readings] == [(0.25, {"source": source})]


def test_no_source_gives_no_reading(tmp_path):
    probe = host.RunQueue(tmp_path)
    assert [*probe.read(), *probe.read()] == []


@pytest.mark.skipif(not Path("/proc/self/schedstat").exists(), reason="the kernel keeps no count")
def test_run_queue_delay_on_this_machine():
    probe = host.RunQueue()
    [reading] = [*probe.read(), *probe.read()]
    assert reading.metric == Metric.HOST_RUN_QUEUE
    assert reading.value >= 0


@pytest.fixture
def nvml():
    """A stand-in that has only pynvml's real functions, with their real signatures."""
    names = ["Init"] + [
        f"DeviceGet{what}"
        for what in ("Count", "HandleByIndex", "UUID", "UtilizationRates", "MemoryInfo")
    ]
    functions = {f"nvml{name}": inspect.unwrap(getattr(pynvml, f"nvml{name}")) for name in names}
    fake = type("Nvml", (), {name: create_autospec(real) for name, real in functions.items()})
    fake.nvmlDeviceGetCount.return_value = 1
    fake.nvmlDeviceGetUUID.return_value = "GPU-0"
    fake.nvmlDeviceGetMemoryInfo.return_value = pynvml.c_nvmlMemory_t(total=80, free=60, used=20)
    return fake


@pytest.mark.parametrize(
    ("utilization", "expected"),
    [
        (pynvml.c_nvmlUtilization_t(gpu=40), {Metric.GPU: 0.4}),
        (pynvml.c_nvmlUtilization_t(gpu=2**32 - 1), {}),
        (pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED), {}),
    ],
    ids=["known", "impossible", "unsupported"],
)
def test_gpu_memory_flows_whatever_utilization_does(nvml, utilization, expected):
    nvml.nvmlDeviceGetUtilizationRates.side_effect = [utilization]
    readings = list(Gpus(nvml).read())
    assert {each.metric: each.value for each in readings} == expected | {Metric.GPU_MEMORY: 0.25}
    assert all(each.attributes == {"hw.id": "GPU-0"} for each in readings)


def test_no_driver_gives_no_reading(nvml):
    nvml.nvmlInit.side_effect = pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)
    assert list(Gpus(nvml).read()) == []
