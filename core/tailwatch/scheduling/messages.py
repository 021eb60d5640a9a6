"""What a driver tells the scheduler, and what it is told to do.

    scheduler = Scheduler(policy, replicas, remote_slots=(), limiter=None)
    commands = scheduler.handle(event, now_ns)
    commands = scheduler.handle_all(events, now_ns)  # Cheaper: all arrivals of one loop turn.
    cutoffs = scheduler.cutoffs(now_ns)  # Optional: a cheaper way to refuse under overload.

Obey commands in order, and finish one list before telling the next event. A driver may also read
`policy`, `waiting`, `waiting_bytes`, `counts` (a `Counts`), `is_up(replica)`,
`outstanding(replica)` and `replicas()` (a list of `ReplicaStatus`).

Requests. One that has `Arrived` ends exactly once, at whichever comes first: a `Shed`, or the
`BatchDone` of a batch that holds it and does not list it as failed. No later command names it.
A request can end while a batch still holds it (it was hedged, or it timed out), so at `BatchDone`
a driver skips those that have ended.

Versions. Each model version has a Scheduler of its own, with its own replicas and timer. All get
the same `Policy`, and one `RateLimiter` serves them all. A `splitter.Splitter` picks the version.

Replicas. Each runs one batch at a time. Local ones are numbered from 0; the driver starts the
first `replicas` unasked, and restarts by itself any that dies, until it is told `StopReplica`.
A remote node that takes n batches at once is n replicas, called slots: `remote_slots=(2, 3)` gives
the first node `FIRST_REMOTE` and the next number, and the second node the three after those.
Slots are never started or stopped by scaling.
"""

from collections.abc import Hashable, Sequence
from enum import StrEnum

from msgspec import Struct, field

from tailwatch.policy import USUAL_PRIORITY, Policy
from tailwatch.scheduling.breaker import BreakerState

FIRST_REMOTE = 10_000


# Requests that the door treats alike: `batch_key`, `rows`, `values`, `timeout_ns` and `priority`.
Kind = tuple[Hashable, int, int, int | None, int]


class Arrived(Struct, frozen=True, gc=False):
    request: int  # Never used twice.
    rows: int = 1
    # Requests share a batch only if their keys are equal. None always runs alone.
    batch_key: Hashable = ()
    # Input values in all. Service times are learned against this.
    values: int = 1
    body_bytes: int = 0
    # Counted from `since_ns`. None takes the policy's deadline.
    timeout_ns: int | None = None
    # Triton's `priority` parameter: 1 is first, 0 means the usual 3, and above 5 counts as 5.
    priority: int = USUAL_PRIORITY
    # Whose rate limit it counts against. The driver keeps it short.
    client: Hashable = None
    # A copy for the shadow version, under a number of its own. It is never limited, retried,
    # hedged or given the fallback, and is shed as SHADOW_DROPPED unless it can run soon.
    shadow: bool = False
    # When it reached the server, if it has since lain unread or waited for features. None is now.
    since_ns: int | None = None
    charged: bool = False  # `Scheduler.charge` has already let it through.


class TurnedAway(Struct, frozen=True):
    """So many were refused as OVERLOADED by `Scheduler.cutoffs`, and never `Arrived`."""

    count: int
    priority: int = USUAL_PRIORITY


class Cancelled(Struct, frozen=True):
    """The caller has gone. Work that is already running is left to finish."""

    request: int


class BatchDone(Struct, frozen=True, gc=False):
    """The replica is free again. Never sent for a batch whose replica went down meanwhile.

    `failed` lists the requests on which the model failed (a 5xx, not a refusal of bad input). Keep
    their errors and do not reply yet: each gets a `Shed` as MODEL_FAILED, usually at once, unless
    it runs on another replica to find out whether the input or the replica is at fault.
    """

    replica: int
    failed: Sequence[int] = ()
    # When it ended, if the driver has done other work since. Forecasts learn that delay.
    at_ns: int | None = None


class ReplicaUp(Struct, frozen=True):
    """It has loaded the model and is warmed up. The scheduler may keep it as a spare."""

    replica: int


class ReplicaDown(Struct, frozen=True):
    """It died or cannot be reached. Its requests get one more try. Harmless if it is down."""

    replica: int


class Frozen(Struct, frozen=True):
    """Its process is stopped with a batch in hand, which is then no fault of the batch."""

    replica: int


