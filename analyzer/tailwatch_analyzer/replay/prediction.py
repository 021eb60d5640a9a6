"""Predictions from a record, and the check that says whether to trust them.

    check, predictions = predict(record, [{"routing": "least_outstanding"}, ...])

A record leaves open why a batch was slow, and how time grows with size. So each prediction is
several runs, under different guesses: its value is their median, and its range spans them all and
the error that the replay of the recorded settings made.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tailwatch import api
from tailwatch_analyzer.replay import settings
from tailwatch_analyzer.replay.record import Record
from tailwatch_analyzer.replay.rerun import Run, observed, rerun
from tailwatch_analyzer.replay.service_times import Guess
from tailwatch_analyzer.replay.settings import Change
from tailwatch_analyzer.wording import milliseconds

Limits = Mapping[float, float]  # Milliseconds, by percentile.

GUESSES = Guess(False, 1), Guess(True, 0), Guess(True, 2), Guess(False, 0), Guess(False, 2)
# From so many requests on, chance evens out and the first three guesses will do.
MANY_REQUESTS = 20_000
FEWEST_REQUESTS = 100  # For a p99.

# A replay reproduces a percentile if it is within either, and the shed share within the third.
TOLERANCE, TOLERANCE_MS, SHED_TOLERANCE = 0.25, 0.5, 0.02
CONTRADICTS_FACTOR = 2  # A guess whose p99 is off by more is dropped.
MOST_SHED = 0.001  # Of settings that meet an SLO. Otherwise a limit on p50 would allow half.
BEYOND_RATIO = 0.01


def predict(
    record: Record, changes: Sequence[Change], traffic: float = 1, slo_ms: Limits | None = None
) -> tuple[api.ReplayCheck, list[api.Prediction]]:
    """One prediction for each change. One that is not valid raises `UserError`, before any run."""
    for change in changes:
        settings.validate(record, change)
    predictor = Predictor(record, slo_ms or {})
    return predictor.check, [predictor.predict(change, traffic) for change in changes]


def rank(prediction: api.Prediction) -> tuple[bool, float, float, float]:
    """A key that sorts the best first. Shedding is no cure, so whole percents of it come first."""
    if not (prediction.p99_ms and prediction.shed_ratio and prediction.replicas):
        return True, 0, 0, 0
    shed = round(prediction.shed_ratio.value, 2)
    return False, shed, prediction.p99_ms.value, prediction.replicas.value


def overrun(run: Run, slo_ms: Limits) -> float:
    """How many times over it spends its tightest allowance. Up to 1 meets the SLO."""
    if not len(run.ms):
        return 0
    late = (float((run.ms > ms).mean()) * 100 / (100 - p) for p, ms in slo_ms.items())
    return max([min(run.shed_ratio / MOST_SHED, 1 + run.shed_ratio), *late])


class Predictor:
    def __init__(self, record: Record, slo_ms: Limits) -> None:
        self.record, self.slo_ms = record, slo_ms
        self._runs: dict[tuple[str, float, Guess, int], Run] = {}
        self._guesses = list(GUESSES[: 3 if record.requests >= MANY_REQUESTS else None])
        self._errors = {50: 1.0, 99: 1.0}  # What really happened, over its replay.
        real = observed(record)
        if not settings.unknowable(record, {}):
            self._learn(real)
        self.check = _check(record, real, self.predict({}, 1))

    def runs(self, change: Change, traffic: float) -> Iterator[Run]:
        """The likeliest first. Each is made only when it is asked for, and once."""
        for seed, guess in enumerate(self._guesses):
            if (key := (repr(change), traffic, guess, seed)) not in self._runs:
                self._runs[key] = rerun(self.record, change, traffic, guess, seed)
            yield self._runs[key]

    def predict(self, change: Change, traffic: float) -> api.Prediction:
        if reason := settings.unknowable(self.record, change):
            return api.Prediction(change=dict(change), traffic=traffic, notes=[reason])
        runs = list(self.runs(change, traffic))
        notes = settings.assumptions(self.record, change, traffic)
        if any(run.beyond_ratio > BEYOND_RATIO for run in runs):
            notes.append(
                "Batches grow larger than any in the record. "
                + (
                    "Their time follows the line through the recorded sizes."
                    if self._knows_growth()
                    else "All of those had one size, so the range goes from batching that costs "
                    "nothing to batching that saves nothing."
                )
            )
        p50_ms, p99_ms = (
            _estimate([run.answered_ms(p) for run in runs], error)
            for p, error in self._errors.items()
        )
        return api.Prediction(
            change=dict(change),
            traffic=traffic,
            p50_ms=p50_ms,
            p99_ms=p99_ms,
            shed_ratio=_estimate([run.shed_ratio for run in runs]),
            replicas=_estimate([run.replicas for run in runs]),
            meets_slo=all(overrun(r, self.slo_ms) <= 1 for r in runs) if self.slo_ms else None,
            notes=notes,
        )

    def _learn(self, real: Run) -> None:
        def replayed_ms(percentile: float, by_chance: bool | None = None) -> float:
            runs = zip(self._guesses, self.runs({}, 1), strict=True)
            found = [r.answered_ms(percentile) for g, r in runs if by_chance in (None, g.by_chance)]
            return float(np.median([ms or 0 for ms in found]))

        if (real_ms := real.answered_ms(99)) and (
            not 1 / CONTRADICTS_FACTOR <= replayed_ms(99, True) / real_ms <= CONTRADICTS_FACTOR
        ):
            self._guesses = [guess for guess in GUESSES if not guess.by_chance]
        for percentile in self._errors:
            if (real_ms := real.answered_ms(percentile)) and (ms := replayed_ms(percentile)):
                self._errors[percentile] = real_ms / ms

    def _knows_growth(self) -> bool:
        versions = (each for server in self.record.servers for each in server.versions.values())
        return all(version.times.curve.measured for version in versions)


def _estimate(values: Sequence[float | None], error: float = 1) -> api.Estimate | None:
    if not (known := [value for value in values if value is not None]):
        return None
    value = float(np.median(known))
    ends = [*known, value * error]
    return api.Estimate(value=value, low=min(ends), high=max(ends))


def _check(record: Record, real: Run, replayed: api.Prediction) -> api.ReplayCheck:
    seen = api.Observed(
        requests=len(real.ms),
        p50_ms=real.answered_ms(50),
        p99_ms=real.answered_ms(99),
        shed_ratio=real.shed_ratio,
        replicas=real.replicas,
    )
    doubts = list(_doubts(record, seen, replayed))
    summary = (
        f"The replay does not reproduce what happened: {'; '.join(doubts)}. "
        "Do not trust its predictions."
        if doubts
        else "The replay of the recorded settings reproduces what happened."
    )
    return api.ReplayCheck(reproduced=not doubts, summary=summary, observed=seen, replayed=replayed)


def _doubts(record: Record, seen: api.Observed, replayed: api.Prediction) -> Iterator[str]:
    if any(server.has_holes for server in record.servers):
        yield "part of the record was lost, so there was more traffic than is replayed"
    if seen.requests < FEWEST_REQUESTS:
        yield f"{seen.requests} requests are too few to check it, which needs {FEWEST_REQUESTS}"
    if replayed.shed_ratio is None:
        yield "a version that got requests finished no batch"
        return
    for name, real_ms, ms in (
        ("p50", seen.p50_ms, replayed.p50_ms),
        ("p99", seen.p99_ms, replayed.p99_ms),
    ):
        if real_ms and ms and abs(ms.value - real_ms) > max(TOLERANCE * real_ms, TOLERANCE_MS):
            yield f"its {name} is {milliseconds(ms.value)}, and was {milliseconds(real_ms)}"
    if abs(replayed.shed_ratio.value - seen.shed_ratio) > SHED_TOLERANCE:
        yield f"it sheds {replayed.shed_ratio.value:.1%}, and {seen.shed_ratio:.1%} were shed"
