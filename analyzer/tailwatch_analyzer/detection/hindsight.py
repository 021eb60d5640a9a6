"""What days of history add to a baseline that remembers an hour.

They loosen it where this load or this time of the week is known to be slower than the last hour's.
And they bound it, or an overload that builds up over hours would be followed all the way. Both go
no further than twice the usual level, so overload is not normal however often it recurs.
"""

import math

from msgspec import Struct

from tailwatch_analyzer.detection.baseline import HALF_LIFE_S

LONG_HALF_LIFE_S = 3 * 86400
FARTHEST = 2.0
KNOWN_AFTER_S = 300  # Of traffic at one load.


class Mean(Struct, array_like=True):
    value: float = 0
    covered_s: float = 0

    def add(self, value: float, for_s: float, half_life_s: float) -> None:
        self.covered_s = self.covered_s * math.pow(0.5, for_s / half_life_s) + for_s
        self.value += (value - self.value) * for_s / self.covered_s


def load_class(rate_per_s: float) -> int:
    return round(math.log2(max(rate_per_s, 1)))


class Hindsight(Struct):
    """All means are of logarithms."""

    usual: dict[int, Mean] = {}  # By percentile.
    by_load: dict[int, Mean] = {}
    # What load and season promised for the requests that the baseline has learned.
    recent_load: Mean | None = None
    recent_season: Mean | None = None

    def learn(
        self, usual_ms: dict[int, float], level: float, load: int, season: float, for_s: float
    ) -> None:
        for percentile, ms in usual_ms.items():
            self.usual.setdefault(percentile, Mean()).add(math.log(ms), for_s, LONG_HALF_LIFE_S)
        at_load = self.by_load.setdefault(load, Mean())
        at_load.add(level, for_s, HALF_LIFE_S)
        self.recent_load = self.recent_load or Mean()
        self.recent_load.add(at_load.value, for_s, HALF_LIFE_S)
        self.recent_season = self.recent_season or Mean()
        self.recent_season.add(math.log(season), for_s, HALF_LIFE_S)

    def allowance(self, load: int, season: float) -> float:
        """How many times slower than in the last hour requests should be now. At least 1."""
        if self.recent_load is None or self.recent_season is None:
            return 1
        rise = math.log(season) - self.recent_season.value
        known = (each for each, mean in self.by_load.items() if mean.covered_s >= KNOWN_AFTER_S)
        if (nearest := min(known, key=lambda each: abs(each - load), default=None)) is not None:
            rise = max(rise, self.by_load[nearest].value - self.recent_load.value)
        return min(math.exp(max(rise, 0)), FARTHEST)

    def bounded_ms(self, percentile: int, usual_ms: float) -> float:
        past = self.usual.get(percentile)
        return min(usual_ms, FARTHEST * math.exp(past.value)) if past else usual_ms
