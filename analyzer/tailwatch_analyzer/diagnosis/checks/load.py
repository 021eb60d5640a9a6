"""Why requests queue when the server is no slower: more work, fewer replicas, or a batch's wait."""

import numpy as np
import pandas as pd

from tailwatch.api import Evidence
from tailwatch.conventions import Metric, Stage
from tailwatch_analyzer.diagnosis.case import EVERY_STAGE, STAGES, WORK, Case, total
from tailwatch_analyzer.diagnosis.evidence import (
    GROWN,
    Finding,
    against_normal,
    figure,
    more_often,
    most_telling,
    quantile,
    said,
)
from tailwatch_analyzer.diagnosis.kinds import Kind
from tailwatch_analyzer.diagnosis.resources import gauges_of
from tailwatch_analyzer.diagnosis.scene import Contrast
from tailwatch_analyzer.diagnosis.traffic import span_s

SATURATED = 0.8  # Of a replica's time. Queues grow steeply from here.
COULD_QUEUE = 0.3  # Below this, more traffic hardly makes a request wait.
ENOUGH_FOR_EACH = 10  # Requests that a replica would have had, before its absence means anything.
SIZES = {"input_size": "input size", "output_tokens": "answer length"}


def larger_inputs(case: Case) -> Finding | None:
    if not (grew := [size for column in case.view.sizes if (size := _larger(case, column))]):
        return None
    # The time that sizes account for is no more than was really spent.
    credited_ms = case.mean(np.minimum(case.sized_ms, case.actual_ms), case.focus)
    usual_ms, actual_ms = (case.mean(each, case.focus) for each in (case.usual_ms, case.actual_ms))
    by_size = (credited_ms - usual_ms > (actual_ms - usual_ms) / 4) & (actual_ms > usual_ms)
    stages = {stage for stage, is_by_size in zip(STAGES, by_size, strict=True) if is_by_size}
    factor = float(credited_ms[by_size].sum() / max(usual_ms[by_size].sum(), 1e-3))
    if factor < GROWN or credited_ms[by_size].sum() - usual_ms[by_size].sum() < usual_ms.sum() / 10:
        return None
    grew.sort(key=lambda each: (each.normal or 0) / each.during)
    title = "Longer answers" if SIZES["output_tokens"] in grew[0].what else None
    return Finding(
        Kind.INPUT_SIZE, {*stages, Stage.QUEUE}, said(grew[0]), grew, factor, title=title
    )


def overload(case: Case) -> Finding | None:
    traffic = case.traffic
    if traffic.growth == 1 or not (stages := _crowded(case, traffic.per_s / traffic.replicas)):
        return None
    fact = f"requests arrive at {against_normal(traffic.evidence)}"
    return Finding(
        Kind.QUEUE_OVERLOAD, stages, fact, [traffic.evidence, *_backlog(case)], traffic.growth
    )


def fewer_replicas(case: Case) -> Finding | None:
    before, during = case.traffic.answered.normal, case.traffic.answered.during
    # In the thick of it: one that leaves still finishes what it has, and one may have come back.
    since_ns, until_ns = _thick_of_it(case, 0.2)
    late = during["instance"][during["start_ns"].between(since_ns, until_ns)]
    earlier, serving = set(before["instance"].unique()), set(late.unique())
    if len(serving) < len(earlier):
        serving |= earlier & _standing_by(case, since_ns, until_ns)
    had, has = len(earlier), len(serving)
    if not 0 < has < had or len(late) < ENOUGH_FOR_EACH * had:
        return None
    if not (stages := _crowded(case, case.traffic.per_s / has)):
        return None
    count = figure("Replicas that serve", had, has, "", len(late))
    fact = f"{has} of its {had} replicas {'is' if has == 1 else 'are'} left"
    evidence = [count, case.traffic.evidence, *_backlog(case)]
    return Finding(Kind.SCALING_DOWN, stages, fact, evidence, had / has, instance="")


def hot_replica(case: Case) -> Finding | None:
    before, during = case.traffic.answered.normal, case.traffic.answered.during
    if before.empty or during.empty or fewer_replicas(case):
        return None
    for column in ("host", "instance"):
        usual, shares = _shares(before, column), _shares(during, column)
        name, share = str(shares.idxmax()), float(shares.max())
        replicas = during["instance"][during[column] == name].nunique()
        # A replica that always had too much is hot too, once that makes it the slow one.
        fair = min(usual.get(name, 1), replicas / max(before["instance"].nunique(), replicas))
        beyond_chance = share - fair > 3 * np.sqrt(fair * (1 - fair) / len(during))
        if share < GROWN * fair or not beyond_chance or (column == "host" and replicas == 1):
            continue
        stages = _crowded(case, case.traffic.per_s * share / replicas)
        # Routing also spares a slow replica, and then the busy one is not the one in trouble.
        if stages := stages & case.stages_of((case.during[column] == name).to_numpy()):
            gets = figure(f"Share of requests on {name}", usual.get(name), share, "%", len(during))
            return Finding(
                Kind.REPLICA_HOT,
                stages,
                f"{name if column == 'host' else 'it'} gets {against_normal(gets)} of the requests",
                [gets, *_backlog(case)],
                share / fair,
                instance=name if column == "instance" else "",
                title="Node imbalance" if column == "host" else None,
            )
    return None


