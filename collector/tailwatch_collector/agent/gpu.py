"""NVIDIA GPUs, through NVML. Each reading fails alone: under MIG there is no utilization."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import pynvml as nvml

from tailwatch.conventions import NS_PER_S, Metric
from tailwatch_collector.agent.reading import Missing, Reading

LOOK_EVERY_NS = 60 * NS_PER_S  # A driver may load after the agent starts, and a GPU may be reset.
MAX_GPUS = 64

# Idleness and clocks that an operator has set lower the clock too, and are not throttling.
THROTTLE_REASONS = {
    "power": nvml.nvmlClocksEventReasonSwPowerCap | nvml.nvmlClocksEventReasonHwPowerBrakeSlowdown,
    "heat": nvml.nvmlClocksEventReasonSwThermalSlowdown
    | nvml.nvmlClocksEventReasonHwThermalSlowdown,
    "hardware": nvml.nvmlClocksEventReasonHwSlowdown,
}

Labelled = tuple[float, dict[str, str]]


@dataclass(frozen=True)
class Gauge:
    read: Callable[[Any], Labelled]
    unit: str
    most: float  # Drivers answer "unknown" with the largest integer, which must not be stored.


def _memory(device: Any) -> Labelled:
    memory = nvml.nvmlDeviceGetMemoryInfo(device)
    return (memory.used / memory.total if 0 < memory.total < 2**50 else float("nan")), {}


def _throttled(device: Any) -> Labelled:
    try:
        bits = nvml.nvmlDeviceGetCurrentClocksEventReasons(device)
    except nvml.NVMLError_FunctionNotFound:  # Older drivers have it under this name only.
        bits = nvml.nvmlDeviceGetCurrentClocksThrottleReasons(device)
    if bits >= 2**31:
        return bits, {}
    reasons = [name for name, mask in THROTTLE_REASONS.items() if bits & mask]
    return (1, {"reason": ",".join(reasons)}) if reasons else (0, {})


def _processes(device: Any) -> Labelled:
    return len(nvml.nvmlDeviceGetComputeRunningProcesses(device)), {"stand_in_for": "queue_depth"}


GAUGES = {
    Metric.GPU: Gauge(lambda gpu: (nvml.nvmlDeviceGetUtilizationRates(gpu).gpu / 100, {}), "1", 1),
    Metric.GPU_MEMORY: Gauge(_memory, "1", 1),
    Metric.GPU_MEMORY_ACTIVITY: Gauge(
        lambda gpu: (nvml.nvmlDeviceGetUtilizationRates(gpu).memory / 100, {}), "1", 1
    ),
    Metric.GPU_CLOCK: Gauge(
        lambda gpu: (nvml.nvmlDeviceGetClockInfo(gpu, nvml.NVML_CLOCK_SM) * 1e6, {}), "Hz", 2e10
    ),
    Metric.GPU_THROTTLED: Gauge(_throttled, "1", 1),
    Metric.GPU_POWER: Gauge(
        lambda gpu: (nvml.nvmlDeviceGetPowerUsage(gpu) / 1000, {}), "W", 10_000
    ),
    Metric.GPU_TEMPERATURE: Gauge(
        lambda gpu: (nvml.nvmlDeviceGetTemperature(gpu, nvml.NVML_TEMPERATURE_GPU), {}), "Cel", 200
    ),
    Metric.GPU_PROCESSES: Gauge(_processes, "{process}", 10_000),
}


class Gpus:
    def __init__(self) -> None:
        self._devices: list[tuple[Any, dict[str, str]]] = []
        self._looked_ns: int | None = None
        self._loaded = False

    def read(self, now_ns: int) -> Iterator[Reading | Missing]:
        if self._looked_ns is None or now_ns - self._looked_ns >= LOOK_EVERY_NS:
            self._looked_ns = now_ns
            yield from self._look()
        for device, labels in self._devices:
            name = f"GPU {labels['hw.gpu.index']}"
            for metric, gauge in GAUGES.items():
                try:
                    value, more = gauge.read(device)
                except nvml.NVMLError as error:
                    yield Missing((metric,), f"{name}: {error}")
                    continue
                if 0 <= value <= gauge.most:
                    yield Reading(metric, value, labels | more, gauge.unit)
                else:
                    yield Missing((metric,), f"{name}: the driver gave an impossible value")

    def _look(self) -> Iterator[Missing]:
        self._devices = []
        try:
            if not self._loaded:
                nvml.nvmlInit()
                self._loaded = True
            count = nvml.nvmlDeviceGetCount()
        except nvml.NVMLError as error:
            yield Missing(tuple(GAUGES), f"no working NVIDIA driver: {error}")
            return
        if not count:
            yield Missing(tuple(GAUGES), "the NVIDIA driver finds no GPU")
        for index in range(min(count, MAX_GPUS)):
            try:
                device = nvml.nvmlDeviceGetHandleByIndex(index)
                labels = {"hw.id": nvml.nvmlDeviceGetUUID(device), "hw.gpu.index": str(index)}
                self._devices.append((device, labels))
            except (nvml.NVMLError, UnicodeError) as error:
                yield Missing(tuple(GAUGES), f"GPU {index}: {error}")
