"""Inside one service: which requests are slow, in which stage, and on which replica."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from tailwatch.api import Example, ReplicaChange, StageChange
from tailwatch.conventions import Stage
from tailwatch_analyzer.diagnosis.scene import Contrast
from tailwatch_analyzer.percentiles import latency_of, p90_by, percentiles

COLUMNS = [f"{stage}_ms" for stage in Stage]

SLOW_RATIO = 1.5  # A slow request takes this many times its route's usual p90.
STANDS_OUT = 3  # Replicas differ when one has this many times the others' share of slow requests...
LEAST_SLOW = 5  # ...and so many of them that it is not chance.
MOST_EXAMPLES = 5
MOST_REPLICAS = 20


@dataclass(frozen=True)
class Standout:
    instance: str
    slow_share: float
    others_slow_share: float
    samples: int
    others_samples: int


def mark_slow(rows: Contrast, column: str, kind: str) -> pd.DataFrame:
    """The spike's rows, with how many `times` the usual p90 of its `kind` each took, and `slow`."""
    reference = rows.normal if len(rows.normal) else rows.during
    reference = reference[[kind, column, "weight"]].dropna(subset=column)
    limit = rows.during[kind].map(p90_by(reference, column, kind)).astype(float)
    if len(reference) and limit.hasnans:
        limit = limit.fillna(percentiles(reference[column], reference["weight"], [90])[0])
    times = rows.during[column] / limit
    return rows.during.assign(times=times, slow=times > SLOW_RATIO)


def stage_changes(requests: Contrast) -> tuple[list[StageChange], list[Example]]:
    """Slow requests against normal ones of the same routes, and some of the slowest."""
    marked = mark_slow(requests, "duration_ms", "route")
    slow = marked[marked["slow"]] if marked["slow"].any() else marked
    if slow.empty:
        return [], []
    normal = requests.normal
    weighted = normal[COLUMNS].mul(normal["weight"], axis=0)
    by_route = weighted.groupby(normal["route"]).sum()
    by_route = by_route.div(normal.groupby("route")["weight"].sum(), axis=0)
    overall = weighted.sum() / (normal["weight"].sum() or 1)
    expected = by_route.reindex(slow["route"]).fillna(overall).to_numpy(float)
    actual = slow[COLUMNS].to_numpy(float)

    means = (np.average(each, axis=0, weights=slow["weight"]) for each in (expected, actual))
    changes = [
        StageChange(stage=stage, normal_ms=normal_ms, slow_ms=slow_ms)
        for stage, normal_ms, slow_ms in zip(Stage, *means, strict=True)
        if normal_ms or slow_ms
    ]
    worst = slow.assign(stage=np.array(list(Stage))[(actual - expected).argmax(axis=1)])
    worst = worst.nlargest(MOST_EXAMPLES, "duration_ms")
    worst["start_time"] = pd.to_datetime(worst["start_ns"] // 1000, unit="us", utc=True)
    return changes, [Example.model_validate(row) for row in worst.to_dict("records")]


def standout(marked: pd.DataFrame, column: str = "instance") -> Standout | None:
    """The one replica that has the slow rows, if there is such a one.

    The slowest half of them decides, since a replica in trouble slows its neighbours a little.
    """
    slowest = marked["slow"] & (marked["times"] >= marked["times"][marked["slow"]].median())
    weight = marked["weight"]
    counts = {"slow": marked["slow"], "slowest": slowest, "all": True}
    tally = pd.DataFrame({name: weight * rows for name, rows in counts.items()})
    tally = tally.assign(slow_samples=marked["slow"], samples=1).groupby(marked[column]).sum()
    candidates = tally[tally["slow_samples"] >= LEAST_SLOW]
    if len(tally) < 2 or candidates.empty:
        return None
    name = candidates["slowest"].idxmax()
    own, others = tally.loc[name], tally.drop(name).sum()
    own_share, others_share = own / own["all"], others / others["all"]
    apart = own_share["slowest"] >= STANDS_OUT * others_share["slowest"]
    # Of two replicas that are both slow throughout, one still has the slowest half.
    if not apart or others["samples"] < LEAST_SLOW or others_share["slow"] > 0.5:
        return None
    samples = int(own["samples"]), int(others["samples"])
    return Standout(name, own_share["slow"], others_share["slow"], *samples)


def replica_changes(requests: Contrast) -> list[ReplicaChange]:
    slowest = requests.during.groupby("instance")["duration_ms"].mean().nlargest(MOST_REPLICAS)
    replicas = ((name, requests.where(instance=name)) for name in slowest.index if name)
    return [
        ReplicaChange(instance=name, normal=latency_of(own.normal), during=latency_of(own.during))
        for name, own in replicas
    ]
