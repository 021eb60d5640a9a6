"""What an operator can change on a running model server.

The server, the analyzer and the dashboard all validate against these classes.
"""

from enum import StrEnum
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import BaseModel, Field, model_validator

MAX_REPLICAS = 256
PRIORITY_LEVELS = 5  # 1 is served first, as in Triton.
USUAL_PRIORITY = 3

Weekday = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
TimeOfDay = Annotated[str, Field(pattern=r"^([01][0-9]|2[0-3]):[0-5][0-9]$")]
Name = Annotated[str, Field(min_length=1, max_length=256)]


class Settings(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    pass


class Routing(StrEnum):
    ROUND_ROBIN = "round_robin"
    LEAST_OUTSTANDING = "least_outstanding"
    LATENCY_AWARE = "latency_aware"


class QueueOrder(StrEnum):
    FIFO = "fifo"
    PRIORITY = "priority"
    EARLIEST_DEADLINE = "earliest_deadline"


class Batching(Settings, frozen=True):
    max_size: int = Field(32, ge=1, le=4096, description="Most rows in one model call.")
    max_wait_ms: float = Field(
        0, ge=0, le=10_000, description="Longest wait for a batch to fill. 0 never waits."
    )
    always_wait: bool = Field(
        False, description="Wait even when traffic is too light for another request to come."
    )
    large_factor: float = Field(
        16, ge=2, le=1e9, description="A request this many times the usual size is kept apart."
    )


class RateLimit(Settings, frozen=True):
    per_s: float | None = Field(
        None, ge=0.001, le=1e7, description="Requests a second from each client. Unset: no limit."
    )
    burst: int | None = Field(
        None, ge=1, le=10_000_000, description="Most at once. Unset: one second's worth."
    )
    max_clients: int = Field(10_000, ge=1, le=1_000_000, description="Most clients remembered.")


class Hedging(Settings, frozen=True):
    budget_ratio: float = Field(
        0, ge=0, le=1, description="Most share of requests run a second time. 0 is off."
    )
    after_ms: float | None = Field(
        None, gt=0, le=3_600_000, description="When. Unset: at 3 times the batch's usual time."
    )


class Breaking(Settings, frozen=True):
    enabled: bool = Field(True, description="Take a failing or slow replica out of service.")
    errors: int = Field(5, ge=1, le=1000, description="Failed batches in a row that open it.")
    slow_factor: float = Field(
        5, ge=1.5, le=1e6, description="A batch this many times slower than its peers is slow."
    )
    slow_batches: int = Field(5, ge=1, le=1000, description="Slow batches in a row that open it.")
    cool_down_s: float = Field(5, ge=0.01, le=3600, description="Time until it is tried again.")


class Fallback(Settings, frozen=True):
    enabled: bool = Field(False, description="The fallback model answers when the primary cannot.")
    cached_reply: bool = Field(
        False, description="So does the last reply to the same input, which is tried first."
    )
    always: bool = Field(False, description="Send the primary nothing.")
    cache_ttl_s: float = Field(300, gt=0, le=604_800, description="Oldest reply that is reused.")
    cache_bytes: int = Field(64 << 20, ge=1024, le=1 << 36, description="Most bytes of replies.")

    @model_validator(mode="after")
    def _has_a_source(self) -> Self:
        if self.always and not (self.enabled or self.cached_reply):
            raise ValueError("`always` leaves nothing to answer: set `enabled` or `cached_reply`")
        return self


class DeadLetters(Settings, frozen=True):
    max_count: int = Field(1000, ge=0, le=100_000, description="Most kept. The oldest go first.")
    keep_payloads: bool = Field(False, description="Keep request bodies, which replay needs.")
    max_bytes: int = Field(64 << 20, ge=1024, le=1 << 36, description="Most bytes of bodies.")


class Period(Settings, frozen=True):
    start: TimeOfDay = Field(description="HH:MM.")
    end: TimeOfDay = Field(description="HH:MM. On the next day, unless it is after the start.")
    days: tuple[Weekday, ...] = Field((), description="Days on which it starts. Empty: all.")
    replicas: int = Field(ge=1, le=MAX_REPLICAS, description="Fewest replicas in this period.")


class Scaling(Settings, frozen=True):
    """Counts local replicas, of each version."""

    replicas: int | None = Field(
        None, ge=1, le=MAX_REPLICAS, description="Fewest that serve. Unset: as many as at start."
    )
    max_replicas: int | None = Field(
        None, ge=1, le=MAX_REPLICAS, description="Scale on queue depth up to this. Unset: do not."
    )
    queue_per_replica: float = Field(
        4, gt=0, le=1e6, description="Scale up when more than this wait for each, for a second."
    )
    spares: int = Field(0, ge=0, le=MAX_REPLICAS, description="Kept warm, with no traffic.")
    schedule: tuple[Period, ...] = Field((), max_length=100, description="Planned capacity.")
    timezone: ZoneInfo | None = Field(None, description="Of the schedule. Unset: UTC.")
    hold_down_s: float = Field(
        60, ge=0, le=86_400, description="How long load must stay low before a replica leaves."
    )
    drain_s: float = Field(30, gt=0, le=3600, description="Time a leaving replica has to finish.")

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.replicas and self.max_replicas and self.max_replicas < self.replicas:
            raise ValueError("`max_replicas` is below `replicas`: raise it or unset it")
        return self


class Versions(Settings, frozen=True):
    """For requests that name no version."""

    weights: dict[Name, Annotated[float, Field(ge=0, le=1e6)]] = Field(
        {}, max_length=64, description="Each version's share. Empty: the default version has all."
    )
    shadow: Name | None = Field(None, description="Gets copies; its answers are dropped.")
    shadow_ratio: float = Field(1, ge=0, le=1, description="Share of requests that are copied.")

    @model_validator(mode="after")
    def _can_serve(self) -> Self:
        if self.weights and not any(self.weights.values()):
            raise ValueError("every weight is 0: give one version a share")
        if self.shadow and self.weights.get(self.shadow):
            raise ValueError("copies would delay the shadow version's callers: set its weight to 0")
        return self


class FeatureCache(Settings, frozen=True):
    enabled: bool = Field(True, description="Off, every request asks the feature store.")
    ttl_s: float = Field(60, gt=0, le=604_800, description="How long an entry is fresh.")
    stale_s: float = Field(
        60, ge=0, le=604_800, description="How long after that it is served while it is refetched."
    )
    max_entries: int = Field(100_000, ge=1, le=100_000_000, description="Most keys held.")
    max_bytes: int = Field(256 << 20, ge=1024, le=1 << 40, description="Most bytes held.")
    timeout_ms: float = Field(250, gt=0, le=60_000, description="Longest wait for the store.")
    breaker_errors: int = Field(5, ge=1, le=1000, description="Failures in a row that open it.")
    breaker_cool_down_s: float = Field(2, ge=0.01, le=3600, description="Time until the next try.")


class TelemetryBudget(Settings, frozen=True):
    traces_per_s: int = Field(
        500, ge=1, le=1_000_000, description="Ordinary requests are sampled down to this rate."
    )
    slow_traces_per_s: int = Field(
        1000, ge=1, le=1_000_000, description="Slow and failed ones are all kept up to this rate."
    )
    slow_ms: float | None = Field(
        None, gt=0, le=3_600_000, description="What counts as slow. Unset: learned."
    )
    replay: bool = Field(True, description="Send every arrival and batch time, for replay.")


class Policy(Settings, frozen=True):
    routing: Routing = Field(Routing.LEAST_OUTSTANDING, description="Which replica gets a batch.")
    batching: Batching = Batching()
    deadline_ms: float = Field(
        10_000, gt=0, le=3_600_000, description="Deadline of a request that brings none."
    )
    queue_order: QueueOrder = Field(QueueOrder.FIFO, description="Who is served first.")
    max_overtake_ms: float = Field(
        1000, gt=0, le=3_600_000, description="Lead of priority 1 over priority 5."
    )
    max_queue: int = Field(4096, ge=1, le=1_000_000, description="Most requests waiting in all.")
    max_queue_bytes: int = Field(256 << 20, ge=1, description="Most bytes of their bodies.")
    early_shedding: bool = Field(True, description="Refuse queued work that cannot end in time.")
    rate_limit: RateLimit = RateLimit()
    hedging: Hedging = Hedging()
    breaker: Breaking = Breaking()
    isolated: tuple[Name, ...] = Field(
        (), max_length=MAX_REPLICAS, description="Instances that get no work while others can."
    )
    hung_after_s: float | None = Field(
        None, ge=0.05, le=86_400, description="A longer call is hung. Unset: learned, 30 or more."
    )
    fallback: Fallback = Fallback()
    dead_letters: DeadLetters = DeadLetters()
    scaling: Scaling = Scaling()
    versions: Versions = Versions()
    feature_cache: FeatureCache = FeatureCache()
    telemetry: TelemetryBudget = TelemetryBudget()
