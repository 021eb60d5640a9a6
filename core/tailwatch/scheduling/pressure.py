"""How much of what is offered gets in, and so how much time a request must leave for others.

If the share r of requests is admitted, a batch that runs for T fills in r x T. Its first request
waits for both, so a batch may grow to timeout / (1 + r): half of the timeout at capacity, and more
the more there is to choose from.

Under the priority order, the levels that fit whole need leave no time for their batch to grow.
Those below the level at which room runs out must be able to wait for a further batch.
"""

from tailwatch.policy import PRIORITY_LEVELS

MEMORY_REQUESTS = 1000
HIGH_RATIO = 0.75
LEAST_RATIO = 0.4  # The rest of the timeout absorbs what a forecast gets wrong.


class Pressure:
    def __init__(self) -> None:
        self._offered = [0.0] * (PRIORITY_LEVELS + 1)  # By level.
        self._total = self._admitted = 0.0

    @property
    def is_high(self) -> bool:
        """Whether any time that is spent on one request is taken from others."""
        return self._total > MEMORY_REQUESTS / 4 and self._admitted < HIGH_RATIO * self._total

    def note(self, level: int, count: int, admitted: bool) -> None:
        self._offered[level] += count
        self._admitted += count * admitted
        self._total += count
        if self._total > MEMORY_REQUESTS:
            self._offered = [each / 2 for each in self._offered]
            self._admitted /= 2
            self._total /= 2

    def relax(self) -> None:
        """The overload has passed, however few requests have come since."""
        self._admitted = self._total

    def reserve(self, level: int) -> tuple[int, float]:
        """For how many grown batches a request needs time, and the most of its timeout for each."""
        own, room = self._offered[level], self._admitted - sum(self._offered[:level])
        if room < 0:
            return 2, 0.5
        if own < room and any(self._offered[level + 1 :]):
            return 0, 0.5
        return 1, 1 / (1 + min(max(room / own, LEAST_RATIO), 1) if own else 2)
