"""What a driver tells the scheduler, and what it is told to do.

A request that has `Arrived` ends exactly once: in a `Shed`, or in the `BatchDone` of a `RunBatch`
that holds it. Replicas are numbered from 0, and each runs one batch at a time.
"""

from collections.abc import Hashable
from enum import StrEnum

from msgspec import Struct

from tailwatch.policy import Policy


class Arrived(Struct, frozen=True):
    request: int
    rows: int = 1
    # Requests share a batch only if their keys are equal. None always runs alone.
    batch_key: Hashable = ()
    # Input values in all. Service times are learned against this.
    values: int = 1
    body_bytes: int = 0
    # None takes the policy's deadline.
    timeout_ns: int | None = None


class Cancelled(Struct, frozen=True):
    """The caller has gone. Work that is already running is left to finish."""

    request: int


class BatchDone(Struct, frozen=True):
    replica: int


class ReplicaUp(Struct, frozen=True):
    replica: int


class ReplicaDown(Struct, frozen=True):
    replica: int


class PolicyChanged(Struct, frozen=True):
    policy: Policy


class Woke(Struct, frozen=True):
    """The timer of the last `WakeAt` has fired."""


class ShedReason(StrEnum):
    QUEUE_FULL = "queue_full"
    EXPIRED = "expired"
    CANCELLED = "cancelled"
    REPLICA_LOST = "replica_lost"


class RunBatch(Struct, frozen=True):
    replica: int
    requests: list[int]
    rows: int


class Shed(Struct, frozen=True):
    request: int
    reason: ShedReason


class WakeAt(Struct, frozen=True):
    """Set the one timer, in place of any earlier setting."""

    at_ns: int


Event = Arrived | Cancelled | BatchDone | ReplicaUp | ReplicaDown | PolicyChanged | Woke
Command = RunBatch | Shed | WakeAt
