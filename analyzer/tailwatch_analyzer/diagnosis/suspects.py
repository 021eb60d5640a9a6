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

from tailwatch_analyzer.diagnosis.scene import Contrast, Scene

DOUBT = 3  # A rise seen in n samples counts n / (n + DOUBT).
TAIL_SHARE = 0.02  # A spike in the tail alone is lost in the mean, so the tail has its own rise...
TAIL_SAMPLES = 250  # ...where there are enough samples to have one...
TAIL_CREDIT = 0.25  # ...and it counts less, since tails wander more.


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
    rows = rows.map(lambda frame: frame[frame[column].notna()])
    normal, during = (
        frame[[*keys, *filter(None, [finer]), "weight"]].assign(level=np.log1p(frame[column]))
        for frame in (rows.normal, rows.during)
    )
    if normal.empty or during.empty:
        return {}
    typical = _levels(normal, keys).median()
    for frame in (normal, during):
        expected = frame.join(_levels(normal, keys), on=keys)["expected"].fillna(typical)
        if finer:
            exact = frame.join(_levels(normal, [*keys, finer]), on=[*keys, finer])["expected"]
            expected = exact.fillna(expected)
        frame["excess"] = frame["level"] - expected

    usual_tails = {key: _tail(group) for key, group in normal.groupby(keys)}
    found = {}
    for key, group in during.groupby(keys):
        mean = float(np.average(group["excess"], weights=group["weight"]))
        tail = TAIL_CREDIT * (_tail(group) - usual_tails.get(key, np.nan))
        found[key] = float(np.nanmax([mean, tail, 0])) * len(group) / (len(group) + DOUBT)
    return found


def _levels(normal: pd.DataFrame, keys: list[str]) -> pd.Series:
    weighted = normal.assign(level=normal["level"] * normal["weight"])
    sums = weighted.groupby(keys)[["level", "weight"]].sum()
    return (sums["level"] / sums["weight"]).rename("expected")


def _tail(rows: pd.DataFrame) -> float:
    if len(rows) < TAIL_SAMPLES:
        return np.nan
    excess, weights = rows["excess"].to_numpy(), rows["weight"].to_numpy()
    return float(np.quantile(excess, 1 - TAIL_SHARE / 2, weights=weights, method="inverted_cdf"))
