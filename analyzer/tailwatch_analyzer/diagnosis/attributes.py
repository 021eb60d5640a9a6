"""What sets one set of requests apart from another, among any attributes that they have.

Each value of an attribute, and for a number each range above or below a cut, is a candidate. One
is told if its two shares are far apart and beyond chance, given how many candidates there are, and
if it still is among the rows on which those told before it agree.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tailwatch.api import Distinction
from tailwatch_analyzer.diagnosis import chance
from tailwatch_analyzer.diagnosis.chance import Floats

Mask = NDArray[np.bool_]

NO_ATTRIBUTES = ("weight", "start_ns", "end_ns", "duration_ms")
LEAST_ROWS = 5
LEAST_GAP, LEAST_ODDS = 0.25, 4  # Between the two shares.
FEW_VALUES = 12  # With more, text may be an id.
SAME = 0.9  # Of the rows that either of two candidates picks, so many are picked by both.
MOST_TOLD, MOST_CHARACTERS = 5, 80

_NAMES_A_THING = re.compile(r"(?i)(^|[._-])(u?u?id|pid|port|code|status|version|index|gpu)$")
_NAMES_A_TIME = re.compile(
    r"(?i)latency|duration|elapsed|ttft|(^|[._-])(slow|took|time|wait|[mnu]s|seconds)($|[._-])"
)
_NAMES_A_SETTING = re.compile(r"(?i)deadline|timeout|limit|budget|max|zone")


class _Rows(NamedTuple):
    chosen: Mask
    weight: Floats
    start_ns: Floats
    end_ns: Floats
    duration_ms: Floats

    def shares(self, picked: Mask) -> tuple[float, float]:
        one, other = (self.weight[rows] for rows in (self.chosen, ~self.chosen))
        return one @ picked[self.chosen] / one.sum(), other @ picked[~self.chosen] / other.sum()

    def evidence(self, picked: Mask, among: Mask) -> float:
        sides = [among & self.chosen, among & ~self.chosen]
        if not all(side.any() for side in sides):
            return 0
        share, other = (np.average(picked[side], weights=self.weight[side]) for side in sides)
        n, other_n = (chance.effective_samples(self.weight[side]) for side in sides)
        return float(chance.of_shares(share, n, other, other_n)) if share > other else 0


class _Candidate(NamedTuple):
    attribute: str
    condition: str
    picked: Mask


def distinctions(chosen: pd.DataFrame, others: pd.DataFrame) -> list[Distinction]:
    """The most telling first. Each column but `NO_ATTRIBUTES` is an attribute; null is absent.

    Of two attributes that pick out the same rows, the one in the earlier column is told.
    """
    if min(len(chosen), len(others)) < LEAST_ROWS:
        return []
    both = pd.concat([chosen, others], ignore_index=True)
    is_chosen = np.arange(len(both)) < len(chosen)
    rows = _Rows(is_chosen, *(both.pop(name).to_numpy(float) for name in NO_ATTRIBUTES))
    candidates: list[_Candidate] = []
    tests = 0
    for name, column in both.items():
        if _NAMES_A_TIME.search(str(name)) and not _NAMES_A_SETTING.search(str(name)):
            continue
        codes, values = pd.factorize(column)
        tests += 2 * len(values)
        candidates += _candidates(str(name), codes, pd.Series(values), rows)

    bar, everyone = chance.bar(tests), np.ones(len(is_chosen), bool)
    weighed = [(rows.evidence(each.picked, everyone), each) for each in candidates]
    told: list[tuple[_Candidate, list[str]]] = []
    for evidence, each in sorted(weighed, key=lambda pair: -round(pair[0], 6)):
        if evidence < bar or not _are_apart(*rows.shares(each.picked)):
            continue
        for earlier, same_as in told:
            if (each.picked & earlier.picked).sum() >= SAME * (each.picked | earlier.picked).sum():
                same_as.append(each.attribute)
                break
            sides = (earlier.picked, ~earlier.picked)
            if sum(rows.evidence(each.picked, side) for side in sides) < bar:
                break
        else:
            told.append((each, []))
    return [
        Distinction(
            attribute=_short(each.attribute),
            condition=each.condition,
            slow_share=rows.shares(each.picked)[0],
            other_share=rows.shares(each.picked)[1],
            slow_samples=len(chosen),
            other_samples=len(others),
            same_as=[_short(name) for name in same_as[:MOST_TOLD]],
        )
        for each, same_as in told[:MOST_TOLD]
    ]


def _candidates(
    name: str, codes: NDArray[np.intp], values: pd.Series, rows: _Rows
) -> Iterator[_Candidate]:
    if (codes < 0).any() and len(values):
        yield _Candidate(name, "is absent", codes < 0)
        if len(values) > 2:
            yield _Candidate(name, "is present", codes >= 0)
    # Text that holds a few numbers is as often a label, and a header's many numbers are amounts.
    is_amount = len(values) > (FEW_VALUES if any(isinstance(v, str) for v in values[:1]) else 2)
    if is_amount and not _NAMES_A_THING.search(name):
        numbers = pd.to_numeric(values, errors="coerce").to_numpy(float)
        if np.isfinite(numbers).mean() > SAME:
            yield from _ranges(name, np.append(numbers, np.nan)[codes], rows)
            return
    gaps = np.bincount(codes + 1, _signed(rows), len(values) + 1)[1:]
    for code in np.flatnonzero(gaps >= LEAST_GAP):
        picked = codes == code
        own = picked & rows.chosen
        # Requests that were in flight together share the id of their batch, and are one event.
        is_one_event = rows.start_ns[own].max() <= rows.end_ns[own].min()
        if own.sum() >= LEAST_ROWS and not (is_one_event and len(values) > FEW_VALUES):
            yield _Candidate(name, f"is {_shown(values[code])}", picked)


def _ranges(name: str, numbers: Floats, rows: _Rows) -> Iterator[_Candidate]:
    known = np.isfinite(numbers)
    if _restates(numbers[known], rows.duration_ms[known]) or _counts_up(numbers, known, rows):
        return
    levels, at = np.unique(numbers[known], return_inverse=True)
    gaps = np.bincount(at, _signed(rows)[known])
    above, below = gaps[::-1].cumsum()[::-1], gaps.cumsum()
    if above[1:].max(initial=0) >= below[:-1].max(initial=0):
        cut = levels[1 + above[1:].argmax()] if len(levels) > 1 else levels[0]
        yield _Candidate(name, f"is {_shown(cut)} or more", numbers >= cut)
    else:
        cut = levels[below[:-1].argmax()]
        yield _Candidate(name, f"is {_shown(cut)} or less", numbers <= cut)


def _signed(rows: _Rows) -> Floats:
    """Weights whose sum over any rows is the gap between those rows' two shares."""
    totals = rows.weight[rows.chosen].sum(), -rows.weight[~rows.chosen].sum()
    return np.asarray(rows.weight / np.where(rows.chosen, *totals))


