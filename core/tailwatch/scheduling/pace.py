"""Learned service times.

    time of a batch = typical time of its size x the form of its replica

The typical time is shared, so replicas compare even when they run batches of different sizes. It
is a curve through one point for each doubling of size. It follows the fast end of what is seen,
and so leaves a stall to the form of the replica.
"""

from dataclasses import dataclass

# Weights of a new sample. A starved replica is quick on many calls and very slow on the rest, so
# slowness rises fast and falls slowly.
SLOWNESS_RISE = 0.5
SLOWNESS_FALL = 0.1
WEIGHT = 0.25
SPREAD_WEIGHT = 0.05
# With the weight above, the typical time grows by at most 2% a batch.
MOST_ABOVE_TYPICAL = 1.08
# A size that has not run for this many batches is forgotten. Otherwise one bad measurement would
# keep batches from ever growing to that size again.
MEMORY_BATCHES = 1024
# Room for every stall of a noisy machine would shrink batches, and lose more than it saves.
MOST_CAUTION = 0.25


@dataclass(slots=True)
class Form:
    """One replica's times over the typical ones."""

    slowness: float = 1.0  # Jumps at one stall, as routing needs.
    usual: float = 1.0  # Ignores one stall, which must not get good requests refused.
    spread: float = 0.0
    last: float = 1.0
    before_last: float = 1.0

    @property
    def cautious(self) -> float:
        """What few batches exceed, in the manner of TCP's retransmission timer."""
        return self.usual + min(2 * self.spread, MOST_CAUTION * self.usual)


@dataclass(slots=True)
class Point:
    values: float
    ns: float
    seen: bool = True


class Pace:
    def __init__(self) -> None:
        self.known = False
        self.longest_ns = 0  # Ever.
        self.lately_longest_ns = 0.0
        self.last_ns = 0
        self._batch_ns = self._batch_requests = 0.0
        self._points: dict[int, Point] = {}  # By the bit length of their size.
        self._curve: list[Point] = []
        self._batches = 0

    @property
    def request_ns(self) -> float:
        """What one request has lately cost a replica."""
        return self._batch_ns / self._batch_requests if self.known else 0

    def typical_ns(self, values: float) -> float:
        """0 until a batch has been timed. Hopeful about a size never seen, so that it is tried."""
        low = before = None
        for high in self._curve:
            if values <= high.values:
                if low is None:
                    return high.ns
                return low.ns + (high.ns - low.ns) * (values - low.values) / (
                    high.values - low.values
                )
            before, low = low, high
        if low is None:
            return 0
        if before is None or before.ns >= low.ns:
            return low.ns
        slope = min((low.ns - before.ns) / (low.values - before.values), low.ns / low.values)
        return low.ns + slope * min(values - low.values, low.values)

    def at_most_ns(self, values: float) -> float:
        """Wary of a size never seen: time grows at most in proportion to size."""
        if self._curve and values > (top := self._curve[-1]).values:
            return top.ns * values / (top.values or 1)
        return self.typical_ns(values)

    def learn(self, form: Form, requests: int, values: int, took_ns: int) -> float:
        """Returns the batch's time over the typical one."""
        took_ns = took_ns or 1
        point = self._points.get(values.bit_length())
        if point is None:
            typical_ns = self._add(values, took_ns / form.usual)
        else:
            typical_ns = point.ns if values == point.values else self.at_most_ns(values)
            most_ns = typical_ns * MOST_ABOVE_TYPICAL
            point.ns += WEIGHT * ((took_ns if took_ns < most_ns else most_ns) - point.ns)
            point.values += WEIGHT * (values - point.values)
            point.seen = True

        ratio = took_ns / typical_ns
        change = ratio - form.slowness
        form.slowness += change * (SLOWNESS_RISE if change > 0 else SLOWNESS_FALL)
        low, high, usual = form.last, form.before_last, form.usual
        if low > high:
            low, high = high, low
        median = low if ratio < low else high if ratio > high else ratio
        form.before_last, form.last = form.last, ratio
        form.usual = usual = usual + WEIGHT * (median - usual)
        off = abs(ratio - usual)
        form.spread += SPREAD_WEIGHT * ((off if off < usual else usual) - form.spread)

        self.last_ns = took_ns
        self._batch_ns += SPREAD_WEIGHT * (took_ns - self._batch_ns)
        self._batch_requests += SPREAD_WEIGHT * (requests - self._batch_requests)
        self.lately_longest_ns *= 0.99
        if took_ns > self.lately_longest_ns:
            self.lately_longest_ns = took_ns
            self.longest_ns = max(self.longest_ns, took_ns)
        self._batches += 1
        if not self._batches % MEMORY_BATCHES:
            self._set({size: point for size, point in self._points.items() if point.seen})
            for point in self._curve:
                point.seen = False
        return ratio

    def _add(self, values: int, ns: float) -> float:
        if self.known:  # A first sample may be a stall.
            ns = min(ns, 2 * self.at_most_ns(values))
        self.known = True
        self._set(self._points | {values.bit_length(): Point(values, ns)})
        return ns

    def _set(self, points: dict[int, Point]) -> None:
        self._points = points
        self._curve = [points[size] for size in sorted(points)]