class Isolate(Struct, frozen=True):
    """`Policy.isolated` now names this replica, or no longer does. It holds across restarts.

    The scheduler does not know instance names, so the driver translates, also after a
    `StartReplica`. An isolated replica still works while no other can.
    """

    replica: int
    isolated: bool = True


class RestartAsked(Struct, frozen=True):
    """An operator wants it replaced. It drains, and then `RestartReplica` follows.

    If no other is warm, a stand-in is started first, and stopped once this one is back.
    """

    replica: int


class Retire(Struct, frozen=True):
    """This version gets no more requests. It serves what it holds, for up to `scaling.drain_s`.

    Every replica, slots too, then gets a `StopReplica`, and `replicas()` is empty.
    """


class WallClock(Struct, frozen=True):
    """The time of day, for the schedule. Tell it at start, and about once a minute."""

    unix_ns: int


class PolicyChanged(Struct, frozen=True):
    policy: Policy


class Woke(Struct, frozen=True):
    """The timer of the last `WakeAt` has fired. Harmless if it is early."""


class ShedReason(StrEnum):
    QUEUE_FULL = "queue_full"  # 503.
    RATE_LIMITED = "rate_limited"  # 429.
    OVERLOADED = "overloaded"  # 503: behind this queue it could not end by its deadline.
    EXPIRED = "expired"  # 504: the deadline passed in the queue.
    TIMED_OUT = "timed_out"  # 504: the deadline passed on a replica that has stalled.
    CANCELLED = "cancelled"
    REPLICA_LOST = "replica_lost"  # 500: two replicas died while they ran it.
    MODEL_FAILED = "model_failed"  # Reply with the error that was kept at `BatchDone`.
    UNAVAILABLE = "unavailable"  # 503: retired, or `fallback.always`, or none up and a fallback.
    SHADOW_DROPPED = "shadow_dropped"  # Nobody waits for it.


class RunBatch(Struct, frozen=True, gc=False):
    replica: int
    requests: list[int]
    rows: int
    # These also run on another replica, and the first answer wins.
    hedge: bool = False


class Shed(Struct, frozen=True, gc=False):
    request: int
    reason: ShedReason
    # Answer with a cached reply or the fallback model, as the policy allows, and say so in the
    # reply. If neither can, refuse with the reason.
    fallback: bool = False


class StartReplica(Struct, frozen=True):
    """Start a local replica under this free number, warm it up, and tell `ReplicaUp`."""

    replica: int


class StopReplica(Struct, frozen=True):
    """End it now and for good. It has drained, or its requests have been moved.

    Tell nothing more of that process: the next `StartReplica` may use its number.
    """

    replica: int


class RestartReplica(Struct, frozen=True):
    """Kill it (a slot: drop its call) and start it again. It already counts as down.

    Tell no `BatchDone` from the old process, and `ReplicaUp` when the new one is warm.
    """

    replica: int
    hung: bool = False  # Otherwise it was asked for.


class WakeAt(Struct, frozen=True, gc=False):
    """Set the one timer, in place of any earlier setting."""

    at_ns: int


Event = (
    Arrived
    | TurnedAway
    | Cancelled
    | BatchDone
    | ReplicaUp
    | ReplicaDown
    | Frozen
    | Isolate
    | RestartAsked
    | Retire
    | WallClock
    | PolicyChanged
    | Woke
)
Command = RunBatch | Shed | StartReplica | StopReplica | RestartReplica | WakeAt


class Phase(StrEnum):
    STARTING = "starting"  # Also after it died.
    SPARE = "spare"
    SERVING = "serving"
    DRAINING = "draining"


class ReplicaStatus(Struct, frozen=True):
    replica: int
    phase: Phase
    breaker: BreakerState
    isolated: bool
    outstanding: int  # Requests queued for it or running on it.
    slowness: float  # Its recent batch times over the usual ones: about 1 when it is well.
    batches: int
    failed_batches: int
    stalled: bool = False  # Its batch is far overdue.


class Counts(Struct):
    """Since the start."""

    arrived: int = 0
    served: int = 0
    served_late: int = 0  # Of those, after their deadline.
    batches: int = 0
    hedged: int = 0
    retried: int = 0
    fallbacks: int = 0
    breaker_trips: int = 0
    hung: int = 0
    shed: dict[ShedReason, int] = field(default_factory=lambda: dict.fromkeys(ShedReason, 0))
