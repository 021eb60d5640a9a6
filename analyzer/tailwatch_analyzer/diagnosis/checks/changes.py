"""What was not there before: a version, or a replica that has just started."""

import numpy as np

from tailwatch.conventions import NS_PER_S, Metric, Stage
from tailwatch_analyzer.diagnosis.case import EVERY_STAGE, LEAST_ROWS, WORK, Case, Mask, total
from tailwatch_analyzer.diagnosis.evidence import GROWN, Finding, figure, quantile
from tailwatch_analyzer.diagnosis.kinds import Kind
from tailwatch_analyzer.wording import milliseconds

YOUNG_S = 60
SERVING = EVERY_STAGE - {Stage.QUEUE}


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
    stages = case.stages_of(own) & case.slower
    spent_ms, before_ms = total(case.actual_ms, stages), total(case.normal_ms, stages)

    def typical(times_ms: np.ndarray, rows: Mask) -> float:
        return float(np.expm1(np.log1p(times_ms[rows]).mean())) + 1e-3

    others = ~own & versions.notna().to_numpy()
    now_ms, old_ms = typical(spent_ms, own), typical(before_ms, older)
    # Each of these must lie on its own side of the middle between the two.
    middle_ms = np.sqrt(now_ms * old_ms)
    if (
        not stages
        or (others.sum() >= LEAST_ROWS and typical(spent_ms, others) > middle_ms)
        or (was_own.sum() >= LEAST_ROWS and typical(before_ms, was_own) < middle_ms)
    ):
        return None
    old = past[older].mode().iloc[0]
    times = [
        figure(f"Median {case.view.name} in version {name}", None, ms, "ms", len(rows))
        for name, rows in ((version, case.during[own]), (old, case.normal[past == old]))
        for ms in [quantile(rows, "time_ms")]
    ]
    share = np.average(own, weights=case.weights)
    served = figure(f"Requests on version {version}", share - gains[version], share, "%", len(own))
    fact = (
        f"version {version} serves {share:.0%} of requests and takes "
        f"{milliseconds(times[0].during)}, where {old} took {milliseconds(times[1].during)}"
    )
    return Finding(Kind.DEPLOY_VERSION, stages, fact, [*times, served])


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
    warming = first - last >= max(np.log(GROWN), first / 4)
    peers = ~young & (case.during["instance"] != "").to_numpy()
    apart = peers.sum() >= LEAST_ROWS and np.log(ratios[peers]).mean() < by_age.mean() / 2
    if not warming and (not apart or new_version(case)):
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
    ages = case.gauges.rows.during
    ages = ages[(ages["name"] == Metric.REPLICA_AGE) & (ages["time_ns"] <= case.scene.end_ns)]
    for last in ages.drop_duplicates("place", keep="last").to_dict("records"):
        name, started_ns = last["place"], last["time_ns"] - last["value"] * NS_PER_S
        served = case.normal["end_ns"][case.normal["instance"] == name]
        # One that was quick since it started has been warm.
        if (served > started_ns).sum() < LEAST_ROWS:
            born_ns[name] = started_ns
    return born_ns
