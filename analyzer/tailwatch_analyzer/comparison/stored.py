"""A comparison of stored requests. It needs only the data folder."""

import numpy as np
import pandas as pd

from tailwatch import api
from tailwatch.errors import UserError
from tailwatch_analyzer.comparison.arms import find_arms
from tailwatch_analyzer.comparison.balance import Requests
from tailwatch_analyzer.comparison.verdict import judge
from tailwatch_analyzer.moments import at_ns
from tailwatch_store.queries import Telemetry, arms


def compare(telemetry: Telemetry, asked: api.ComparisonRequest) -> api.Comparison:
    scope, baseline, candidate = find_arms(telemetry, asked)
    requests = _requests(baseline.rows, candidate.rows, arms.COLUMNS.get(asked.by) != "model")
    if np.isnan(requests.ms).all():
        raise UserError(f"These requests have no {asked.measure} time. Compare their duration.")
    judgement = judge(requests, asked)

    def found(arm: int, value: str | None) -> api.ArmFound:
        own = judgement.compared.arm == arm
        times = judgement.compared.time_ns[own]
        return api.ArmFound(
            label="all requests" if value is None else f"{asked.by} {value}",
            start=at_ns(int(times.min())) if len(times) else None,
            end=at_ns(int(times.max())) if len(times) else None,
            requests=judgement.compared.weight[own].sum(),
            samples=len(times),
        )

    return api.Comparison(
        **{name: value for name, value in vars(judgement).items() if name != "compared"},
        environment=scope.environment,
        service=scope.service,
        measure=asked.measure,
        confidence=asked.confidence,
        baseline=found(0, baseline.value),
        candidate=found(1, candidate.value),
    )


def _requests(baseline: pd.DataFrame, candidate: pd.DataFrame, by_model: bool) -> Requests:
    def both(column: str) -> np.ndarray:
        return np.concatenate([rows[column].to_numpy() for rows in (baseline, candidate)])

    # Where one route serves many models, their mix matters as that of routes does.
    by_model &= candidate["model"].isin(baseline["model"].unique()).mean() > 0.5
    route = both("route") + both("model") * 31 if by_model else both("route")
    return Requests(
        arm=np.repeat([0, 1], [len(baseline), len(candidate)]),
        time_ns=both("end_ns"),
        ms=both("ms"),
        weight=both("weight"),
        failed=both("failed"),
        route=pd.factorize(route)[0],
        size=both("size"),
    )
