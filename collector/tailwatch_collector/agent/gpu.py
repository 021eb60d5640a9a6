"""NVIDIA GPUs, through NVML. Each reading fails alone: under MIG there is no utilization."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pynvml

from tailwatch.conventions import Metric
from tailwatch_collector.agent.reading import Reading


class Gpus:
    def __init__(self, nvml: Any = pynvml) -> None:
        self._nvml = nvml
        self._devices: dict[str, Any] = {}
        with suppress(pynvml.NVMLError):  # No driver, so no GPU.
            nvml.nvmlInit()
            for index in range(nvml.nvmlDeviceGetCount()):
                with suppress(pynvml.NVMLError):
                    device = nvml.nvmlDeviceGetHandleByIndex(index)
                    self._devices[nvml.nvmlDeviceGetUUID(device)] = device

    def read(self) -> Iterator[Reading]:
        for uuid, device in self._devices.items():
            labels = {"hw.id": uuid}
            with suppress(pynvml.NVMLError):
                percent = self._nvml.nvmlDeviceGetUtilizationRates(device).gpu
                if percent <= 100:  # Some drivers answer "unknown" with the largest integer.
                    yield Reading(Metric.GPU, percent / 100, labels)
            with suppress(pynvml.NVMLError):
                memory = self._nvml.nvmlDeviceGetMemoryInfo(device)
                if memory.total and memory.used <= memory.total:
                    yield Reading(Metric.GPU_MEMORY, memory.used / memory.total, labels)
