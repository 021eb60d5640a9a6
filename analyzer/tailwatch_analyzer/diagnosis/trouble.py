"""Where and when the trouble is, if no alert says so: which routes, which period, which requests.

Cells are tallies of requests: environment, service, route, failed, from_ns, to_ns, ms, weight and
samples. As in the ranking of suspects, a duration counts as ln(1 + ms).
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from tailwatch_analyzer.diagnosis import chance
from tailwatch_analyzer.diagnosis.chance import Floats
from tailwatch_analyzer.diagnosis.scene import Contrast

ROUTE = ["environment", "service", "route"]

LEAST_SAMPLES = 3
LEAST_RISE = 0.15  # Healthy services change by about 10% by themselves.
LEAST_SPREAD = 0.1
TIMES_P90 = np.array([1, 1.5, 3, 6, 12, 25, 50, 100])  # Where "slow" may begin.
CHANGE_DEVIATIONS = 6  # A period is the best of thousands, so it must stand far out.


class Trouble(NamedTuple):
    environment: str
    service: str
    route: str
    evidence: float


def troubles(cells: Contrast) -> list[Trouble]:
    """The routes that are clearly slower or fail more than normally."""
    normal, during = (
        rows[["ms", "weight", "samples", "failed"]].to_numpy(float)
        for rows in (cells.normal, cells.during)
    )
    of_route, of_service = (cells.normal.groupby(keys).indices for keys in (ROUTE, ROUTE[:2]))
    groups = cells.during.groupby(ROUTE).indices
    found = []
    for (environment, service, route), at in groups.items():
        past = of_route.get((environment, service, route), of_service.get((environment, service)))
        if past is not None and during[at, 2].sum() >= LEAST_SAMPLES:
            evidence = _evidence(normal[past].T, during[at].T)
            found.append(Trouble(environment, service, route, evidence))
    bar = chance.bar(len(found) * len(TIMES_P90))
    return [each for each in found if each.evidence >= bar]


def _evidence(normal: Floats, during: Floats) -> float:
    (usual_ms, usual_weight, usual_n, usual_failed), (ms, weight, n, failed) = normal, during
    usual = np.average(np.log1p(usual_ms), weights=usual_weight)
    rise = np.average(np.log1p(ms), weights=weight) - usual
    variance = np.average((np.log1p(usual_ms) - usual) ** 2, weights=usual_weight)
    error = np.sqrt(max(variance, LEAST_SPREAD**2) * (1 / usual_n.sum() + 1 / n.sum()))
    shift = chance.of_deviation(rise / error, usual_n.sum()) if rise >= LEAST_RISE else 0

    limits_ms = TIMES_P90[1:, None] * (1 + _p90(usual_ms, usual_weight))
    usual_shares = np.vstack([1 + usual_ms > limits_ms, usual_failed]) @ usual_weight
    shares = np.vstack([1 + ms > limits_ms, failed]) @ weight
    tails = _excess(
        shares / weight.sum(), n.sum(), usual_shares / usual_weight.sum(), usual_n.sum()
    )
    return max(shift, tails.max())


def worst_period(cells: pd.DataFrame, step_ns: int, origin_ns: int) -> tuple[int, int] | None:
    """The steps in which one route stands out most from the rest of its own, if any does."""
    steps = ((cells["from_ns"] - origin_ns) // step_ns).to_numpy()
    ms, weights, samples, failed = cells[["ms", "weight", "samples", "failed"]].to_numpy(float).T
    best, period = float(CHANGE_DEVIATIONS), None
    for at in cells.groupby(ROUTE).indices.values():
        own, step = np.unique(steps[at], return_inverse=True)
        if len(own) < 2 * LEAST_SAMPLES:
            continue
        level, n = np.log1p(ms[at]), weights[at] * samples[at].sum() / weights[at].sum()
        far_out = (level > np.log1p(_p90(ms[at], n)) + np.log(3)) | (failed[at] > 0)
        for values, least in ((level, LEAST_RISE), (far_out.astype(float), 0)):
            deviations, first, last = _stretch(step, values, n, least)
            if deviations > best:
                best, period = deviations, (int(own[first]), int(own[last]) + 1)
    return period and (origin_ns + period[0] * step_ns, origin_ns + period[1] * step_ns)


def _stretch(step: np.ndarray, values: Floats, n: Floats, least: float) -> tuple[float, int, int]:
    """The run of steps whose mean is most deviations above that of the others."""
    counts = np.bincount(step, n)
    centred = values - np.average(values, weights=n)
    sums = np.bincount(step, centred * n)
    # Requests of one moment are alike, which the differences between neighbouring steps show.
    jumps = np.diff(sums / counts) ** 2 / (1 / counts[1:] + 1 / counts[:-1])
    within = n @ (centred - (sums / counts)[step]) ** 2 / max(n.sum() - len(counts), 1)
    variance = max(np.sort(jumps)[:-2].mean(), within, 1e-3 * (least or 1e-3))
    excess, inside = (
        total[None, 1:] - total[:-1, None]
        for total in (np.append(0, np.cumsum(each)) for each in (sums, counts))
    )
    size = inside * (counts.sum() - inside) / counts.sum()
    is_run = (size >= LEAST_SAMPLES) & (excess >= least * size)
    # Bernstein's bound, since a count of rare things is far from normal.
    deviations = (
        is_run * excess / np.sqrt(np.maximum(size, 1) * variance + abs(excess) / 3 * (not least))
    )
    first, last = np.unravel_index(deviations.argmax(), deviations.shape)
    return float(deviations[first, last]), int(first), int(last)


def slow_ones(requests: Contrast) -> tuple[pd.Series, bool]:
    """Which of the spike's requests are the trouble, and whether they are clearly too many.

    They are those above the multiple of their route's p90 that best tells the spike from normal
    times, or, if that tells it better, those that failed.
    """
    normal, during = requests.normal, requests.during
    reference = normal if len(normal) else during
    ms, weight = reference[["duration_ms", "weight"]].to_numpy(float).T
    groups = reference.groupby("route").indices.items()
    usual_ms = {route: _p90(ms[at], weight[at]) for route, at in groups}

    def marks(rows: pd.DataFrame) -> np.ndarray:
        p90_ms = rows["route"].map(usual_ms).astype(float).fillna(_p90(ms, weight))
        times = (rows["duration_ms"] / p90_ms).to_numpy(float)
        return np.vstack([times > TIMES_P90[:, None], rows["failed"].to_numpy(bool)])

    marked, best, is_clear = marks(during), 1, False
    if len(normal):
        share, usual = (
            each @ rows["weight"].to_numpy() / rows["weight"].sum()
            for each, rows in ((marked, during), (marks(normal), normal))
        )
        # Rare rows are not thinned, so the least weight is that of one that was really seen.
        n, usual_n = (rows["weight"].sum() / rows["weight"].min() for rows in (during, normal))
        evidence = _excess(share, n, usual, usual_n)
        is_clear = bool(evidence.max() >= chance.bar(len(evidence)))
        best = int(evidence.argmax()) if evidence.any() else best
    return pd.Series(marked[best], during.index), is_clear


def onset_ns(requests: pd.DataFrame, slow: pd.Series) -> int:
    """When the slow ones began: a window may open well before that."""
    order = np.argsort(requests["start_ns"].to_numpy())
    weight, marks = requests["weight"].to_numpy()[order], slow.to_numpy()[order]
    surplus = weight * (marks - np.average(marks, weights=weight) / 2)
    first = int((np.cumsum(surplus) - surplus).argmin())
    return int(requests["start_ns"].to_numpy()[order][first])


def _excess(shares: Floats, n: float, usual_shares: Floats, usual_n: float) -> Floats:
    evidence = chance.of_shares(shares, n, usual_shares, usual_n)
    return np.where(shares > 2 * usual_shares, evidence, 0)


def _p90(ms: Floats, weights: Floats) -> float:
    return float(np.quantile(ms, 0.9, weights=weights, method="inverted_cdf"))
