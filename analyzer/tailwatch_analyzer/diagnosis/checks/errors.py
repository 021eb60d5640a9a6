"""Requests that fail: what share, where, and in which version."""

import numpy as np
import pandas as pd
from scipy.stats import binom

from tailwatch.api import Cause
from tailwatch.conventions import Stage
from tailwatch_analyzer.diagnosis.evidence import against_normal, figure
from tailwatch_analyzer.diagnosis.kinds import KINDS, Kind, placed
from tailwatch_analyzer.diagnosis.scene import Contrast, Scene
from tailwatch_analyzer.diagnosis.views import completed

CHANCE = 1e-3
LEAST_FAILED = 3
APART = 5  # A replica, version or route stands out when it fails this many times as often.
PLACES = {"model_version": "version", "instance": "replica", "route": "route"}
# The last of these that a failed request reached is where it failed.
STEPS = (
    *(Stage.ROUTING, Stage.FEATURES, Stage.QUEUE),
    *(Stage.PREPROCESS, Stage.MODEL, Stage.POSTPROCESS),
)


def failures(scene: Scene) -> list[Cause]:
    """One for each service that fails more than it did, and not because its callee does."""
    during = scene.requests.during
    failed = during["weight"][during["failed"]].groupby(during["service"]).sum()
    causes = {
        str(service): cause
        for service in failed.index
        if (cause := _failing(str(service), completed(scene.requests.where(service=service))))
    }
    calls = scene.links.during[["caller", "callee"]].drop_duplicates().to_numpy()
    passed_on = {
        caller
        for caller, callee in calls
        if caller != callee and {caller, callee} <= causes.keys()
        if failed[callee] >= failed[caller] / 2
    }
    first = [cause for service, cause in causes.items() if service not in passed_on]
    return first or list(causes.values())  # Services may call each other.


def _failing(service: str, requests: Contrast) -> Cause | None:
    normal, during = requests.normal, requests.during
    failed, share, usual = during[during["failed"]], _share(during), _share(normal)
    # Samplers keep failures, so the stored ones are set against the count that the rest stand for.
    trials = round(len(failed) / share)
    chance = binom.sf(len(failed) - 1, trials, max(np.nan_to_num(usual), 1 / (len(normal) + 100)))
    if len(failed) < LEAST_FAILED or share < 2 * usual or chance > CHANCE:
        return None

    evidence = [figure("Failed requests", usual, share, "%", len(during))]
    facts, instance = [f"{against_normal(evidence[0])} of requests fail"], None
    reached = failed[[f"{stage}_ms" for stage in STEPS]].to_numpy(float) > 0
    last = np.where(reached.any(axis=1), len(STEPS) - 1 - reached[:, ::-1].argmax(axis=1), -1)
    stage = (Stage.OTHER, *STEPS)[np.bincount(last + 1, failed["weight"]).argmax()]
    # A server that reports its stages afterwards shows them all, whatever went wrong.
    stage = Stage.MODEL if stage is Stage.POSTPROCESS else stage
    if stage is not Stage.OTHER:
        facts[0] += f" in the {stage} stage"
    for column, noun in PLACES.items():
        names = failed["weight"].groupby(failed[column]).sum()
        if names.empty or not (name := str(names.idxmax())):
            continue
        is_own = during[column] == name
        own, others = during[is_own], during[~is_own & during[column].notna()]
        if column == "instance" and own["failed"].all() and not (normal[column] == name).any():
            continue  # It may be no replica, but the front that turned them away.
        if len(others) and _share(own) >= APART * _share(others):
            evidence += [
                figure(f"Failed requests on {where}", None, _share(rows), "%", len(rows))
                for where, rows in ((f"{noun} {name}", own), (f"every other {noun}", others))
            ]
            facts.append(
                f"{_share(own):.0%} on {noun} {name}, against {_share(others):.0%} elsewhere"
            )
            instance = name if column == "instance" else instance
        elif column == "model_version":
            is_new = normal[column].notna().any() and not (normal[column] == name).any()
            facts.append(f"in {'the new ' if is_new else ''}version {name}")

    title, advice = KINDS[Kind.ERRORS]
    return Cause(
        service=service,
        instance=instance,
        stage=stage,
        kind=Kind.ERRORS,
        title=placed(title, service, instance),
        summary=f"{title} in {service}: {', '.join(facts)}.",
        advice=advice,
        # A failure is taken to be as bad as a request that is a hundred times slower.
        score=float(np.log1p(100 * (share - np.nan_to_num(usual)))),
        evidence=evidence,
    )


def _share(rows: pd.DataFrame) -> float:
    return float(np.average(rows["failed"], weights=rows["weight"])) if len(rows) else np.nan
