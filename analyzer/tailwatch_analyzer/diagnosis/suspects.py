"""Ranks services by how much slower they became themselves, not by how long they waited.

A service's score is the rise of its own time plus the largest rise of a link gap that is its
fault. Self time alone would blame the caller for delay between two services, since that delay lies
inside the caller's span.

A rise is the change in the mean of ln(1 + ms). Logarithms let a 1 ms service compete with a
200 ms one, and blunt stray stalls.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tailwatch_analyzer.diagnosis.likeness import Numbers
from tailwatch_analyzer.diagnosis.scene import Contrast, Scene

DOUBT = 3  # A rise seen in n samples counts n / (n + DOUBT).
# A spike in the tail alone is lost in the mean, so the tail has its own rise: that of the slowest
# hundredth, or of the slowest three where that is more but still a tail.
TAIL_SHARE, TAIL_SAMPLES, WIDEST_TAIL = 0.01, 3, 0.03
TAIL_CREDIT = 0.25  # It counts less, since tails wander more.


@dataclass(frozen=True)
class Link:
    caller: str
    callee: str
    rise: float


@dataclass(frozen=True)
class Suspect:
    service: str
    own_rise: float
    link: Link | None
    untraced: bool  # It waits longer on calls to something that sends no spans.
    token_rises: Mapping[str, float]  # By column.

    @property
    def score(self) -> float:
        own_rise = max([self.own_rise, *self.token_rises.values()])
        return own_rise + (self.link.rise if self.link else 0)


def rank_suspects(scene: Scene) -> list[Suspect]:
    own = rises(scene.requests, "own_time_ms", ["service"], "route")
    whole = rises(scene.requests, "duration_ms", ["service"], "route")
    calls = rises(scene.links, "caller_ms", ["caller", "callee"])
    gaps = rises(scene.links, "gap_ms", ["caller", "callee"])
    tokens = {
        column: rises(scene.requests, column, ["service"], "route")
        for column in ("first_token_ms", "per_token_ms")
        if column in scene.requests.during and column in scene.requests.normal
    }
    links = [Link(caller, callee, rise) for (caller, callee), rise in gaps.items()]

    blamed: dict[str, Link] = {}
    for link in sorted(links, key=lambda each: each.rise):
        blamed[_at_fault(link, links)] = link

    suspects = []
    for service in sorted({service for (service,) in own} | set(blamed)):
        own_rise, whole_rise = own.get((service,), 0), whole.get((service,), 0)
        traced = max((rise for (caller, _), rise in calls.items() if caller == service), default=0)
        untraced = service in scene.services and max(own_rise, traced) < whole_rise / 2
        rise = whole_rise if untraced else own_rise
        token_rises = {column: found.get((service,), 0) for column, found in tokens.items()}
        suspects.append(Suspect(service, rise, blamed.get(service), untraced, token_rises))
    return sorted(suspects, key=lambda suspect: -suspect.score)


def _at_fault(link: Link, links: list[Link]) -> str:
    """The callee, unless the caller's other links rose too: a starved caller is slow on all."""
    others = [
        each.rise
        for each in links
        if each is not link and link.caller in (each.caller, each.callee)
    ]
    return link.caller if others and np.median(others) >= link.rise / 2 else link.callee


def rises(
    rows: Contrast, column: str, keys: list[str], finer: str | None = None
) -> dict[tuple[str, ...], float]:
    """The rise of `column` for each key. Each row is set against normal rows of its own kind.

    Its kind is its key and `finer`; failing that its key; failing that, the typical key.
    """
    wanted = [*keys, *filter(None, [finer]), "weight", column]
    normal, during = (
        frame.loc[frame[column].notna(), wanted] for frame in (rows.normal, rows.during)
    )
    if normal.empty or during.empty:
        return {}
    both = pd.concat([normal, during], ignore_index=True)
    is_normal = np.arange(len(both)) < len(normal)
    level, weight = np.log1p(both[column].to_numpy(float)), both["weight"].to_numpy(float)

    def usual(cell: NDArray[np.intp]) -> Numbers:
        """The normal level of each cell, or NaN."""
        sums, totals = (np.bincount(cell, each * is_normal) for each in (level * weight, weight))
        levels: Numbers = sums / np.where(totals > 0, totals, np.nan)
        return levels

    groups = both.groupby(keys, dropna=False).indices
    key = np.zeros(len(both), np.intp)
    for number, at in enumerate(groups.values()):
        key[at] = number
    of_keys = usual(key)
    expected = np.nan_to_num(of_keys, nan=np.nanmedian(of_keys))[key]
    if finer:
        codes = both[finer].factorize(use_na_sentinel=False)[0]
        cell = pd.factorize(key * (codes.max() + 1) + codes)[0]
        exact = usual(cell)[cell]
        expected = np.where(np.isnan(exact), expected, exact)
    excess = level - expected

    found = {}
    for name, at in groups.items():
        before, now = at[is_normal[at]], at[~is_normal[at]]
        if len(now):
            mean = np.average(excess[now], weights=weight[now])
            share = max(TAIL_SHARE, TAIL_SAMPLES / max(min(len(now), len(before)), 1))
            tail = np.diff([_tail(excess[each], weight[each], share) for each in (before, now)])[0]
            rise = float(np.nanmax([mean, TAIL_CREDIT * tail, 0])) * len(now) / (len(now) + DOUBT)
            found[name if isinstance(name, tuple) else (name,)] = rise
    return found


def _tail(excess: Numbers, weights: Numbers, share: float) -> float:
    if share > WIDEST_TAIL:
        return np.nan
    return float(np.quantile(excess, 1 - share, weights=weights, method="inverted_cdf"))
