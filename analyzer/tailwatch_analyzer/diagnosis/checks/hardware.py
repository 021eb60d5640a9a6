"""The CPU, memory, disk and locks.

A replica's own gauges decide where it has them, and must account for the time that it lost. A
host's may be a coincidence, so they count only in their absence, and must be far from normal.
"""

import numpy as np

from tailwatch.conventions import Metric, Stage
from tailwatch_analyzer.diagnosis.case import COMPUTING, EVERY_STAGE, WORK, Case
from tailwatch_analyzer.diagnosis.checks.calls import jitter
from tailwatch_analyzer.diagnosis.evidence import GROWN, Finding
from tailwatch_analyzer.diagnosis.kinds import Kind
from tailwatch_analyzer.diagnosis.resources import Reading

WAITS = (
    *(Metric.REPLICA_RUN_QUEUE, Metric.REPLICA_LOCK_WAIT),
    *(Metric.REPLICA_DISK_WAIT, Metric.REPLICA_STOPPED),
)
LEAST_WAIT = 0.05  # Of a replica's time. It is one look in a second.
ENOUGH_OF_THE_LOSS = 0.4
STALLED = 0.1  # The rise in a host's pressure that counts.
FULL = 0.9
PAGING_PER_S = 20


def cpu_limit(case: Case) -> Finding | None:
    # The gauge of throttling often begins with the quota, and then has no past.
    throttled = [
        each
        for each in case.gauges.all(Metric.CONTAINER_THROTTLED)
        if each.during >= 0.25 and not each.rise < 0.2
    ]
    if throttled:
        return found(Kind.CPU_LIMIT, _starved(case), max(throttled, key=lambda each: each.during))
    # A starved container is slow to take and answer calls, which looks like the network.
    used = case.gauges.risen(Metric.CONTAINER_CPU, by=0.4, to=0.6)
    stages = EVERY_STAGE - ({Stage.FEATURES} if case.slower & COMPUTING else set())
    return found(Kind.CPU_LIMIT, stages, used) if used else None


def cpu_contention(case: Case) -> Finding | None:
    if waiting := own_wait(case, Metric.REPLICA_RUN_QUEUE):
        ran = case.gauges.beside(waiting, Metric.REPLICA_CPU)
        if not ran or not ran[0].normal > 0 < ran[0].during:
            return found(Kind.CPU_CONTENTION, _starved(case), waiting)
        # A busier replica waits more too. What counts is the wait for each second that it runs.
        factor = (1 + waiting.during / ran[0].during) / (1 + waiting.normal / ran[0].normal)
        # Where it also computes for longer, the larger part decides.
        if factor >= GROWN and not (factor**2 < case.slowdown(WORK) and burns_cpu(case)):
            return found(Kind.CPU_CONTENTION, _starved(case), waiting, *ran, factor=factor)
    stolen = case.gauges.risen(Metric.HOST_STEAL, by=0.15, to=0.2)
    return found(Kind.CPU_CONTENTION, _starved(case), stolen) if stolen else None


def crowded_host(case: Case) -> Finding | None:
    """Contention if tasks are seen to wait for cores. Saturation if they are only all in use."""
    gauges = case.gauges
    if gauges.all(Metric.REPLICA_RUN_QUEUE) or case.traffic.growth > 1:
        return None
    full = gauges.risen(Metric.HOST_CPU, by=0.25, to=FULL)
    stalled = gauges.risen(Metric.HOST_CPU_PRESSURE, by=0.25)
    queued = gauges.risen(Metric.HOST_RUN_QUEUE, by=1)
    queued = queued if queued and queued.during >= 2 * queued.normal else None
    if not case.slower & COMPUTING or not (readings := list(filter(None, [stalled, queued, full]))):
        return None
    kind = Kind.CPU_CONTENTION if stalled or queued else Kind.CPU_SATURATION
    return found(kind, _starved(case), *readings)


def memory_pressure(case: Case) -> Finding | None:
    gauges = case.gauges
    stalled = gauges.risen(Metric.HOST_MEMORY_PRESSURE, by=STALLED)
    paging = gauges.risen(Metric.REPLICA_MAJOR_FAULTS, by=PAGING_PER_S)
    refaults = gauges.risen(Metric.HOST_REFAULTS, by=PAGING_PER_S)
    on_disk = own_wait(case, Metric.REPLICA_DISK_WAIT)
    if paging:
        holds = bool(on_disk or stalled or refaults)
    else:
        holds = bool(stalled and (on_disk or not gauges.all(Metric.REPLICA_MAJOR_FAULTS)))
    readings = filter(None, [paging, stalled, on_disk, refaults])
    return found(Kind.MEMORY_PRESSURE, COMPUTING, *readings) if holds else None


