"""Tighter SLOs, and first ones, where the record supports them.

A suggested limit would have spent at most half of its budget, would have been met on every day that
had enough requests to tell, and has room above both. It is a round number, which the rollups count
exactly.
"""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from tailwatch import api
from tailwatch.config.slos import Slo, limit_key
from tailwatch.conventions import NS_PER_S
from tailwatch_analyzer.slo.ledger import Services, on_the_hour
from tailwatch_analyzer.slo.tally import DAY_S
from tailwatch_store.queries import Telemetry
from tailwatch_store.queries.budgets import Record, daily_histograms

ROOM = 1.1
TIGHTER = 0.8  # A smaller step is not worth a change.
LEAST_DAYS = 7  # To tighten an SLO, the record must have every day of the week...
LEAST_DAYS_FIRST = 3  # ...and for a first one, a whole day between two others.
# The requests that a percentile's budget must allow to be bad, in the record and in one day.
LEAST_ALLOWED, LEAST_ALLOWED_DAILY = 20, 5
FIRST_LIMITS = {"p50_ms": 1, "p90_ms": 1, "p99_ms": 1}  # Only their percentiles count.


@dataclass(frozen=True)
class History:
    """Bins of one selection, from the quickest. Failed requests come last, at infinity."""

    day: NDArray[np.int64]
    upto_ms: NDArray[np.float64]
    weight: NDArray[np.float64]
    samples: NDArray[np.float64]

    @cached_property
    def days(self) -> list[NDArray[np.bool_]]:
        return [self.day == day for day in np.unique(self.day)]

    def level_ms(self, bad_ratio: float, rows: NDArray[np.bool_] | slice = slice(None)) -> float:
        running = self.weight[rows].cumsum()
        return float(self.upto_ms[rows][running.searchsorted(running[-1] * (1 - bad_ratio))])

    def worst_day_ms(self, allowed: float) -> float:
        telling = (d for d in self.days if self.samples[d].sum() * allowed >= LEAST_ALLOWED_DAILY)
        return max([self.level_ms(allowed), *(self.level_ms(allowed, day) for day in telling)])

    def left_ratio(self, allowed: float, limit_ms: float) -> float:
        return float(1 - self.weight[self.upto_ms > limit_ms].sum() / self.weight.sum() / allowed)


def suggestions(
    slos: Sequence[Slo], telemetry: Telemetry, now_s: float, wanted: Callable[[str, str], bool]
) -> list[api.SloSuggestion]:
    """For the services that `wanted(environment, name)` accepts."""
    record, services = Record(telemetry), Services()

    def history(period_days: float) -> str:
        return record.history(max(on_the_hour(now_s - period_days * DAY_S), 0) * NS_PER_S)

    def period(candidate: tuple[Slo, object]) -> float:
        return candidate[0].period_days

    services.read(history(max([30, *(slo.period_days for slo in slos)])))
    candidates = [
        (slo, covered)
        for slo, covered in _candidates(slos, services)
        if any(wanted(*service) for service in covered)
    ]
    found = []
    for period_days, group in groupby(sorted(candidates, key=period), period):
        together = list(group)
        selections = [
            services.selection(slo, *each) for slo, covered in together for each in covered
        ]
        rows = daily_histograms(history(period_days), selections)
        columns = [rows[name].to_numpy() for name in ("day", "upto_ms", "weight", "samples")]
        edges = rows["id"].to_numpy().searchsorted(np.arange(1, len(selections)))
        histories = map(History, *(np.split(column, edges) for column in columns))
        for slo, covered in together:
            own = [each for _, each in zip(covered, histories, strict=False) if len(each.day)]
            if own and (one := _suggestion(slo, own, replaces=any(slo is each for each in slos))):
                found.append(one)
    return sorted(found, key=lambda each: (not each.replaces, each.name))


def _candidates(
    slos: Sequence[Slo], services: Services
) -> Iterator[tuple[Slo, list[tuple[str, str]]]]:
    """Each SLO, and a draft for each service that has none, with the services that it covers."""
    promised = set()
    for slo in slos:
        covered = [each for each in services if slo.covers(*each)]
        promised.update(covered)
        yield slo, covered
    for environment, name in (each for each in services if each not in promised):
        alone = all(other == environment for other, its_name in services if its_name == name)
        place = None if alone and not environment else environment
        # An LLM's duration mostly tells how long its answer was.
        for measure in services.measures(environment, name) or ["duration"]:
            table = {"service": name, "environment": place, "measure": measure}
            draft = Slo.model_validate(table | FIRST_LIMITS)
            yield draft, [each for each in services if draft.covers(*each)]


def _suggestion(slo: Slo, histories: list[History], replaces: bool) -> api.SloSuggestion | None:
    """It must hold for each service and environment that the SLO covers."""
    days = min(len(each.days) for each in histories)
    if days < (min(LEAST_DAYS, slo.period_days) if replaces else LEAST_DAYS_FIRST):
        return None
    limits_ms: dict[float, float] = {}
    changes = []
    for percentile, current_ms in slo.limits_ms.items():
        allowed = (100 - percentile) / 100
        worst_day_ms = max(each.worst_day_ms(allowed) for each in histories)
        needed_ms = max(worst_day_ms, *(each.level_ms(allowed / 2) for each in histories))
        limit_ms = max([_round_up(ROOM * needed_ms), *limits_ms.values()])
        enough = min(each.samples.sum() for each in histories) * allowed >= LEAST_ALLOWED
        if enough and limit_ms <= (TIGHTER * current_ms if replaces else 1e9):
            limits_ms[percentile] = limit_ms
            change = api.SuggestedLimit(
                percentile=percentile,
                limit_ms=limit_ms,
                current_ms=current_ms if replaces else None,
                measured_ms=max(each.level_ms(allowed) for each in histories),
                worst_day_ms=worst_day_ms,
                left_ratio=min(each.left_ratio(allowed, limit_ms) for each in histories),
            )
            changes.append(change)
        elif replaces:
            limits_ms[percentile] = current_ms
    if not changes:
        return None
    return api.SloSuggestion(
        name=slo.name,
        replaces=replaces,
        days=days,
        requests=sum(each.weight.sum() for each in histories),
        limits=changes,
        toml=_toml(slo, limits_ms),
    )


def _round_up(ms: float) -> float:
    if math.isinf(ms):
        return ms
    unit = 10 ** math.floor(math.log10(ms)) / 2
    return float(f"{math.ceil(ms / unit) * unit:.2g}")


def _toml(slo: Slo, limits_ms: dict[float, float]) -> str:
    texts = {"service": slo.service, **slo.selectors}
    numbers = {"period_days": slo.period_days} if "period_days" in slo.model_fields_set else {}
    numbers |= {limit_key(percentile): ms for percentile, ms in limits_ms.items()}
    lines = [f"{key} = {_quoted(text)}" for key, text in texts.items()]
    lines += [f"{key} = {number:.15g}" for key, number in numbers.items()]
    return "\n".join(["[[slo]]", *lines, ""])


def _quoted(text: str) -> str:
    """Names come from any sender, and this is printed in a terminal and pasted into a config."""
    letters = json.dumps(text, ensure_ascii=False)
    return "".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in letters)
