"""A series at several scales of time. A spike shows in one point, a small shift in an average."""

from dataclasses import dataclass, field

SHORT_POINTS = 12
LONG_POINTS = 24
LONG_S = 3600  # At least, however short the step.
FLAT_LONG_S = 6 * 3600  # With the season gone, a small shift can be averaged for longer.

# The point and its two averages, as they are and then with the season taken out.
POINT, SHORT, LONG, FLAT_POINT, FLAT_SHORT, FLAT_LONG = VIEWS = range(6)
# A single point without its season is too noisy to judge: the season's own error adds to it.
JUDGED = (POINT, SHORT, LONG, FLAT_SHORT, FLAT_LONG)


@dataclass
class Views:
    values: list[float] = field(default_factory=lambda: [0.0] * len(VIEWS))
    filled: list[float] = field(default_factory=lambda: [0.0] * len(VIEWS))  # In their spans.

    def add(self, first: int, value: float, step_s: int) -> None:
        """Move the three views from `first` on. Each is a plain mean until it is half full."""
        long_s = LONG_S if first == POINT else FLAT_LONG_S
        shares = (1.0, 1 / SHORT_POINTS, min(1 / LONG_POINTS, max(step_s, 1) / long_s))
        for view, share in enumerate(shares, first):
            self.filled[view] += share
            gain = max(share / self.filled[view], 2 * share / (1 + share))
            self.values[view] += gain * (value - self.values[view])

    def is_beyond(self, view: int, sign: int, limit: float) -> bool:
        """The shorter views must agree, so that a spike is over when its points are."""
        if sign * (self.values[view] - limit) <= 0:
            return False
        first = POINT if view < FLAT_POINT else FLAT_POINT
        return all(sign * (value - limit) > 0 for value in self.values[first:view])
