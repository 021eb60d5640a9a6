"""Learned service times.

    expected time of a batch = typical time of its size x slowness of its replica

The typical time is shared, so replicas compare even when they run batches of different sizes.
It follows the fast end of what is seen, and so leaves a stall to the slowness of the replica.
"""

# Weights of a new sample. A starved replica is quick on many calls and very slow on the rest, so
# slowness rises fast and falls slowly.
SLOWNESS_RISE = 0.5
SLOWNESS_FALL = 0.1
TYPICAL_FALL = 0.25
TYPICAL_MOST_GROWTH = 1.02


class Pace:
    def __init__(self, replicas: int) -> None:
        self.slowness = [1.0] * replicas
        self._typical_ns: dict[int, float] = {}  # By size class; classes double in size.

    def expected_ns(self, replica: int, values: int) -> int:
        """0 until a batch has been timed."""
        size = values.bit_length()
        typical_ns = self._typical_ns.get(size)
        if typical_ns is None:
            if not self._typical_ns:
                return 0
            # Errs on the long side: time grows at most in proportion to size.
            nearest = min(self._typical_ns, key=lambda known: abs(known - size))
            typical_ns = self._typical_ns[nearest] * 2 ** max(0, size - nearest)
        return int(typical_ns * self.slowness[replica])

    def learn(self, replica: int, values: int, took_ns: int) -> None:
        size = values.bit_length()
        took_ns = max(took_ns, 1)
        slowness = self.slowness[replica]
        typical_ns = self._typical_ns.get(size, took_ns / slowness)
        typical_ns = min(
            typical_ns + TYPICAL_FALL * (took_ns - typical_ns), typical_ns * TYPICAL_MOST_GROWTH
        )
        self._typical_ns[size] = typical_ns
        change = took_ns / typical_ns - slowness
        self.slowness[replica] += change * (SLOWNESS_RISE if change > 0 else SLOWNESS_FALL)

    def forget(self, replica: int) -> None:
        self.slowness[replica] = 1.0
