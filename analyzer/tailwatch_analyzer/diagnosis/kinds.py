"""Every kind of cause, with its title and what to do about it. A kind begins with its family."""

from enum import StrEnum
from typing import NamedTuple


class Kind(StrEnum):
    CPU_CONTENTION = "cpu.contention"
    CPU_LIMIT = "cpu.limit"
    CPU_SATURATION = "cpu.saturation"
    MEMORY_BANDWIDTH = "memory.bandwidth"
    MEMORY_PRESSURE = "memory.pressure"
    LOCK_CONTENTION = "lock.contention"
    GPU_CONTENTION = "gpu.contention"
    GPU_THROTTLING = "gpu.throttling"
    GPU_KV_CACHE = "gpu.kv_cache"
    DISK_IO = "disk.io"
    NETWORK_DELAY = "network.delay"
    REPLICA_HOT = "replica.hot"
    QUEUE_OVERLOAD = "queue.overload"
    QUEUE_BATCH_WAIT = "queue.batch_wait"
    INPUT_SIZE = "input.size"
    MODEL_PATH = "model.path"
    FEATURES_DELAY = "features.delay"
    FEATURES_CACHE_MISS = "features.cache_miss"
    SERIALIZATION = "serialization"
    SCALING_COLD_START = "scaling.cold_start"
    SCALING_DOWN = "scaling.down"
    PROCESS_PAUSE = "process.pause"
    DEPLOY_VERSION = "deploy.version"
    DEPENDENCY_UNTRACED = "dependency.untraced"
    ERRORS = "errors"
    UNKNOWN = "unknown"


class Wording(NamedTuple):
    title: str
    advice: str


KINDS = {
    Kind.CPU_CONTENTION: Wording(
        "CPU contention",
        "Another process is taking its CPU. Send it less traffic, then move or stop that process.",
    ),
    Kind.CPU_LIMIT: Wording(
        "CPU near its limit",
        "Find what is using the container's CPU, raise its limit, or add replicas.",
    ),
    Kind.CPU_SATURATION: Wording(
        "Host CPU saturated",
        "Find what is using the host's CPU, or move the service to a host with room.",
    ),
    Kind.MEMORY_BANDWIDTH: Wording(
        "Memory bandwidth contention",
        "Something on the host is streaming through memory. Move or stop it, or give the service "
        "a socket of its own. A smaller or quantized model reads less.",
    ),
    Kind.MEMORY_PRESSURE: Wording(
        "Memory pressure",
        "It stalls while memory is reclaimed or paged back in. Raise its memory limit, or move "
        "what else uses the host's memory.",
    ),
    Kind.LOCK_CONTENTION: Wording(
        "Lock contention",
        "Requests wait for each other, not for a core. Take a thread dump to find the lock, and "
        "hold it for less time or run more processes with fewer threads.",
    ),
    Kind.GPU_CONTENTION: Wording(
        "GPU contention",
        "Another process is using its GPU. Find it with `nvidia-smi`, then move or stop it, or "
        "give each its own MIG slice.",
    ),
    Kind.GPU_THROTTLING: Wording(
        "GPU throttling",
        "Power or heat is holding the GPU's clock down. Send it less traffic, then check its "
        "cooling and power limit with `nvidia-smi -q -d PERFORMANCE`.",
    ),
    Kind.GPU_KV_CACHE: Wording(
        "KV-cache pressure",
        "Requests wait or are preempted because the KV cache is full. Add replicas, give the "
        "cache more GPU memory, or limit the context length and the sequences that run at once.",
    ),
    Kind.DISK_IO: Wording(
        "Slow disk",
        "It waits for the disk. Find what else reads or writes there, and keep logs and model "
        "files off the request's path.",
    ),
    Kind.NETWORK_DELAY: Wording(
        "Network delay",
        "Check the path to it (proxy, packet loss, DNS), and whether it is slow to accept "
        "connections.",
    ),
    Kind.REPLICA_HOT: Wording(
        "Too much traffic",
        "It gets more than its share of the traffic. Route by least outstanding requests, and "
        "check sticky sessions, hash keys and long-lived connections.",
    ),
    Kind.QUEUE_OVERLOAD: Wording(
        "Overload",
        "Requests arrive faster than they are served. Add replicas, allow larger batches, or shed "
        "or rate-limit the extra traffic.",
    ),
    Kind.QUEUE_BATCH_WAIT: Wording(
        "Batch wait",
        "Requests wait for a batch to fill while a replica is free. Shorten the batch wait: "
        "batches still grow by themselves under load.",
    ),
    Kind.INPUT_SIZE: Wording(
        "Larger inputs",
        "The server is as fast as before, but the requests ask for more. Find the caller that "
        "changed, limit the size, or give large requests their own replicas.",
    ),
    Kind.MODEL_PATH: Wording(
        "Slower path through the model",
        "Some requests cost the model more than others of their size. Profile it with one of the "
        "example requests, using `tailwatch profile`.",
    ),
    Kind.FEATURES_DELAY: Wording(
        "Slow feature store",
        "Check the feature store and the path to it. A shorter timeout or a longer cache life "
        "limits the harm.",
    ),
    Kind.FEATURES_CACHE_MISS: Wording(
        "Feature cache misses",
        "More lookups go to the store. Look for new keys or an emptied cache, then prefetch keys, "
        "enlarge the cache or lengthen its life.",
    ),
    Kind.SERIALIZATION: Wording(
        "Slow serialization",
        "Encoding the answer takes longer. Use binary tensors in place of JSON, or ask for fewer "
        "outputs.",
    ),
    Kind.SCALING_COLD_START: Wording(
        "Cold start",
        "A replica took traffic before it was warm. Warm it up before it reports ready, or keep a "
        "spare one running.",
    ),
    Kind.SCALING_DOWN: Wording(
        "Too few replicas",
        "Fewer replicas serve the same traffic. Bring them back, and raise the minimum or find "
        "why they stopped.",
    ),
    Kind.PROCESS_PAUSE: Wording(
        "Process pauses",
        "The process stops altogether for a while. Look for garbage collection, a blocked event "
        "loop, a frozen container or a migrating VM.",
    ),
    Kind.DEPLOY_VERSION: Wording(
        "Slower new version",
        "Roll back to the version before, then set the two side by side with `tailwatch compare`.",
    ),
    Kind.DEPENDENCY_UNTRACED: Wording(
        "Slow untraced dependency",
        "Something that it calls sends no spans. Open the client spans of an example trace.",
    ),
    Kind.ERRORS: Wording(
        "Failing requests",
        "Open an example trace for the error, and check what changed when it began. Roll back if "
        "only a new version fails.",
    ),
    Kind.UNKNOWN: Wording(
        "Slow {stage}",
        "The telemetry shows where, but not why. Open an example trace, and check what changed "
        "when it began.",
    ),
}


def placed(title: str, service: str, instance: str | None) -> str:
    return f"{title} {'on one replica of' if instance else 'in'} {service}"
