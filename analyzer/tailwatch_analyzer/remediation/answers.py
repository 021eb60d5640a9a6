"""For each kind of cause, the actions that may answer it on a `tailwatch serve`, best first."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from tailwatch.api import Cause, Explanation
from tailwatch.control import ReplicaState, ServerState
from tailwatch.conventions import Stage
from tailwatch.policy import MAX_REPLICAS, Batching, Routing
from tailwatch_analyzer.diagnosis.kinds import Kind
from tailwatch_analyzer.remediation.changes import short
from tailwatch_analyzer.wording import milliseconds

STOPGAP_S = 900  # How long something lasts that turns callers away.
LONG_LIFE_S = 600
HEDGED_RATIO = 0.05


@dataclass(frozen=True)
class Answer:
    title: str
    reason: str
    change: dict[str, Any] = field(default_factory=dict)
    restart: str | None = None
    stopgap: bool = False  # It costs answers, so it expires, and its verdict does not undo it.


@dataclass(frozen=True)
class Situation:
    cause: Cause
    explanation: Explanation
    server: ServerState

    @property
    def serving(self) -> list[ReplicaState]:
        return [each for each in self.server.replicas if each.phase == "serving"]

    @property
    def suspect(self) -> ReplicaState | None:
        name = self.cause.instance
        return next((e for e in self.serving if name in (e.instance, _short(e))), None)


def _steer(now: Situation) -> Iterator[Answer]:
    is_uneven = now.cause.instance is not None or now.cause.stage is Stage.QUEUE
    is_uneven |= now.cause.kind in (Kind.INPUT_SIZE, Kind.MODEL_PATH)
    if is_uneven and len(now.serving) > 1 and now.server.policy.routing is Routing.ROUND_ROBIN:
        yield Answer(
            "Route by least outstanding requests",
            "Round-robin gives a slow replica its full share, and those requests queue behind it. "
            "Least outstanding sends each request to a replica that is free.",
            {"routing": Routing.LEAST_OUTSTANDING.value},
        )


def _isolate(now: Situation) -> Iterator[Answer]:
    others = [each for each in now.serving if each != now.suspect and not each.isolated]
    if now.suspect and not now.suspect.isolated and others:
        yield Answer(
            f"Take {_short(now.suspect)} out of service",
            f"It stays up, and the other {len(others)} take its traffic if they have room.",
            {"isolated": [*now.server.policy.isolated, now.suspect.instance]},
        )


def _readmit(now: Situation) -> Iterator[Answer]:
    if idle := [_short(each) for each in now.serving if each.isolated]:
        reason = "An isolated replica gets no work, so the others carry all of it."
        yield Answer(f"Put {', '.join(idle)} back in service", reason, {"isolated": []})


def _restart(now: Situation) -> Iterator[Answer]:
    if now.suspect and not now.suspect.remote:
        reason = "It finishes its work first. That cures a fault inside the process, not beside it."
        yield Answer(f"Restart {_short(now.suspect)}", reason, restart=now.suspect.instance)


def _hedge(now: Situation) -> Iterator[Answer]:
    if len(now.serving) > 1 and not now.server.policy.hedging.budget_ratio:
        reason = f"Up to {HEDGED_RATIO:.0%} of requests run again on an idle replica when held up."
        yield Answer("Hedge slow requests", reason, {"hedging.budget_ratio": HEDGED_RATIO})


def _stop_waiting(now: Situation) -> Iterator[Answer]:
    if wait_ms := now.server.policy.batching.max_wait_ms:
        yield Answer(
            "Stop waiting for batches to fill",
            f"Requests wait up to {milliseconds(wait_ms)} for others. "
            "Without that wait, batches still grow by themselves under load.",
            {"batching.max_wait_ms": 0},
        )


def _batch_more(now: Situation) -> Iterator[Answer]:
    if (size := now.server.policy.batching.max_size) < (usual := Batching().max_size):
        reason = f"Batches are limited to {size}. Larger ones clear a queue faster."
        yield Answer(f"Allow batches of up to {usual}", reason, {"batching.max_size": usual})


def _scale_up(now: Situation) -> Iterator[Answer]:
    local = [each.version for each in now.serving if not each.remote]
    count = max(map(local.count, local), default=0)
    usual = sum(
        each.normal.requests > 0 and not each.instance.endswith("/front")
        for each in now.explanation.replicas
    )
    wanted = min(usual if usual > count else 2 * count, MAX_REPLICAS)
    if wanted > max(count, now.server.policy.scaling.replicas or 0):
        change = {"scaling.replicas": wanted}
        if (now.server.policy.scaling.max_replicas or wanted) < wanted:
            change["scaling.max_replicas"] = wanted
        reason = f"{count} serve now. More help only if the host has cores or devices to spare."
        yield Answer(f"Run {wanted} replicas", reason, change)


def _shed(now: Situation) -> Iterator[Answer]:
    normal_ms, during_ms = now.explanation.normal.p99_ms, now.explanation.during.p99_ms
    if normal_ms and during_ms and 3 * normal_ms < min(during_ms, now.server.policy.deadline_ms):
        deadline_ms = max(round(3 * normal_ms), 1)
        yield Answer(
            f"Refuse what cannot end in {milliseconds(deadline_ms)}",
            "This is no cure: some callers get a quick refusal, so that the rest are on time.",
            {"deadline_ms": deadline_ms, "early_shedding": True},
            stopgap=True,
        )


def _cache(now: Situation) -> Iterator[Answer]:
    cache = now.server.policy.feature_cache
    if not cache.enabled:
        reason = "Every request now waits for the feature store."
        yield Answer("Turn on the feature cache", reason, {"feature_cache.enabled": True})
    elif cache.stale_s < LONG_LIFE_S:
        yield Answer(
            "Serve cached features while they are fetched again",
            f"They may then be {LONG_LIFE_S // 60} minutes older. It is no help with new keys.",
            {"feature_cache.stale_s": LONG_LIFE_S},
        )


def _keep_a_spare(now: Situation) -> Iterator[Answer]:
    if not now.server.policy.scaling.spares:
        reason = "It takes over at once the next time that a replica is needed."
        yield Answer("Keep a warm spare", reason, {"scaling.spares": 1})


def _roll_back(now: Situation) -> Iterator[Answer]:
    def age(version: str) -> tuple[int, str]:
        return len(version), version

    server = now.server
    weights = server.policy.versions.weights or dict.fromkeys(server.loaded_versions[:1], 1.0)
    newest = max(filter(weights.__getitem__, weights), key=age, default="")
    for versions in (server.loaded_versions, server.available_versions):
        if older := [each for each in versions if age(each) < age(newest)]:
            yield Answer(
                f"Go back to version {(before := max(older, key=age))}",
                f"Version {newest} stops getting traffic once that one is warm.",
                {"versions.weights": {before: 1}},
            )
            return


def _fall_back(now: Situation) -> Iterator[Answer]:
    if now.server.has_fallback_model and not now.server.policy.fallback.enabled:
        reason = "This is no cure: callers get the fallback model's answer in place of an error."
        yield Answer("Turn on the fallback", reason, {"fallback.enabled": True}, stopgap=True)


def _short(replica: ReplicaState) -> str:
    return short(replica.instance)


_AROUND_IT = (_steer, _isolate)
ANSWERS: dict[Kind, tuple[Callable[[Situation], Iterator[Answer]], ...]] = {
    Kind.CPU_CONTENTION: _AROUND_IT,
    Kind.CPU_LIMIT: _AROUND_IT,
    Kind.CPU_SATURATION: _AROUND_IT,
    Kind.MEMORY_BANDWIDTH: _AROUND_IT,
    Kind.MEMORY_PRESSURE: (*_AROUND_IT, _restart),
    Kind.LOCK_CONTENTION: (*_AROUND_IT, _restart),
    Kind.GPU_CONTENTION: _AROUND_IT,
    Kind.GPU_THROTTLING: _AROUND_IT,
    Kind.GPU_KV_CACHE: (_steer, _shed),
    Kind.DISK_IO: _AROUND_IT,
    Kind.NETWORK_DELAY: _AROUND_IT,  # Only where one replica has it, as a remote node may.
    Kind.REPLICA_HOT: (_readmit, _steer),
    Kind.QUEUE_OVERLOAD: (_readmit, _batch_more, _scale_up, _steer, _shed),
    Kind.QUEUE_BATCH_WAIT: (_stop_waiting,),
    Kind.INPUT_SIZE: (_steer,),
    Kind.MODEL_PATH: (_steer,),
    Kind.FEATURES_DELAY: (_cache,),
    Kind.FEATURES_CACHE_MISS: (_cache,),
    Kind.SERIALIZATION: (),
    Kind.SCALING_COLD_START: (_steer, _keep_a_spare),
    Kind.SCALING_DOWN: (_scale_up, _batch_more),
    Kind.PROCESS_PAUSE: (*_AROUND_IT, _hedge, _restart),
    Kind.DEPLOY_VERSION: (_roll_back,),
    Kind.DEPENDENCY_UNTRACED: (),
    Kind.ERRORS: (_isolate, _restart, _fall_back),
    Kind.UNKNOWN: (*_AROUND_IT, _restart),
}
QUEUEING = (_steer, _stop_waiting, _batch_more)


def answers(now: Situation) -> list[Answer]:
    makers = ANSWERS[Kind(now.cause.kind)]
    if now.cause.kind == Kind.UNKNOWN and now.cause.stage is Stage.QUEUE:
        makers = (*QUEUEING, _isolate)
    return [answer for make in makers for answer in make(now)]
