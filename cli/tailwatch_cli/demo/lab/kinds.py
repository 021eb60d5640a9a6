"""Every fault, under the name of the cause that an explanation should give for it.

A fault's strength is about how many times slower it makes the requests that it hits.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from tailwatch.conventions import Stage
from tailwatch_cli.demo import culprits
from tailwatch_cli.demo.faults import at_work
from tailwatch_cli.demo.lab import workload
from tailwatch_cli.demo.lab.caller import Oddity, Rush
from tailwatch_cli.demo.lab.service import COMPUTE, DATA, DEVICE, SCAN, Profile, Service, wait_until

UNKNOWN = "unknown"
STRENGTHS = {"low": 4, "medium": 10, "high": 30}
# Extra work hits only as many requests as this many cores can carry, or on a small machine every
# such fault would be CPU contention too.
SPARE_CORES = 0.45
SCORES_PER_MS = 16_000  # About how many are encoded and sent.
QUOTA_CORES = 0.3
PAGES_PER_MS = 16  # About how many are read back from disk, one at a time.

Active = AbstractContextManager[object]


@dataclass(frozen=True)
class Blow:
    service: Service
    strength: float
    victim: str  # A replica, for the faults that hit only one.

    @property
    def ms(self) -> float:
        """The time to add."""
        return (self.strength - 1) * self.service.profile.usual_ms

    @property
    def work_ms(self) -> float:
        """The time to add inside a replica. Requests queue behind it, which adds the rest."""
        return 0.8 * self.ms

    @property
    def ratio(self) -> float:
        return min(1, SPARE_CORES * 1000 / (self.service.profile.rate_per_s * self.work_ms))

    @property
    def pid(self) -> int:
        return self.service.pids()[self.victim]

    @property
    def pids(self) -> list[int]:
        return list(self.service.pids().values())


@dataclass(frozen=True)
class Fault:
    profile: Profile  # The service that has what this fault needs.
    cause: Callable[[Blow], Active]
    stage: Stage | None  # Where the time goes. None: wherever the replica happens to be.
    kinds: tuple[str, ...] = ()  # The right answers, where they are not its name.
    has_victim: bool = False


def _crowd(blow: Blow) -> Active:
    return at_work(culprits.crowd, blow.pid, round(6 + 1.2 * blow.strength), False)


def _quota(blow: Blow) -> Active:
    period_us = round(1000 * min(1000, 2 * blow.ms))
    return at_work(culprits.quota, blow.pids, round(QUOTA_CORES * period_us), period_us)


def _stream(blow: Blow) -> Active:
    return at_work(culprits.stream, blow.pids, min(1, 0.75 + blow.strength / 60))


def _reclaim(blow: Blow) -> Active:
    size_bytes = round(blow.work_ms * PAGES_PER_MS) << 12
    gap_s = max(0.02, blow.ms / 1000) * (1 if blow.service.profile.batch_size > 1 else 2)
    return at_work(culprits.reclaim, blow.pids, workload.WEIGHTS, size_bytes, gap_s)


def _hold_lock(blow: Blow) -> Active:
    return at_work(culprits.hold, str(blow.service.home / workload.LOCK), blow.ms / 600, 0.002)


def _flood(blow: Blow) -> Active:
    return at_work(culprits.flood, str(blow.service.home), 6, round(1 + blow.strength / 2) << 20)


def _pause(blow: Blow) -> Active:
    return at_work(culprits.pause, blow.pid, blow.ms / 600, blow.ms / 900)


def _delay_packets(blow: Blow) -> Active:
    return _set(blow.service.proxy, "delay_ms", blow.ms)


def _slow_store(blow: Blow) -> Active:
    return _set(blow.service.store, "delay_ms", blow.ms)


def _strangers(blow: Blow) -> Active:
    return _set(blow.service.caller, "stranger_ratio", min(1, 0.12 + blow.strength / 30))


def _large_inputs(blow: Blow) -> Active:
    return _odd(blow, rows=round(blow.work_ms / workload.ROW_MS))


def _hard_inputs(blow: Blow) -> Active:
    return _odd(blow, path_ms=blow.work_ms)


def _large_replies(blow: Blow) -> Active:
    return _odd(blow, scores=round(blow.work_ms * SCORES_PER_MS))


def _surge(blow: Blow) -> Active:
    return _rush(blow, blow.service.profile.replicas)


def _wait_for_batches(blow: Blow) -> Active:
    batching = {"max_size": 64, "max_wait_ms": 1.5 * blow.ms, "always_wait": True}
    usual = dict.fromkeys(batching) | {"max_size": blow.service.profile.batch_size}
    return _policy(blow, {"batching": batching}, {"batching": usual})


@contextmanager
def _favour_one(blow: Blow) -> Iterator[None]:
    """The other replicas stay up, and get nothing."""
    others = [each for each in blow.service.pids() if each != blow.victim]
    with _policy(blow, {"isolated": others}, {"isolated": None}), _rush(blow, 1):
        yield


@contextmanager
def _scale_down(blow: Blow) -> Iterator[None]:
    usual = blow.service.profile.replicas
    down, back = ({"scaling": {"replicas": count}} for count in (1, usual))
    with _policy(blow, down, back), _rush(blow, 1):
        yield
    wait_until(lambda: len(blow.pids) == usual, "the replicas to come back")


@contextmanager
def _start_cold(blow: Blow) -> Iterator[None]:
    """A replica restarts without its compiled kernels."""
    with blow.service.knobs(compile_ms=min(blow.ms, 0.6 * blow.ms + 10)):
        blow.service.restart(blow.victim)
        yield


def _deploy(blow: Blow) -> Active:
    """The old version stays loaded, for the rollback."""
    version = blow.service.release(detour_ms=blow.work_ms, detour_ratio=blow.ratio)
    new, old = {"1": 0, version: 1}, {"1": 1, version: None}
    return _policy(blow, {"versions": {"weights": new}}, {"versions": {"weights": old}})


def _unlisted(profile: Profile, stage: Stage, knob: str) -> Fault:
    def cause(blow: Blow) -> Active:
        can_bear_it = "sleep" in knob and blow.service.profile.batch_size > 1
        return blow.service.knobs(**{knob: blow.work_ms}, ratio=1 if can_bear_it else blow.ratio)

    return Fault(profile, cause, stage, (UNKNOWN,))


def _both(profile: Profile, *names: str) -> Fault:
    @contextmanager
    def cause(blow: Blow) -> Iterator[None]:
        with ExitStack() as active:
            for name in names:
                active.enter_context(FAULTS[name].cause(blow))
            yield

    return Fault(profile, cause, None, names, any(FAULTS[name].has_victim for name in names))


def _odd(blow: Blow, **how: Any) -> Active:
    return _set(blow.service.caller, "oddity", Oddity(blow.ratio, **how))


def _rush(blow: Blow, replicas: int) -> Active:
    capacity_per_s = replicas * 1000 / (blow.service.profile.costs.device_ms + 0.5)
    return _set(blow.service.caller, "rush", Rush(capacity_per_s, replicas * blow.strength))


@contextmanager
def _set(thing: object, name: str, value: object) -> Iterator[None]:
    usual = getattr(thing, name)
    setattr(thing, name, value)
    try:
        yield
    finally:
        setattr(thing, name, usual)


@contextmanager
def _policy(blow: Blow, change: dict[str, Any], undo: dict[str, Any]) -> Iterator[None]:
    blow.service.change(change)
    try:
        yield
    finally:
        blow.service.change(undo)


FAULTS = {
    "cpu.contention": Fault(COMPUTE, _crowd, None, has_victim=True),
    "cpu.limit": Fault(DATA, _quota, None),
    "memory.bandwidth": Fault(SCAN, _stream, Stage.MODEL),
    "memory.pressure": Fault(DATA, _reclaim, Stage.MODEL),
    "lock.contention": Fault(COMPUTE, _hold_lock, Stage.MODEL),
    "disk.io": Fault(DATA, _flood, Stage.MODEL),
    "network.delay": Fault(DEVICE, _delay_packets, Stage.NETWORK),
    "replica.hot": Fault(DEVICE, _favour_one, Stage.QUEUE, has_victim=True),
    "queue.overload": Fault(DEVICE, _surge, Stage.QUEUE),
    "queue.batch_wait": Fault(DEVICE, _wait_for_batches, Stage.QUEUE),
    "input.size": Fault(DATA, _large_inputs, Stage.MODEL),
    "model.path": Fault(COMPUTE, _hard_inputs, Stage.MODEL),
    "features.delay": Fault(DEVICE, _slow_store, Stage.FEATURES),
    "features.cache_miss": Fault(DATA, _strangers, Stage.FEATURES),
    "serialization": Fault(COMPUTE, _large_replies, Stage.SERIALIZE),
    "scaling.cold_start": Fault(COMPUTE, _start_cold, Stage.MODEL, has_victim=True),
    "scaling.down": Fault(DEVICE, _scale_down, Stage.QUEUE),
    "process.pause": Fault(DEVICE, _pause, None, has_victim=True),
    "deploy.version": Fault(COMPUTE, _deploy, Stage.MODEL),
    "unlisted.preprocess_work": _unlisted(COMPUTE, Stage.PREPROCESS, "preprocess_work_ms"),
    "unlisted.model_sleep": _unlisted(COMPUTE, Stage.MODEL, "model_sleep_ms"),
    "unlisted.postprocess_sleep": _unlisted(DATA, Stage.POSTPROCESS, "postprocess_sleep_ms"),
}
FAULTS |= {
    "+".join(names): _both(profile, *names)
    for profile, *names in (
        (COMPUTE, "cpu.contention", "features.delay"),
        (DATA, "disk.io", "features.cache_miss"),
        (DEVICE, "network.delay", "process.pause"),
    )
}
