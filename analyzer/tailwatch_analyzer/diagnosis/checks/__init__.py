"""The checks. Each looks at one suspect service and returns its evidence, or nothing."""

from collections.abc import Callable

from tailwatch_analyzer.diagnosis.case import Case
from tailwatch_analyzer.diagnosis.checks import calls, changes, gpu, hardware, load, stalls
from tailwatch_analyzer.diagnosis.evidence import Finding

Check = Callable[[Case], Finding | None]

# Why a stage is slower for like requests. The first that accounts for a stage has it, so the most
# direct evidence comes first.
SLOWER: tuple[Check, ...] = (
    changes.cold_start,  # A starting replica also waits for the CPU and the disk.
    changes.new_version,
    stalls.stopped,
    hardware.cpu_limit,  # A throttled container also waits for a core.
    gpu.gpu_throttling,
    gpu.gpu_contention,
    gpu.kv_cache,
    hardware.memory_pressure,  # Paging also waits for the disk.
    hardware.disk_io,
    hardware.lock_contention,
    hardware.cpu_contention,
    hardware.memory_bandwidth,
    load.batch_wait,
    stalls.pauses,
    hardware.crowded_host,
    stalls.model_path,
    calls.untraced_dependency,
)

# Why there is more to do. These hold side by side, and share a stage by their factors.
BUSIER: tuple[Check, ...] = (
    load.larger_inputs,
    load.overload,
    load.fewer_replicas,
    load.hot_replica,
    calls.cache_misses,
    calls.feature_delay,
)

# What a stage's growth means when nothing above accounts for it.
OTHERWISE: tuple[Check, ...] = (calls.network_delay, calls.serialization)

# What a queue means when nothing has made the replicas slower or busier.
QUEUEING: tuple[Check, ...] = (load.saturation,)
