"""The stages that name their own cause: the network, the feature store and serialization."""

import numpy as np
import pandas as pd

from tailwatch.api import Evidence
from tailwatch.conventions import Metric, Stage
from tailwatch_analyzer.diagnosis.case import EVERY_STAGE, Case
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
from tailwatch_analyzer.diagnosis.scene import Contrast

FROM_THE_CACHE = ("hit", "stale")
LEAST_MISSES = 5


def network_delay(case: Case) -> Finding | None:
    if Stage.NETWORK not in case.slower:
        return None
    stages = {Stage.NETWORK}
    # A pod whose packets are late is as late with its database, which shows as its own time.
    if case.calls and case.suspect.link and case.suspect.link.rise >= case.view.rise / 2:
        stages.add(Stage.OTHER)
    lost = case.gauges.risen(Metric.HOST_RETRANSMITS, by=5)
    evidence, fact = ([lost.evidence], lost.fact) if lost else ([], "")
    if not (spread := jitter(case)):
        return Finding(Kind.NETWORK_DELAY, stages, fact, evidence)
    fact = fact or "the quickest are hardly later than before"
    return Finding(Kind.NETWORK_DELAY, stages, fact, [spread, *evidence], title="Network jitter")


def jitter(case: Case) -> Evidence | None:
    """A delay lifts the quickest calls as well. Jitter leaves them, and spreads the rest."""
    rows, column = (case.calls, "gap_ms") if case.calls else (case.view.rows, "network_ms")
    if case.replica and not case.calls:
        rows = Contrast(case.normal, case.during[case.focus])
    (low_before, low), (high_before, high) = (
        np.nan_to_num([quantile(side, column, each) for side in (rows.normal, rows.during)])
        for each in (10, 90)
    )
    if low - low_before > (high - high_before) / 3:
        return None
    what = "Spread of the network's time from p10 to p90"
    return figure(what, high_before - low_before, high - low, "ms", len(rows.during))


def cache_misses(case: Case) -> Finding | None:
    lookups = _lookups(case)
    if Stage.FEATURES not in case.grown or not (shares := more_often(lookups, "missed")):
        return None
    before, now = shares
    share = figure("Lookups that miss the cache", before, now, "%", len(lookups.during))
    fact = f"{against_normal(share)} of lookups miss the cache"
    factor = now / max(before, 1 / len(lookups.normal))
    return Finding(Kind.FEATURES_CACHE_MISS, {Stage.FEATURES}, fact, [share], factor)


def feature_delay(case: Case) -> Finding | None:
    if Stage.FEATURES not in case.grown:
        return None
    misses = _lookups(case).map(lambda rows: rows[rows["missed"]])
    if min(len(misses.normal), len(misses.during)) < LEAST_MISSES:
        return None if cache_misses(case) else Finding(Kind.FEATURES_DELAY, {Stage.FEATURES}, "")
    fetch = most_telling(misses, "features_ms", "time to fetch from the store")
    factor = fetch.during / max(fetch.normal or 0, 1e-3)
    if factor < GROWN and cache_misses(case):
        return None
    return Finding(Kind.FEATURES_DELAY, {Stage.FEATURES}, said(fetch), [fetch], max(factor, GROWN))


def serialization(case: Case) -> Finding | None:
    slower = Stage.SERIALIZE in case.slower
    return Finding(Kind.SERIALIZATION, {Stage.SERIALIZE}, "") if slower else None


def untraced_dependency(case: Case) -> Finding | None:
    stages = (
        EVERY_STAGE - {Stage.FEATURES, Stage.QUEUE} - ({Stage.NETWORK} if case.calls else set())
    )
    return Finding(Kind.DEPENDENCY_UNTRACED, stages, "") if case.suspect.untraced else None


def _lookups(case: Case) -> Contrast:
    def looked_up(rows: pd.DataFrame) -> pd.DataFrame:
        rows = rows.loc[rows["cache_result"].notna(), ["cache_result", "features_ms", "weight"]]
        return rows.assign(missed=~rows["cache_result"].isin(FROM_THE_CACHE))

    return case.view.rows.map(looked_up)
