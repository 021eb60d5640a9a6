"""A model as it is now, for the control API and for telemetry."""

from itertools import groupby
from typing import TYPE_CHECKING

from tailwatch.control import ReplicaState, ServerState
from tailwatch.scheduling.messages import FIRST_REMOTE, Phase
from tailwatch_server.driver import Driver
from tailwatch_server.telemetry.facts import ReplicaStatus, Status

if TYPE_CHECKING:
    from tailwatch_server.deployment import Deployment


def state_of(model: "Deployment") -> ServerState:
    settings, drivers = model.settings, model.intake.drivers
    return ServerState(
        model=model.name,
        revision=settings.revision,
        policy=settings.policy,
        setup=settings.setup,
        replicas=[replica for driver in model.running for replica in _replicas(driver)],
        waiting=sum(driver.scheduler.waiting for driver in model.running),
        loaded_versions=list(drivers),
        available_versions=list(model.source.versions()),
        has_fallback_model=model.ends.fallback_model is not None,
        dead_letters=len(model.ends.dead_letters.letters),
        state_file=str(settings.path),
        unsaved=settings.unsaved,
    )


def status_of(model: "Deployment") -> Status:
    """Replicas that warm up or drain are left out, since their successors share their ids."""
    return Status(
        model.settings.policy,
        sum(driver.scheduler.waiting for driver in model.running),
        [
            ReplicaStatus(r.instance, r.version, r.pid, _is_up(r), r.outstanding, breaker=r.breaker)
            for driver in model.intake.drivers.values()
            for r in _replicas(driver)
        ],
        model.features.status() if model.features else None,
    )


def _is_up(replica: ReplicaState) -> bool:
    """In telemetry a stall must not look like a restart."""
    return replica.phase != Phase.STARTING


def _replicas(driver: Driver) -> list[ReplicaState]:
    """A remote node is one entry, however many slots it has."""
    held = driver.replicas
    if not held:
        return []
    statuses = sorted(
        (each for each in driver.scheduler.replicas() if each.replica in held),
        key=lambda each: each.replica,
    )
    states = []
    for instance, group in groupby(statuses, lambda each: held[each.replica].instance):
        slots = list(group)
        best = min(slots, key=lambda each: (each.phase is Phase.STARTING, each.breaker != "closed"))
        state = ReplicaState(
            instance=instance,
            pid=held[best.replica].pid,
            ready=driver.scheduler.is_up(best.replica) and not all(s.stalled for s in slots),
            outstanding=sum(each.outstanding for each in slots),
            version=driver.version,
            phase=Phase.DRAINING if driver.retired else best.phase,
            breaker=best.breaker,
            isolated=best.isolated,
            remote=best.replica >= FIRST_REMOTE,
            slowness=best.slowness,
            start_up_s=held[best.replica].start_up_s,
        )
        states.append(state)
    return states
