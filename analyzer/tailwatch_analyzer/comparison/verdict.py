"""From the requests of two arms to the answer that a deploy pipeline gates on.

A figure fails if it is surely worse, and by the best estimate beyond its tolerance. It passes if
it is surely within its limit. The whole fails if any figure does, and passes if all do.
"""

from dataclasses import dataclass, replace

import numpy as np

from tailwatch.api import ComparisonRequest, Difference, Finding
from tailwatch_analyzer.comparison.balance import (
    Balanced,
    Requests,
    balance,
    blocks_of,
    side_by_side,
    strata_of,
    totals,
)
from tailwatch_analyzer.comparison.intervals import Interval, Percentiles, error_interval
from tailwatch_analyzer.wording import percent

SLOWDOWN, ERROR_RISE = 0.05, 0.001  # The tolerances, where none is given.
# Tails and errors are rare events. To prove them that close would take millions of requests, so by
# default they pass if they are not surely worse, and are surely within these.
TAIL_LIMITS = ((75, SLOWDOWN), (95, 0.1), (100, 0.25))
ERROR_LIMIT = 0.01

LEAST_OVERLAP = 0.2  # With less, what is left within a stratum can pass for a slowdown.
MOST_UNMATCHED = 0.5
NOTABLE = 0.05
LEAST_ALONE = 0.01  # Of the candidate's requests. Fewer are the ragged end of arms that both run.


@dataclass(frozen=True)
class Judgement:
    verdict: Finding
    summary: str
    percentiles: list[Difference]
    errors: Difference
    side_by_side: bool
    mix_overlap: float
    notes: list[str]
    compared: Requests


def judge(requests: Requests, asked: ComparisonRequest) -> Judgement:
    """The baseline has at least one request."""
    if not requests.counts[1]:
        summary = "Cannot tell: the candidate has no requests. Wait for some, or check its name."
        unknown = _difference("errors", None, ERROR_RISE, ERROR_LIMIT)
        return Judgement(Finding.CANNOT_TELL, summary, [], unknown, False, 0, [], requests)
    if (shared := side_by_side(requests)) is None:
        return _judge(requests, asked, False)
    found = _judge(shared, asked, True)
    # A canary may do well, and the same version badly once it has all of the load.
    later = requests.where((requests.arm == 0) | (requests.time_ns > shared.time_ns.max()))
    if found.verdict is not Finding.FAIL and later.counts[1] > LEAST_ALONE * requests.counts[1]:
        alone = _judge(later, asked, False)
        if alone.verdict is Finding.FAIL:
            note = "This is the candidate since it runs alone. It did not fail beside the baseline."
            return replace(alone, notes=[note, *alone.notes])
    return found


def _judge(requests: Requests, asked: ComparisonRequest, together: bool) -> Judgement:
    block = blocks_of(requests)
    levels = sorted(set(asked.percentiles))
    doubt = (1 - asked.confidence) / (len(levels) + 1)  # So that all intervals hold together.

    rise = asked.max_error_rise
    errors = _difference(
        "errors",
        error_interval(requests, block, doubt),
        *((ERROR_RISE, ERROR_LIMIT) if rise is None else (rise, rise)),
    )

    # A failure is no answer, however quick.
    answered = ~requests.failed & ~np.isnan(requests.ms)
    good = requests.where(answered)
    balanced = balance(good, block[answered], strata_of(good)) if good.counts.all() else None
    obstacle = _obstacle(good, balanced)
    measured = Percentiles(balanced) if balanced else None
    percentiles = []
    for level in levels:
        interval = measured.interval(level, doubt) if measured else None
        if interval and obstacle:
            interval = interval._replace(low=None, high=None)
        slowdown = asked.max_slowdown
        usual = SLOWDOWN, next(limit for upto, limit in TAIL_LIMITS if level <= upto)
        bounds = usual if slowdown is None else (slowdown, slowdown)
        percentiles.append(_difference(f"p{level:g}", interval, *bounds))

    verdict, summary = _conclusion(percentiles, errors, obstacle)
    overlap = balanced.overlap if balanced else 0
    notes = _notes(balanced) if balanced and not obstacle else []
    return Judgement(verdict, summary, percentiles, errors, together, overlap, notes, requests)


def signed(difference: Difference, change: float | None) -> str:
    if change is None:
        return "?"
    return f"{100 * change:+.2f} points" if difference.what == "errors" else f"{change:+.1%}"


def _difference(what: str, interval: Interval | None, tolerance: float, limit: float) -> Difference:
    verdict = Finding.CANNOT_TELL
    if interval and (interval.low or 0) > 0 and interval.change > tolerance:
        verdict = Finding.FAIL
    elif interval and interval.high is not None and interval.high <= limit:
        verdict = Finding.PASS
    figures = interval._asdict() if interval else dict.fromkeys(Interval._fields)
    return Difference(what=what, limit=limit, verdict=verdict, **figures)


def _obstacle(good: Requests, balanced: Balanced | None) -> str | None:
    """Why latency cannot be compared, however many requests there are."""
    for name, count in zip(("baseline", "candidate"), good.counts, strict=True):
        if not count:
            return f"the {name} has no successful request with this measure"
    if not balanced or balanced.overlap < LEAST_OVERLAP or balanced.unmatched > MOST_UNMATCHED:
        shared = percent(balanced.overlap if balanced else 0)
        return f"the arms' routes and input sizes barely overlap ({shared} in common)"
    routes = totals(good.arm, good.route, good.weight)
    gone, new = routes[:, routes.min(axis=0) == 0].sum(axis=1) / routes.sum(axis=1)
    if min(gone, new) > NOTABLE:
        return (
            f"{percent(new)} of the candidate's requests are on new routes or models, and "
            f"{percent(gone)} of the baseline's on ones that are gone. Choose a route or a model"
        )
    return None


def _conclusion(
    percentiles: list[Difference], errors: Difference, obstacle: str | None
) -> tuple[Finding, str]:
    def those(verdict: Finding) -> list[Difference]:
        return [each for each in (errors, *percentiles) if each.verdict is verdict]

    if failed := those(Finding.FAIL):
        changes = (f"{each.what} {signed(each, each.change)}" for each in failed)
        return Finding.FAIL, f"The candidate is worse: {', '.join(changes)}."
    if obstacle:
        return Finding.CANNOT_TELL, f"Cannot tell: {obstacle}."
    if unsure := those(Finding.CANNOT_TELL):
        reasons = (
            f"{each.what} could be worse by more than {signed(each, each.limit)[1:]}"
            for each in unsure
        )
        return Finding.CANNOT_TELL, f"Cannot tell: {'; '.join(reasons)}. Gather more requests."
    gains = [
        f"{each.what} {signed(each, each.change)}" for each in percentiles if (each.high or 0) < 0
    ]
    if gains and (errors.low or 0) <= 0:
        return Finding.PASS, f"The candidate is faster: {', '.join(gains)}."
    return Finding.PASS, "The candidate is within the limits."


def _notes(balanced: Balanced) -> list[str]:
    notes = []
    if balanced.overlap < 0.8:  # Equal mixes reach about 0.9, by chance alone.
        notes.append(
            f"The arms have only {percent(balanced.overlap)} of their mix of routes and input "
            "sizes in common. Percentiles are of that common mix."
        )
    if balanced.unmatched > NOTABLE:
        notes.append(
            f"{percent(balanced.unmatched)} of the candidate's requests have routes or sizes that "
            "the baseline lacks. Their latency is not compared."
        )
    return notes
