"""What was not there before: a version, or a replica that has just started."""

import numpy as np
import pandas as pd

from tailwatch.conventions import NS_PER_S, Metric, Stage
from tailwatch_analyzer.diagnosis.case import (
    COMPUTING,
    EVERY_STAGE,
    LEAST_ROWS,
    WORK,
    Case,
    Mask,
    total,
)
from tailwatch_analyzer.diagnosis.evidence import GROWN, Finding, figure, most_telling, quantile
from tailwatch_analyzer.diagnosis.kinds import Kind
from tailwatch_analyzer.diagnosis.scene import Contrast

YOUNG_S = 60
WARM_AFTER = 30  # Requests of the usual speed.


def new_version(case: Case) -> Finding | None:
    """A version that has gained traffic is slower than the others, and always was."""
    versions, past = case.during["model_version"], case.normal["model_version"]
    if versions.isna().all() or past.isna().all():
        return None
    gains = {
        version: np.average(versions == version, weights=case.weights)
        - np.average(past == version, weights=case.normal["weight"])
        for version in versions.dropna().value_counts().index[:8]
    }
    version = max(gains, key=lambda each: gains[each])
    own, was_own = (versions == version).to_numpy(bool), (past == version).to_numpy(bool)
    older = ~was_own & past.notna().to_numpy()
    if own.sum() < LEAST_ROWS or gains[version] < was_own.mean() / 4 or not older.any():
        return None
    others = ~own & versions.notna().to_numpy()
    # The last few requests of the old version ran while the new one loaded, and prove nothing.
    side_by_side = others.sum() >= max(LEAST_ROWS, len(own) / 10)
    stages = case.slower & (case.stages_of(own) if side_by_side else COMPUTING)
    spent_ms, before_ms = total(case.actual_ms, stages), total(case.normal_ms, stages)

    def before(rows: Mask) -> float:
        return float(np.average(before_ms[rows], weights=case.normal["weight"][rows]))

    # Each version must lie on its own side of the middle between the two.
    middle_ms = np.sqrt(case.mean(spent_ms, own) * before(older))
    if (
        not stages
        or (side_by_side and case.mean(spent_ms, others) > middle_ms)
        or (was_own.sum() >= LEAST_ROWS and before(was_own) < middle_ms)
    ):
        return None
    old = past[older].mode().iloc[0]
    rows = Contrast(case.normal[past == old], case.during[own])
    took = most_telling(rows, "time_ms", f"{case.view.name} in version {version}, against {old}")
    share = float(np.average(own, weights=case.weights))
    served = figure(f"Requests on version {version}", share - gains[version], share, "%", len(own))
    fact = f"version {version} has taken over {share:.0%} of requests from version {old}"
    return Finding(Kind.DEPLOY_VERSION, stages, fact, [took, served])


def cold_start(case: Case) -> Finding | None:
    """The time went to replicas that had just started, which are warming or have warm peers."""
    born_ns = _births_ns(case)
    age_s = (case.during["end_ns"] - case.during["instance"].map(born_ns).astype(float)) / NS_PER_S
    young = age_s.between(0, YOUNG_S).to_numpy()
    if not young.any() or not (stages := case.stages_of(young) & case.grown - {Stage.FEATURES}):
        return None
    # Its work tells whether it is cold. If that is no slower, requests waited for it to load.
    timed = WORK if case.slower & WORK else EVERY_STAGE
    ratios = (1 + total(case.actual_ms, timed)) / (1 + total(case.like_ms, timed))
    by_age = np.log(ratios[young][np.argsort(age_s.to_numpy()[young])])
    first, _, last = (part.mean() if len(part) else np.nan for part in np.array_split(by_age, 3))
    chance = 3 * by_age.std() * np.sqrt(6 / len(by_age))
    warming = first - last >= max(np.log(GROWN), first / 4, chance)
    peers = ~young & (case.during["instance"] != "").to_numpy()
    apart = peers.sum() >= LEAST_ROWS and np.log(ratios[peers]).mean() < by_age.mean() / 2
    # A new version starts cold too. It is to blame if it stays slow.
    if not (warming or apart) or (last >= np.log(GROWN) and new_version(case)):
        return None
    oldest_s = float(age_s[young & case.slow_in(stages)].max())
    if np.isnan(oldest_s):
        return None
    names = case.during["instance"][young].unique()
    age = figure("Age of the replica at its last slow request", None, oldest_s, "s", young.sum())
    fact = f"the slow requests came within {np.ceil(oldest_s):.0f} s of a replica's start"
    factor = None if case.slower & WORK else case.whole_slowdown
    instance = names[0] if len(names) == 1 else ""
    return Finding(Kind.SCALING_COLD_START, stages, fact, [age], factor, instance)


def _births_ns(case: Case) -> dict[str, float]:
    """Of the replicas that started with the spike, by their uptime or their first request."""
    began_ns, calm_ns = case.during["start_ns"].min(), case.normal["end_ns"].max()
    born_ns: dict[str, float] = {}
    # After a gap in the record, a new name says nothing of when it started.
    if began_ns - calm_ns < YOUNG_S * NS_PER_S:
        firsts_ns = case.during.groupby("instance")["start_ns"].min()
        born_ns |= firsts_ns.drop(case.normal["instance"].unique(), errors="ignore").items()
    ages = pd.concat([case.gauges.rows.normal, case.gauges.rows.during])
    ages = ages[(ages["name"] == Metric.REPLICA_AGE) & (ages["time_ns"] <= case.scene.end_ns)]
    quick = case.normal[["instance", "end_ns"]][
        case.normal["time_ms"] <= quantile(case.normal, "time_ms", 75)
    ]
    for name, own in ages.groupby("place"):
        starts_ns = own["time_ns"] - own["value"] * NS_PER_S
        # The process before it may have served under the same name while it loaded.
        before_ns = own["time_ns"][starts_ns < starts_ns.iloc[-1] - 2 * NS_PER_S]
        since_ns = max([starts_ns.iloc[-1], *before_ns.tail(1)])
        # One that has been quick since then was warm.
        if (
            since_ns > began_ns - YOUNG_S * NS_PER_S
            and ((quick["instance"] == name) & (quick["end_ns"] > since_ns)).sum() < WARM_AFTER
        ):
            born_ns[str(name)] = since_ns
    return born_ns
