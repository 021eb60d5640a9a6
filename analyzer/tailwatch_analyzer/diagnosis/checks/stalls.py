"""Slowness that strikes some requests and spares others: pauses, and a slow path in the model."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from tailwatch.conventions import NS_PER_MS, Metric, Stage
from tailwatch_analyzer.diagnosis.case import (
    COMPUTING,
    LEAST_ROWS,
    STAGES,
    WORK,
    Case,
    Mask,
    total,
)
from tailwatch_analyzer.diagnosis.checks.hardware import burns_cpu, found, own_wait
from tailwatch_analyzer.diagnosis.evidence import Finding, figure, quantile
from tailwatch_analyzer.diagnosis.kinds import Kind
from tailwatch_analyzer.diagnosis.traffic import span_s
from tailwatch_analyzer.wording import milliseconds, percent

LEAST_STALL_MS = 50  # A shorter one may be the scheduler's doing.
STALL_RATIO = 5  # Times the normal p90, and times its replica's quickest tenth.
LEAST_VICTIMS = 3
MISSED = 8  # So many stored requests should have ended in a stall: chance leaves 1 in 3,000 empty.


class Stall(NamedTuple):
    length_ms: float
    stage: Stage  # Where its first victim lost the time.
    deaf: bool  # No request was even taken in.


def stopped(case: Case) -> Finding | None:
    reading = own_wait(case, Metric.REPLICA_STOPPED)
    if not reading:
        return None
    stalls, struck = _stalls(case)
    stages = case.stages_of(struck) | {Stage.QUEUE} if stalls else COMPUTING
    return found(Kind.PROCESS_PAUSE, stages, reading, factor=case.whole_slowdown)


def pauses(case: Case) -> Finding | None:
    """A replica completes nothing while requests are in it, and is as quick as ever in between.

    One slow request can hold a replica up in the same way. But then it is always in the same
    stage, and other requests are still taken in.
    """
    stalls, struck = _stalls(case)
    stages = case.stages_of(struck) & case.grown
    if not stalls or not stages or (struck & case.slow_in(stages)).sum() < LEAST_VICTIMS:
        return None
    stage, count = Counter(each.stage for each in stalls).most_common(1)[0]
    if stage is not Stage.QUEUE and count > 0.75 * len(stalls):
        # Where one stage is most of a request, a pause would strike there too.
        is_most = total(case.usual_ms, {stage}).sum() > case.usual_ms.sum() / 2
        if not is_most or sum(each.deaf for each in stalls) < len(stalls) / 2:
            return None
    lengths_ms = [each.length_ms for each in stalls]
    length = figure("Median length of a pause", None, np.median(lengths_ms), "ms", len(stalls))
    counted = figure("Pauses", None, len(stalls), "", len(case.during))
    times = "once" if len(stalls) == 1 else f"{len(stalls)} times"
    fact = (
        f"it stood still {times} in {span_s(case.during):.0f} s, for {milliseconds(length.during)}"
    )
    return Finding(Kind.PROCESS_PAUSE, stages, fact, [length, counted], case.whole_slowdown)


def model_path(case: Case) -> Finding | None:
    """The model computes more for inputs of the same size."""
    if Stage.MODEL not in case.slower or case.traffic.growth > 1:
        return None
    took_ms, like_ms = (total(each, {Stage.MODEL}) for each in (case.actual_ms, case.like_ms))
    # With no CPU reading, nothing says that the time was spent computing.
    if not burns_cpu(case):
        return None
    # A thread spins while it waits for a GPU, which may be at another's work.
    counts = case.gauges.all(Metric.GPU_PROCESSES)
    alone = counts and all(0 < each.during <= each.replicas for each in counts)
    if case.gauges.risen(Metric.GPU, by=0.1) and not alone:
        return None
    own = np.ones_like(case.focus) if case.counted.mean() < 1 else case.focus
    slow = own & (took_ms > 2 * like_ms)
    share = float(case.mean(slow.astype(float), own))
    if slow.sum() < LEAST_ROWS:
        return None
    cost = figure(
        "Time in the model on the slow path",
        float(case.mean(like_ms, slow)),
        float(case.mean(took_ms, slow)),
        "ms",
        int(slow.sum()),
    )
    taking = figure("Requests on the slow path", None, share, "%", int(own.sum()))
    ran = max(case.gauges.all(Metric.REPLICA_CPU), key=lambda each: each.rise)
    fact = f"it computes longer for {percent(share)} of requests, whose inputs are no larger"
    return Finding(Kind.MODEL_PATH, {Stage.MODEL}, fact, [cost, taking, ran.evidence])


def _stalls(case: Case) -> tuple[list[Stall], Mask]:
    """The stalls, and the requests that were caught in one or in the backlog that it left."""
    stalls: list[Stall] = []
    struck = np.zeros(len(case.during), bool)
    if case.view.of_tokens or (case.during["trace_id"] == "").all():
        return stalls, struck
    least_ms = max(LEAST_STALL_MS, STALL_RATIO * quantile(case.normal, "time_ms", 90))
    origin_ns = case.during["start_ns"].min()
    times_ms = (case.during[["start_ns", "end_ns"]].to_numpy() - origin_ns) / NS_PER_MS
    lost_ms = case.actual_ms - case.like_ms
    lost_ms[:, STAGES.index(Stage.QUEUE)] = 0  # It may have queued behind the stall before.
    usual_ms = case.like_ms.sum(axis=1)
    for rows in case.during.groupby("instance").indices.values():
        rows = rows[np.argsort(times_ms[rows, 1])]
        starts, ends = times_ms[rows].T
        first_start = np.minimum.accumulate(starts[::-1])[::-1]
        since = np.maximum(first_start, np.concatenate([[0], ends[:-1]]))
        arrivals = np.sort(starts)
        # Where few requests are stored, a busy replica has gaps between them too.
        skipped_ms = (case.weights[rows] - 1) * total(case.like_ms[rows], WORK)
        least = max(least_ms, STALL_RATIO * np.quantile(ends - starts, 0.1))
        least += MISSED * np.median(skipped_ms / case.together[rows])
        for at in np.flatnonzero(ends - since >= np.maximum(least, 3 * usual_ms[rows])):
            length_ms = ends[at] - since[at]
            inside = np.searchsorted(
                arrivals, [since[at] + length_ms / 10, ends[at] - length_ms / 10]
            )
            expected = len(rows) * length_ms / (ends[-1] - arrivals[0])
            deaf = inside[0] == inside[1] and expected >= MISSED / 2
            own_ms = lost_ms[rows[at]]
            stage = STAGES[own_ms.argmax()] if own_ms.max() >= length_ms / 2 else Stage.QUEUE
            stalls.append(Stall(length_ms, stage, bool(deaf)))
            struck[rows[at : np.searchsorted(ends, ends[at] + length_ms, "right")]] = True
    return stalls, struck