def disk_io(case: Case) -> Finding | None:
    stalled = case.gauges.risen(Metric.HOST_IO_PRESSURE, by=STALLED)
    slow_disk = case.gauges.risen(Metric.HOST_DISK_LATENCY, by=0.001)
    has_own = case.gauges.all(Metric.REPLICA_DISK_WAIT)
    waiting = own_wait(case, Metric.REPLICA_DISK_WAIT) if has_own else stalled
    if not waiting or not (has_own or case.slower & COMPUTING):
        return None
    return found(
        Kind.DISK_IO, COMPUTING, waiting, *filter(None, [stalled if has_own else None, slow_disk])
    )


def lock_contention(case: Case) -> Finding | None:
    waiting = own_wait(case, Metric.REPLICA_LOCK_WAIT)
    # A thread that waits for its own workers or for the GPU sleeps on a futex too.
    if not waiting or burns_cpu(case):
        return None
    return found(Kind.LOCK_CONTENTION, COMPUTING, waiting)


def memory_bandwidth(case: Case) -> Finding | None:
    """Waiting for memory counts as running, so the same work takes more CPU time."""
    slowed = case.gauges.fallen(Metric.HOST_MEMORY_SPEED, GROWN)
    traffic = case.gauges.risen(Metric.HOST_MEMORY_BANDWIDTH, by=1e9)
    traffic = traffic if traffic and traffic.during >= 2 * traffic.normal else None
    if not (slowed or traffic) or burns_cpu(case) is False or not case.slower & WORK:
        return None
    # It cannot slow the work much more than it slows a plain read.
    if slowed and case.slowdown(WORK) > 2 * slowed.normal / slowed.during:
        return None
    return found(Kind.MEMORY_BANDWIDTH, WORK, *filter(None, [slowed, traffic]))


def own_wait(case: Case, metric: Metric) -> Reading | None:
    """The reading, if this is the wait of the replica that grew most, and it grew by enough."""
    risen = (case.gauges.risen(each, by=LEAST_WAIT) for each in WAITS)
    waits = {each.metric: each for each in risen if each}
    # Waiting for a core comes with most other trouble, so it does not hide another wait.
    rivals = [each.rise for each in waits.values() if each.metric is not Metric.REPLICA_RUN_QUEUE]
    own = waits.get(metric)
    if not own or own.rise < max([*rivals, ENOUGH_OF_THE_LOSS * _lost(case)]):
        return None
    # Locks and disks are met in its work, so more work alone makes it wait for them more.
    in_work = metric in (Metric.REPLICA_LOCK_WAIT, Metric.REPLICA_DISK_WAIT)
    return None if in_work and not case.slower & COMPUTING else own


def found(
    kind: Kind, stages: frozenset[Stage], *readings: Reading, factor: float | None = None
) -> Finding:
    """The first reading is the deciding one."""
    first, evidence = readings[0], [each.evidence for each in readings]
    return Finding(kind, stages, first.fact, evidence, factor, first.place if first.apart else None)


def _starved(case: Case) -> frozenset[Stage]:
    """A process that lacks CPU is also late, now and then, to read what has come."""
    late = Stage.NETWORK in case.slower and case.slower & WORK and not case.calls and jitter(case)
    return COMPUTING | {Stage.NETWORK} if late else COMPUTING


def _lost(case: Case) -> float:
    """The share of a replica's time that its work takes beyond what like work took."""
    return float(np.clip(case.busy - case.busy_with(case.like_ms), 0, 1))


def burns_cpu(case: Case) -> bool | None:
    """Whether the lost time was spent running. None: it cannot be told."""
    ran = [each for each in case.gauges.all(Metric.REPLICA_CPU) if each.normal > 0]
    if not ran:
        return None
    # Its share of the traffic may have changed, so CPU time is set against the work done.
    extra = max(each.during - each.normal * case.crowding for each in ran)
    return extra >= ENOUGH_OF_THE_LOSS * _lost(case)
