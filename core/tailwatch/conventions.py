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
    # Bytes per CPU-second at which the sampler reads a buffer that has gone cold. It needs no
    # counters. It falls when others take the memory's bandwidth, and not when they take the CPU.
    HOST_MEMORY_SPEED = "system.memory.read_speed"
    # Pages a second that were evicted and had to be read again. Reading new files adds none.
    HOST_REFAULTS = "system.paging.refaults"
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
    # 0 to 1: shares of time, from about 20 looks a second at the thread that runs the model. What
    # these, its CPU use and its wait for a core leave is idleness, sleep or a wait for a peer.
    REPLICA_LOCK_WAIT = "process.wait.lock"  # On a mutex, semaphore or file lock, or the GIL.
    REPLICA_DISK_WAIT = "process.wait.disk"  # In uninterruptible I/O, major page faults included.
    REPLICA_STOPPED = "process.wait.stopped"  # By a signal, a debugger or the cgroup freezer.
    REPLICA_MAJOR_FAULTS = "process.paging.major_faults"  # A second: pages fetched from disk.
    REPLICA_MEMORY = "process.memory.usage"  # Resident bytes.
    REPLICA_AGE = "process.uptime"  # Seconds since its process started.
    # 1 if it is warm, and 0 while it starts. One that has left sends nothing. So the sum over a
    # service's instances is its ready replicas. A stalled or isolated one still counts.
    REPLICA_READY = "inference.replica.ready"
    # `tailwatch serve` reports the throttling of each replica whose cgroup has a quota.
    CONTAINER_CPU = "k8s.container.cpu.limit.utilization"  # 1 is the container's limit.
    CONTAINER_THROTTLED = "container.cpu.throttled"  # 0 to 1: the share of periods at the quota.
    REPLICA_WAITING = "inference.requests.waiting"  # A stand-in for the GPU's queue depth.
    REPLICA_KV_CACHE = "inference.kv_cache.utilization"  # 0 to 1.
