"""A comparison of stored requests. It needs only the data folder."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from tailwatch import api
from tailwatch.errors import UserError
from tailwatch_analyzer.comparison.arms import find_arms
from tailwatch_analyzer.comparison.balance import Floats, Requests
from tailwatch_analyzer.comparison.verdict import NOTABLE, judge
from tailwatch_analyzer.moments import at_ns
from tailwatch_store.queries import Telemetry, arms

WORST_FIRST = (api.Finding.FAIL, api.Finding.CANNOT_TELL, api.Finding.PASS)
MEASURES = ("duration", "first_token", "per_token")


def compare(telemetry: Telemetry, asked: api.ComparisonRequest) -> api.Comparison:
    scope, baseline, candidate = find_arms(telemetry, asked)
    requests = _requests(baseline.rows, candidate.rows, arms.COLUMNS.get(asked.by) != "model")
    times = {each: _both(baseline.rows, candidate.rows, f"{each}_ms") for each in MEASURES}
    if asked.measure and np.isnan(times[asked.measure]).all():
        raise UserError(f"These requests have no {asked.measure} time. Compare their duration.")
    times = {asked.measure: times[asked.measure]} if asked.measure else _fair(requests, times)
    each = asked.model_copy(update={"confidence": 1 - (1 - asked.confidence) / len(times)})
    judgements = {name: judge(replace(requests, ms=ms), each) for name, ms in times.items()}
    measure = min(judgements, key=lambda name: WORST_FIRST.index(judgements[name].verdict))
    judgement = judgements.pop(measure)
    notes = [f"By {name.replace('_', ' ')}: {other.summary}" for name, other in judgements.items()]
    judgement = replace(judgement, notes=judgement.notes + notes)

    def found(arm: int, value: str | None) -> api.ArmFound:
        own = judgement.compared.arm == arm
        ends_ns = judgement.compared.time_ns[own]
        return api.ArmFound(
            label="all requests" if value is None else f"{asked.by} {value}",
            start=at_ns(int(ends_ns.min())) if len(ends_ns) else None,
            end=at_ns(int(ends_ns.max())) if len(ends_ns) else None,
            requests=judgement.compared.weight[own].sum(),
            samples=len(ends_ns),
        )

    return api.Comparison(
        **{name: value for name, value in vars(judgement).items() if name != "compared"},
        environment=scope.environment,
        service=scope.service,
        measure=measure,
        confidence=asked.confidence,
        baseline=found(0, baseline.value),
        candidate=found(1, candidate.value),
    )


def _fair(requests: Requests, times: dict[str, Floats]) -> dict[str, Floats]:
    """An LLM's duration is mostly the length of its answer, so its token times stand for it."""

    def are_many(chosen: np.ndarray) -> bool:
        weight = requests.weight * ~requests.failed
        own, every = (np.bincount(requests.arm, each, 2) for each in (weight * chosen, weight))
        return bool((own > NOTABLE * every).all())

    if not are_many(~np.isnan(times["per_token"])):
        return {"duration": times["duration"]}
    found = {name: times[name] for name in ("first_token", "per_token")}
    if are_many(unstreamed := np.isnan(times["first_token"])):
        found["duration"] = np.where(unstreamed, times["duration"], np.nan)
    return found


def _both(baseline: pd.DataFrame, candidate: pd.DataFrame, column: str) -> np.ndarray:
    return np.concatenate([rows[column].to_numpy() for rows in (baseline, candidate)])


def _requests(baseline: pd.DataFrame, candidate: pd.DataFrame, by_model: bool) -> Requests:
    both = partial(_both, baseline, candidate)

    # Where one route serves many models, their mix matters as that of routes does.
    by_model &= candidate["model"].isin(baseline["model"].unique()).mean() > 0.5
    route = both("route") + both("model") * 31 if by_model else both("route")
    return Requests(
        arm=np.repeat([0, 1], [len(baseline), len(candidate)]),
        time_ns=both("end_ns"),
        ms=both("duration_ms"),
        weight=both("weight"),
        failed=both("failed"),
        route=pd.factorize(route)[0],
        size=both("size"),
    )
