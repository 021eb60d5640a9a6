"""What the common exporters' series mean. A profile applies wherever its names appear."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from tailwatch.conventions import Metric

# Not stored unless `keep` names them. A node_exporter alone has about a thousand series, and what
# explanations need of them is in the gauges below.
DROPPED = ("node_*", "go_*", "promhttp_*", "python_*", "*_created")
KEPT = ("node_uname_info", "node_load1", "node_vmstat_oom_kill", "node_boot_time_seconds")

PROCESS_START = "process_start_time_seconds"
# Where an exporter names its host: a series, and its labels.
HOST_NAMES = {
    "node_uname_info": ("nodename",),
    "DCGM_FI_DEV_GPU_UTIL": ("hostname", "Hostname"),
    "DCGM_FI_DEV_FB_USED": ("hostname", "Hostname"),
    "DCGM_FI_PROF_GR_ENGINE_ACTIVE": ("hostname", "Hostname"),
}


@dataclass(frozen=True)
class Term:
    """The sum of these series, or of their rates. It is absent unless all the names are there."""

    names: tuple[str, ...]
    rate: bool = False
    label: str = ""
    matching: str = ".*"


@dataclass(frozen=True)
class Gauge:
    metric: Metric
    unit: str
    top: Term
    bottom: Term | None = None
    convert: Callable[[float], float] = float
    combine: Callable[[list[float]], float] = sum


def level(*names: str) -> Term:
    return Term(names)


def rate(*names: str, label: str = "", matching: str = ".*") -> Term:
    return Term(names, True, label, matching)


def times(factor: float) -> Callable[[float], float]:
    return lambda value: value * factor


def _throttled(reasons: float) -> float:
    return float(int(reasons) & 0xEC != 0)  # Power and heat. Bit 0x1 is an idle GPU.


def _disks(*names: str) -> Term:
    # Virtual devices repeat the operations of the disks below them.
    return rate(*names, label="device", matching=r"(?!loop|z?ram|dm-|md\d).*")


_CPU = "node_cpu_seconds_total"
_DEV, _PROF = "DCGM_FI_DEV_", "DCGM_FI_PROF_"

# Of two that give the same gauge, the first that has a reading counts.
VLLM = (
    Gauge(Metric.REPLICA_WAITING, "{request}", level("vllm:num_requests_waiting")),
    Gauge(Metric.REPLICA_KV_CACHE, "1", level("vllm:kv_cache_usage_perc"), combine=max),
    Gauge(Metric.REPLICA_KV_CACHE, "1", level("vllm:gpu_cache_usage_perc"), combine=max),
)
TGI = (Gauge(Metric.REPLICA_WAITING, "{request}", level("tgi_queue_size")),)
TRITON = (
    Gauge(Metric.REPLICA_WAITING, "{request}", level("nv_inference_pending_request_count")),
    Gauge(Metric.GPU, "1", level("nv_gpu_utilization")),
    Gauge(
        Metric.GPU_MEMORY,
        "1",
        level("nv_gpu_memory_used_bytes"),
        level("nv_gpu_memory_total_bytes"),
    ),
    Gauge(Metric.GPU_POWER, "W", level("nv_gpu_power_usage")),
)
DCGM = (
    Gauge(Metric.GPU, "1", level(f"{_DEV}GPU_UTIL"), convert=times(0.01)),
    Gauge(Metric.GPU, "1", level(f"{_PROF}GR_ENGINE_ACTIVE")),  # MIG has only the PROF series.
    Gauge(Metric.GPU_MEMORY_ACTIVITY, "1", level(f"{_DEV}MEM_COPY_UTIL"), convert=times(0.01)),
    Gauge(Metric.GPU_MEMORY_ACTIVITY, "1", level(f"{_PROF}DRAM_ACTIVE")),
    Gauge(
        Metric.GPU_MEMORY, "1", level(f"{_DEV}FB_USED"), level(f"{_DEV}FB_USED", f"{_DEV}FB_FREE")
    ),
    Gauge(Metric.GPU_CLOCK, "Hz", level(f"{_DEV}SM_CLOCK"), convert=times(1e6)),
    Gauge(Metric.GPU_POWER, "W", level(f"{_DEV}POWER_USAGE")),
    Gauge(Metric.GPU_TEMPERATURE, "Cel", level(f"{_DEV}GPU_TEMP")),
    Gauge(Metric.GPU_THROTTLED, "1", level(f"{_DEV}CLOCKS_EVENT_REASONS"), convert=_throttled),
    Gauge(Metric.GPU_THROTTLED, "1", level(f"{_DEV}CLOCK_THROTTLE_REASONS"), convert=_throttled),
)
NODE_EXPORTER = (
    Gauge(Metric.HOST_CPU, "1", rate(_CPU, label="mode", matching="(?!idle|iowait).*"), rate(_CPU)),
    Gauge(Metric.HOST_STEAL, "1", rate(_CPU, label="mode", matching="steal"), rate(_CPU)),
    Gauge(
        Metric.HOST_MEMORY,
        "1",
        level("node_memory_MemAvailable_bytes"),
        level("node_memory_MemTotal_bytes"),
        convert=lambda free: 1 - free,
    ),
    Gauge(Metric.HOST_RUN_QUEUE, "1", rate("node_schedstat_waiting_seconds_total")),
    Gauge(Metric.HOST_CPU_PRESSURE, "1", rate("node_pressure_cpu_waiting_seconds_total")),
    Gauge(Metric.HOST_MEMORY_PRESSURE, "1", rate("node_pressure_memory_waiting_seconds_total")),
    Gauge(Metric.HOST_IO_PRESSURE, "1", rate("node_pressure_io_waiting_seconds_total")),
    Gauge(
        Metric.HOST_DISK_LATENCY,
        "s",
        _disks("node_disk_read_time_seconds_total", "node_disk_write_time_seconds_total"),
        _disks("node_disk_reads_completed_total", "node_disk_writes_completed_total"),
    ),
    Gauge(Metric.HOST_RETRANSMITS, "{segment}/s", rate("node_netstat_Tcp_RetransSegs")),
)
ANY_PROCESS = (Gauge(Metric.REPLICA_CPU, "1", rate("process_cpu_seconds_total")),)

GAUGES = (*VLLM, *TGI, *TRITON, *DCGM, *NODE_EXPORTER, *ANY_PROCESS)
NEEDED = frozenset(
    {name for gauge in GAUGES for term in (gauge.top, gauge.bottom) if term for name in term.names}
    | {PROCESS_START, *HOST_NAMES}
)

# The most that a series can read; the least is 0. Drivers report "no value" as a huge number.
CEILINGS = {
    **{f"{_DEV}{unit}_UTIL": 100 for unit in ("GPU", "MEM_COPY", "ENC", "DEC")},
    **{f"{_PROF}{unit}_ACTIVE": 1 for unit in ("GR_ENGINE", "DRAM", "SM", "PIPE_TENSOR")},
    **{f"{_DEV}FB_{part}": 2**24 for part in ("USED", "FREE", "RESERVED", "TOTAL")},  # MiB.
    **{f"{_DEV}{part}_CLOCK": 60_000 for part in ("SM", "MEM")},  # MHz.
    **{f"{_DEV}{part}_TEMP": 200 for part in ("GPU", "MEMORY")},
    f"{_DEV}POWER_USAGE": 10_000,
    f"{_DEV}CLOCKS_EVENT_REASONS": 2**20,
    f"{_DEV}CLOCK_THROTTLE_REASONS": 2**20,
    "nv_gpu_utilization": 1,
    "nv_gpu_power_usage": 10_000,
    "nv_gpu_memory_used_bytes": 2**44,
    "nv_gpu_memory_total_bytes": 2**44,
    "nv_inference_pending_request_count": 2**30,
    "vllm:kv_cache_usage_perc": 1,
    "vllm:gpu_cache_usage_perc": 1,
    "vllm:num_requests_waiting": 2**30,
    "tgi_queue_size": 2**30,
}
# DCGM's blanks ("not found", "not supported", ...) for 32-bit, floating and 64-bit fields.
_BLANKS = ((0x7FFFFFF0, 0x7FFFFFF3), (2**32 - 1, 2**32 - 1), (2**47, 2**47 + 3), (9e18, math.inf))


def is_checked(name: str) -> bool:
    return name in CEILINGS or name.startswith("DCGM_FI_")


def is_possible(name: str, value: float) -> bool:
    if name in CEILINGS:
        return 0 <= value <= CEILINGS[name]
    return math.isfinite(value) and not any(low <= value <= high for low, high in _BLANKS)
