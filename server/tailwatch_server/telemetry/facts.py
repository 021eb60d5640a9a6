"""What a driver tells telemetry. Times are on the monotonic clock, and 0 is "did not happen"."""

from typing import Any

from msgspec import Struct

from tailwatch.policy import Policy


class BatchRecord(Struct, array_like=True, gc=False):
    """One model call. Its requests share the one object."""

    instance: str  # Of its replica: see `Telemetry.instance`.
    version: str
    rows: int
    values: int  # Input values in all, which service times are learned against.
    sent_ns: int  # When the front gave it to the replica.
    started_ns: int  # When the replica began. Waiting for a core until then is queueing.
    preprocessed_ns: int
    computed_ns: int
    postprocessed_ns: int
    done_ns: int  # When the front had the replies, and the replica was free again.
    # Of a remote replica: the part of the time before `started_ns` that was spent on the wire.
    network_ns: int = 0


class Record(Struct, array_like=True, gc=False):
    """One caller's request, recorded once, when it ends. A hedge or a shadow copy is none.

    Pass the fields by position on the hot path: that takes about 0.15 µs.
    """

    began_ns: int  # Its first byte came.
    received_ns: int  # Its last byte came.
    arrived_ns: int  # It reached the scheduler, with its features. 0 if it never did.
    ended_ns: int
    status: int  # As HTTP has it, for gRPC too.
    # A short reason from a fixed set, such as a `ShedReason`. None if it was answered, by a
    # fallback too, or was the caller's own mistake (a 4xx).
    failure: str | None = None
    version: str = ""
    batch: BatchRecord | None = None  # The call that answered it.
    queue_depth: int = 0  # Requests that were waiting when it arrived.
    traceparent: bytes | None = None
    body_bytes: int = 0
    rows: int = 0
    values: int = 0
    timeout_ns: int = 0  # Its own. 0 takes the policy's deadline.
    priority: int = 0  # As the caller gave it: 0 is the usual.
    # These two are as in `Arrived`, and are sent only as numbers that tell equal from different.
    batch_key: Any = ()
    client: Any = None
    cache: str | None = None  # `Lookup.result`, if it named a feature key.
    fallback: str | None = None  # "model" or "cache", if that answered in place of the model.
    hedged: bool = False
    grpc: bool = False
    read_ns: int = 0  # The front took it from its socket.


class ReplicaStatus(Struct):
    instance: str
    version: str
    pid: int | None  # None for a remote replica, or one that is not running.
    ready: bool
    outstanding: int  # Requests queued for it or running on it.
    waiting: int = 0  # Those of them that are queued.
    breaker: str = "closed"  # Or "open" or "half_open".


class CacheStatus(Struct):
    """From `FeatureCache.status`."""

    lookups: dict[str, int]
    fetches: dict[str, int]
    entries: int
    bytes: int
    breaker: str


class Status(Struct):
    """A model as it is now. Telemetry asks for it up to 25 times a second."""

    policy: Policy
    waiting: int  # Requests queued, for one replica or for any.
    replicas: list[ReplicaStatus]
    cache: CacheStatus | None = None