def _restates(numbers: Floats, duration_ms: Floats) -> bool:
    """It is the duration in some unit. A count of tokens may be as well correlated, and is not."""
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = np.log(numbers / duration_ms)
    return any(np.mean(abs(ratios - np.log(unit)) < 0.1) > 0.8 for unit in (1e-3, 1, 1e3, 1e6))


def _counts_up(numbers: Floats, known: Mask, rows: _Rows) -> bool:
    """A timestamp or a serial number tells only when a request came."""
    in_order = numbers[known][np.argsort(rows.start_ns[known], kind="stable")]
    if len(np.unique(in_order)) < max(FEW_VALUES, len(in_order) / 2):
        return False
    # Unlike an amount, which steps to a new level, it goes on rising through every part.
    parts = np.array_split(in_order, 6)
    rising = [np.median(later) > np.median(earlier) for earlier, later in map(_halves, parts)]
    ranks = in_order.argsort().argsort()
    return all(rising) and np.corrcoef(ranks, np.arange(len(ranks)))[0, 1] > SAME


def _halves(part: Floats) -> tuple[Floats, Floats]:
    return part[: len(part) // 2], part[len(part) // 2 :]


def _are_apart(share: float, other: float) -> bool:
    return share - other >= LEAST_GAP and share * (1 - other) >= LEAST_ODDS * other * (1 - share)


def _shown(value: object) -> str:
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() else f"{value:.4g}"
    return _short(str(value)) or "empty"


def _short(text: str) -> str:
    return text if len(text) <= MOST_CHARACTERS else text[: MOST_CHARACTERS - 3] + "..."
