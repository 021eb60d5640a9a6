"""Names that the senders of telemetry and its readers must agree on."""

from enum import StrEnum

NS_PER_MS = 1_000_000
NS_PER_S = 1_000_000_000


def full_name(namespace: str, service: str) -> str:
    """How alerts, the API and the dashboard name a service, as Prometheus names its job."""
    return f"{namespace}/{service}" if namespace else service


class Stage(StrEnum):
    """The parts of a request, in the order it meets them. They add up to its duration.

    A span named after a stage is that stage, which is how the model server reports them.
    """

    NETWORK = "network"
    ROUTING = "routing"
    QUEUE = "queue"
    FEATURES = "features"
    PREPROCESS = "preprocess"
    MODEL = "model"
    POSTPROCESS = "postprocess"
    SERIALIZE = "serialize"
    OTHER = "other"


class Attribute(StrEnum):
    """Attributes that the model server puts on a request's span."""

    MODEL = "model.name"
    MODEL_VERSION = "model.version"
    BATCH_SIZE = "batch.size"
    QUEUE_DEPTH = "queue.depth"
    ROUTING = "route.policy"
    ROUTE = "http.route"
    STATUS_CODE = "http.response.status_code"
    INPUT_BYTES = "http.request.body.size"
    INPUT_ROWS = "input.rows"
    INPUT_VALUES = "input.values"
    PRIORITY = "request.priority"
    DEADLINE_MS = "request.deadline_ms"
    # These are absent where they do not apply.
    CACHE_RESULT = "features.cache.result"
    FALLBACK = "request.fallback"  # What answered in place of the model: `model` or `cache`.
    HEDGED = "request.hedged"


class Metric(StrEnum):
    """Gauges that explanations read. A reading that cannot be taken is absent, never 0."""

    # Of a host. They join to requests by `host.name`.
    HOST_CPU = "system.cpu.utilization"  # 0 to 1, over all cores.
    HOST_MEMORY = "system.memory.utilization"  # 0 to 1.
    HOST_RUN_QUEUE = "system.cpu.run_queue.delay"  # Seconds waited for a core, per second.
    HOST_STEAL = "system.cpu.steal"  # 0 to 1, over all cores.
    HOST_CPU_PRESSURE = "system.pressure.cpu"  # 0 to 1: the share of time in which a task stalled.
    HOST_MEMORY_PRESSURE = "system.pressure.memory"
    HOST_IO_PRESSURE = "system.pressure.io"
    HOST_DISK_LATENCY = "system.disk.latency"  # Mean seconds an operation.
    HOST_RETRANSMITS = "system.network.tcp.retransmits"  # Segments a second.
    HOST_MEMORY_BANDWIDTH = "system.memory.bandwidth"  # Bytes a second.
    GPU = "hw.gpu.utilization"  # 0 to 1, with the attribute `hw.id`.
    GPU_MEMORY = "hw.gpu.memory.utilization"  # 0 to 1, with the attribute `hw.id`.
    GPU_MEMORY_ACTIVITY = "hw.gpu.memory.activity"  # 0 to 1: the share of time it read or wrote.
    GPU_CLOCK = "hw.gpu.clock"  # Hz, of the streaming multiprocessors.
    GPU_THROTTLED = "hw.gpu.throttled"  # 1 while power or heat holds the clock down.
    GPU_POWER = "hw.gpu.power"  # Watts.
    GPU_TEMPERATURE = "hw.gpu.temperature"  # Degrees Celsius.
    GPU_PROCESSES = "hw.gpu.processes"  # A stand-in for queue depth, which no GPU reports.

    # Of a replica. They join to requests by service and `service.instance.id`.
    REPLICA_CPU = "process.cpu.utilization"  # Cores used.
    REPLICA_RUN_QUEUE = "process.cpu.run_queue.delay"  # Seconds waited for a core, per second.
    CONTAINER_CPU = "k8s.container.cpu.limit.utilization"  # 1 is the container's limit.
    CONTAINER_THROTTLED = "container.cpu.throttled"  # 0 to 1: the share of periods at the quota.
    REPLICA_WAITING = "inference.requests.waiting"  # A stand-in for the GPU's queue depth.
    REPLICA_KV_CACHE = "inference.kv_cache.utilization"  # 0 to 1.