def batch_wait(case: Case) -> Finding | None:
    """Nearly all requests wait, for a short and bounded time, though no backlog is ahead."""
    if Stage.QUEUE not in case.grown or case.during["batch_size"].isna().all():
        return None
    during = case.during[case.during["start_ns"].between(*_thick_of_it(case, 0.05))]
    if case.replica:
        during = during[during["instance"] == case.replica.instance]
    if len(during) < ENOUGH_FOR_EACH:
        return None
    together = case.mean(case.together, case.focus)
    low_ms, wait_ms, high_ms = (quantile(during, "queue_ms", each) for each in (25, 50, 90))
    work_ms = float(case.mean(total(case.actual_ms, WORK), case.focus))
    # Little's law: so many wait at each replica. One batch takes them all, unless it is a backlog.
    waiting = case.traffic.per_s * wait_ms / 1000 / case.traffic.replicas
    if (
        low_ms <= max(quantile(case.normal, "queue_ms", 50), work_ms / 2)
        or wait_ms <= work_ms
        or high_ms > min(3 * wait_ms, 1000 * span_s(during) / 2)
        or waiting > 2 * together
        or case.busy >= (SATURATED if together >= GROWN else COULD_QUEUE)
    ):
        return None
    busy = figure("Time in which a replica works", case.busy_before, case.busy, "%", len(during))
    batch = most_telling(Contrast(case.normal, during), "batch_size", "batch size", "")
    fact = f"requests wait although replicas are idle {1 - case.busy:.0%} of the time"
    return Finding(Kind.QUEUE_BATCH_WAIT, {Stage.QUEUE}, fact, [busy, batch], case.whole_slowdown)


def saturation(case: Case) -> Finding | None:
    """A full server completes no more than before, so the extra demand shows only as a queue."""
    if case.busy < SATURATED:
        return None
    evidence = [*_backlog(case), case.traffic.evidence]
    return Finding(Kind.QUEUE_OVERLOAD, {Stage.QUEUE}, "it is never idle", evidence)


def _thick_of_it(case: Case, trimmed: float) -> tuple[float, float]:
    """When the slow requests came, less a share at each end. A window may outlast its fault."""
    slow = case.slow_in(EVERY_STAGE)
    starts_ns = case.during["start_ns"][slow if slow.any() else case.counted]
    return starts_ns.quantile(trimmed), starts_ns.quantile(1 - trimmed)


def _larger(case: Case, column: str) -> Evidence | None:
    """Of all requests, since the slow ones are the large ones at the best of times."""
    rows = case.view.rows.map(lambda side: side.loc[side[column].notna(), [column, "weight"]])
    if rows.normal.empty or rows.during.empty:
        return None
    in_tokens = column == "output_tokens" or case.during["input_tokens"].notna().any()
    size = most_telling(rows, column, SIZES[column], "tokens" if in_tokens else "")
    marked = rows.map(lambda side: side.assign(large=side[column] >= size.during))
    grown = size.during >= GROWN * (size.normal or 0) and more_often(marked, "large")
    return size if grown else None


def _crowded(case: Case, per_s: float) -> frozenset[Stage]:
    """The stages in which requests may have waited, at this rate for each replica."""
    own_ms = total(case.usual_ms, EVERY_STAGE - {Stage.QUEUE, Stage.FEATURES})
    load = per_s * float(case.mean(own_ms)) / 1000
    hidden = EVERY_STAGE - {Stage.FEATURES}
    # Many servers report no queue. Where the batch is not reported either, as with an LLM's
    # continuous batching, a fuller one looks like a slower model. That takes more to believe.
    if case.shares[Stage.QUEUE] < 0.25:
        return hidden if load >= 2 * COULD_QUEUE else frozenset()
    if load < COULD_QUEUE:
        return frozenset()
    batched = case.during["batch_size"].notna().any()
    return hidden - {Stage.NETWORK} - (case.slower & WORK if batched else set())


def _backlog(case: Case) -> list[Evidence]:
    waiting = case.gauges.risen(Metric.REPLICA_WAITING, by=1)
    return [waiting.evidence] if waiting else []


def _shares(rows: pd.DataFrame, column: str) -> "pd.Series[float]":
    return rows["weight"].groupby(rows[column]).sum() / rows["weight"].sum()


def _standing_by(case: Case, since_ns: float, until_ns: float) -> set[str]:
    """The replicas that say they are ready, whether or not they get requests."""
    rows = gauges_of(case.scene, case.suspect.service, None, ()).rows.during
    rows = rows[rows["name"] == Metric.REPLICA_READY]
    rows = rows[rows["time_ns"].between(since_ns, until_ns)]
    readings = rows.groupby("place")["value"].sum()
    return set(readings.index[readings > rows.groupby("place").size().max() / 2])
