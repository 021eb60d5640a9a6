"""How much of what a service's histograms count is in its traces too.

The two name replicas differently, so they are compared by their totals. Histograms then stand only
for the rest: nothing where all is traced, most where a sample or one canary is.
"""

from collections import Counter, defaultdict, deque

import pyarrow as pa

from tailwatch.conventions import NS_PER_S
from tailwatch_analyzer.detection.signals import ServiceKey

WINDOW_S = 120
REMEMBERED_S = 1200  # Longer than any interval.
# Above this share, the difference is only that the two count at slightly different moments.
ALL_TRACED = 0.8


class Coverage:
    def __init__(self) -> None:
        self._traced: dict[ServiceKey, Counter[int]] = defaultdict(Counter)  # Requests by second.
        self._counted: dict[ServiceKey, deque[tuple[int, int, float]]] = defaultdict(deque)

    def note_traced(self, requests: pa.Table) -> None:
        """`requests` has `environment`, the full name as `service`, `end_ns` and `weight`."""
        seconds = pa.array(requests["end_ns"].to_numpy() // NS_PER_S)
        rows = requests.select(["environment", "service", "weight"]).append_column("at", seconds)
        sums = rows.group_by(["environment", "service", "at"]).aggregate([("weight", "sum")])
        for environment, service, second, weight in zip(*sums.to_pydict().values(), strict=True):
            traced = self._traced[environment, service]
            traced[second] += weight
            if len(traced) > 2 * REMEMBERED_S:  # By arrival: history must not push the present out.
                for old in list(traced)[:REMEMBERED_S]:
                    del traced[old]

    def note_counted(self, service: ServiceKey, from_ns: int, to_ns: int, requests: float) -> None:
        counted = self._counted[service]
        counted.append((*_seconds(from_ns, to_ns), requests))
        while abs(counted[-1][1] - counted[0][1]) > WINDOW_S:
            counted.popleft()

    def untraced(self, service: ServiceKey, from_ns: int, to_ns: int) -> float:
        """The share of an interval's requests that no trace stands for. Note it first."""
        if service not in self._traced:
            return 1
        counted = self._counted[service]
        whole = min(each[0] for each in counted), max(each[1] for each in counted)
        rate = sum(each[2] for each in counted) / (whole[1] - whole[0])
        # The interval alone shows at once that tracing has been turned on.
        traced = max(self._rate(service, *span) for span in (whole, _seconds(from_ns, to_ns)))
        return 0 if traced >= ALL_TRACED * rate else 1 - traced / rate

    def _rate(self, service: ServiceKey, from_s: int, to_s: int) -> float:
        traced = self._traced[service]
        seconds = range(max(from_s, to_s - REMEMBERED_S), to_s + 1)
        return sum(traced.get(second, 0) for second in seconds) / (to_s - from_s)


def _seconds(from_ns: int, to_ns: int) -> tuple[int, int]:
    from_s = from_ns // NS_PER_S
    return from_s, max(to_ns // NS_PER_S, from_s + 1)
