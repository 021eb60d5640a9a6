"""How many requests came, to which replicas, and how busy that kept them."""

from functools import cached_property

import numpy as np
import pandas as pd

from tailwatch.api import Evidence
from tailwatch.conventions import NS_PER_S
from tailwatch_analyzer.diagnosis.evidence import GROWN, figure, quantile
from tailwatch_analyzer.diagnosis.likeness import Numbers
from tailwatch_analyzer.diagnosis.scene import Contrast
from tailwatch_analyzer.percentiles import percentiles

COUNTED_TOGETHER = 50  # A rate is taken over the time in which so many requests normally come.
LATELY_NS = 30 * NS_PER_S  # The replicas that were there before are those of this last stretch.


def span_s(rows: pd.DataFrame) -> float:
    return max(float(rows["end_ns"].max() - rows["end_ns"].min()) / NS_PER_S, 1)


class Traffic:
    def __init__(self, requests: Contrast) -> None:
        """Failed requests count too: one that was shed had still arrived."""
        self.requests = requests

    @cached_property
    def _rates(self) -> tuple[float, float, float]:
        """Arrivals a second around the typical request: normally, at the normal p90, and now.

        A mean over the window would miss a burst, and would count only what could be served.
        """
        normal, during = self.requests.normal, self.requests.during
        over_s = max(1, COUNTED_TOGETHER / np.median(_rates_around(normal, 10)))
        usual, high = percentiles(_rates_around(normal, over_s), normal["weight"], [50, 90])
        # By the time that they took, so that it is the rate which the slow ones met.
        felt = during["weight"] * np.log1p(during["duration_ms"]).clip(lower=1e-9)
        return usual, high, percentiles(_rates_around(during, over_s), felt, [50])[0]

    @property
    def usual_per_s(self) -> float:
        return self._rates[0]

    @property
    def per_s(self) -> float:
        return self._rates[2]

    @property
    def growth(self) -> float:
        """How many times more requests arrive. 1 while that is within the normal range."""
        usual, high, now = self._rates
        chance = 1 + 4 / np.sqrt(len(self.requests.during))
        return now / usual if now > max(high, GROWN * usual, chance * usual) else 1

    @property
    def evidence(self) -> Evidence:
        return figure("Arrival rate", self.usual_per_s, self.per_s, "/s", len(self.requests.during))

    @cached_property
    def answered(self) -> Contrast:
        """Those that ran: lately before the spike, and in it."""
        columns = ["instance", "host", "start_ns", "end_ns", "weight"]
        ran = self.requests.map(lambda rows: rows.loc[~rows["failed"], columns])
        normal = ran.normal
        ends_ns = np.sort(normal["end_ns"].to_numpy())
        if len(ends_ns):
            enough = COUNTED_TOGETHER * normal["instance"].nunique()
            normal = normal[normal["end_ns"] >= min(ends_ns[-1] - LATELY_NS, ends_ns[-enough:][0])]
        return Contrast(normal, ran.during)

    @cached_property
    def replicas(self) -> int:
        return max(self.answered.during["instance"].nunique(), 1)


def busy(rows: pd.DataFrame, work_ms: Numbers, per_s: float) -> float:
    """Seconds of work a second on the typical request's replica. Rows with NaN are left out."""
    known = ~np.isnan(work_ms)
    replica, weights = rows["instance"].factorize()[0][known], rows["weight"].to_numpy()[known]
    work_s = np.bincount(replica, weights * work_ms[known] / 1000)
    typical_s = np.average(work_s, weights=np.bincount(replica, weights))
    return float(typical_s * per_s / rows["weight"].sum())


def in_its_batch(rows: pd.DataFrame) -> Numbers:
    """About how many requests ran with each. `batch_size` counts rows, and one may bring many."""
    batch = rows["batch_size"].to_numpy(float, na_value=np.nan)
    size = rows["input_size"].to_numpy(float, na_value=np.nan)
    # The ratio is highest for a request that ran alone, and is then the size of a row.
    of_a_row = quantile(rows.assign(ratio=size / np.fmax(batch, 1)), "ratio", 100)
    together: Numbers = np.fmax(batch / np.fmax(size / max(of_a_row, 1e-9), 1), 1)
    return together


def _rates_around(rows: pd.DataFrame, over_s: float) -> Numbers:
    starts_s = (rows["start_ns"] - rows["start_ns"].min()).to_numpy() / NS_PER_S
    order = np.argsort(starts_s)
    counted = np.concatenate([[0], np.cumsum(rows["weight"].to_numpy()[order])])
    first, last = (np.clip(starts_s + side * over_s / 2, 0, starts_s.max()) for side in (-1, 1))
    upto = np.searchsorted(starts_s[order], last, "right")
    arrived = counted[upto] - counted[np.searchsorted(starts_s[order], first)]
    rates: Numbers = arrived / np.maximum(last - first, over_s / 2)
    return rates
