"""The GPU. Its utilization says only that some kernel ran, and not whose."""

from tailwatch.conventions import Metric, Stage
from tailwatch_analyzer.diagnosis.case import Case
from tailwatch_analyzer.diagnosis.checks.hardware import FULL, found
from tailwatch_analyzer.diagnosis.evidence import Finding
from tailwatch_analyzer.diagnosis.kinds import Kind
from tailwatch_analyzer.diagnosis.resources import Reading

A_CONTEXT = 0.003  # The least that a new process takes of a GPU's memory: 240 MB of 80 GB.
CLOCK_FALL = 1.1


def gpu_throttling(case: Case) -> Finding | None:
    """A busy GPU often touches its power cap, so the clock must have fallen by enough."""
    if not (stages := _on_the_gpu(case)):
        return None
    gauges = case.gauges
    flag = gauges.risen(Metric.GPU_THROTTLED, by=0.25)
    if not gauges.all(Metric.GPU_CLOCK):
        alone = flag and not _newcomer(case) and case.traffic.growth == 1
        return found(Kind.GPU_THROTTLING, stages, flag) if flag and alone else None
    if not (clock := gauges.fallen(Metric.GPU_CLOCK, CLOCK_FALL)):
        return None
    factor = clock.normal / clock.during
    # An idle GPU lowers its clock too.
    working = any(each.rise >= 0 for each in gauges.beside(clock, Metric.GPU))
    if not (flag or working) or factor**2 < case.slowdown(stages):
        return None
    others = gauges.beside(clock, Metric.GPU_THROTTLED, Metric.GPU_TEMPERATURE, Metric.GPU_POWER)
    return found(Kind.GPU_THROTTLING, stages, clock, *others, factor=factor)


def gpu_contention(case: Case) -> Finding | None:
    if not (stages := _on_the_gpu(case)):
        return None
    gauges = case.gauges
    if newcomer := _newcomer(case):
        uses = gauges.beside(newcomer, Metric.GPU)
        # Under MIG there is no such reading. A process that only holds memory slows nobody.
        if all(each.during >= FULL or each.rise >= 0.1 for each in uses):
            memory = gauges.beside(newcomer, Metric.GPU_MEMORY)
            return found(Kind.GPU_CONTENTION, stages, newcomer, *uses, *memory)
    if case.traffic.growth > 1:
        return None
    for use in sorted(gauges.all(Metric.GPU), key=lambda each: -each.during):
        memory = [each for each in gauges.beside(use, Metric.GPU_MEMORY) if each.rise >= A_CONTEXT]
        # In some containers the driver counts no processes at all.
        counts = [each for each in gauges.beside(use, Metric.GPU_PROCESSES) if each.during]
        shared = any(each.during > each.replicas for each in counts)
        filled = use.during >= FULL > use.normal * case.crowding and use.rise >= 0.1
        busier = use.during - use.normal * case.crowding >= 0.25
        if (
            (memory and (use.during >= FULL or busier))
            or (shared and (filled or busier))
            or (filled and not counts)
        ):
            return found(Kind.GPU_CONTENTION, stages, use, *counts, *memory)
    return None


def kv_cache(case: Case) -> Finding | None:
    waiting = case.gauges.risen(Metric.REPLICA_WAITING, by=1)
    for cache in sorted(case.gauges.all(Metric.REPLICA_KV_CACHE), key=lambda each: -each.during):
        if cache.during >= FULL and (waiting or cache.rise >= 0.1):
            # Preempted requests are computed again, which shows as time in the model.
            stages = _on_the_gpu(case) | {Stage.QUEUE}
            readings = filter(None, [cache, waiting])
            return found(Kind.GPU_KV_CACHE, stages, *readings, factor=case.whole_slowdown)
    return None


def _on_the_gpu(case: Case) -> frozenset[Stage]:
    """The slower stages that the GPU's work may be in."""
    return case.slower & {Stage.MODEL if case.reports(Stage.MODEL) else Stage.OTHER}


def _newcomer(case: Case) -> Reading | None:
    more = case.gauges.risen(Metric.GPU_PROCESSES, by=0.5)
    added = case.traffic.replicas - case.traffic.answered.normal["instance"].nunique()
    return more if more and (more.rise > added or more.during > more.replicas) else None
