"""How far a table had come some seconds ago. What belongs with a row may be a little behind it."""

from collections import deque

from tailwatch_store.table import Table

LONGEST_S = 60


class Settling:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._sightings: deque[tuple[float, int]] = deque()

    def seq(self, now_s: float, age_s: float) -> int:
        """The newest `seq` that has been stored for `age_s`; 0 if none is known to have been."""
        position = self._table.position()
        if self._sightings and now_s < self._sightings[-1][0]:  # The clock has stepped back.
            self._sightings.clear()
        if not self._sightings or position != self._sightings[-1][1]:
            self._sightings.append((now_s, position))
        while len(self._sightings) > 1 and now_s - self._sightings[1][0] >= LONGEST_S:
            self._sightings.popleft()
        return max((seq for at_s, seq in self._sightings if now_s - at_s >= age_s), default=0)
