"""A circuit breaker, for a replica or for any other thing that is called.

    if breaker.admit(now_ns):
        breaker.record(call_succeeded(), now_ns, errors=5, cool_down_ns=2 * NS_PER_S)

The limits come with each call, so a change of settings needs no new breaker.
"""

from enum import Enum, StrEnum, auto


class BreakerState(StrEnum):
    CLOSED = "closed"
    OPEN = "open"
    HALF_OPEN = "half_open"


class Signal(Enum):
    TRIPPED = auto()
    COOLED_DOWN = auto()
    PASSED = auto()


# A pair that is missing changes nothing: a late answer from before a trip does not close it.
TRANSITIONS = {
    (BreakerState.CLOSED, Signal.TRIPPED): BreakerState.OPEN,
    (BreakerState.OPEN, Signal.COOLED_DOWN): BreakerState.HALF_OPEN,
    (BreakerState.HALF_OPEN, Signal.PASSED): BreakerState.CLOSED,
    (BreakerState.HALF_OPEN, Signal.TRIPPED): BreakerState.OPEN,
}


class Breaker:
    def __init__(self) -> None:
        self.state = BreakerState.CLOSED
        self.probe_at_ns = 0
        self._cool_down_ns = 0
        self._failures = 0

    def admit(self, now_ns: int) -> bool:
        """Whether to make a call. Unless it is closed, one probe passes in each cool-down."""
        if self.state is BreakerState.CLOSED:
            return True
        if now_ns < self.probe_at_ns:
            return False
        self._signal(Signal.COOLED_DOWN)
        self.probe_at_ns = now_ns + self._cool_down_ns  # In case the probe never reports.
        return True

    def record(self, ok: bool, now_ns: int, errors: int, cool_down_ns: int) -> None:
        """It opens at `errors` failures in a row, or when a probe fails."""
        if ok:
            self.passed()
            return
        self._failures += 1
        if self._failures >= errors or self.state is BreakerState.HALF_OPEN:
            self.trip(now_ns, cool_down_ns)

    def passed(self) -> None:
        self._failures = 0
        self._signal(Signal.PASSED)

    def trip(self, now_ns: int, cool_down_ns: int) -> None:
        if self._signal(Signal.TRIPPED):
            self._cool_down_ns = cool_down_ns
            self.probe_at_ns = now_ns + cool_down_ns

    def _signal(self, signal: Signal) -> bool:
        before, self.state = self.state, TRANSITIONS.get((self.state, signal), self.state)
        return self.state is not before
