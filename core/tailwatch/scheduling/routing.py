"""Which replica gets which work."""

from dataclasses import dataclass, field
from typing import Protocol

from tailwatch.scheduling.pace import Pace
from tailwatch.scheduling.queues import Lane, Line, Ticket

# A batch is slow when it takes this many times what the fastest other replica would need.
# Sizes within one class of `Pace` differ by up to 2.
SLOW_FACTOR = 3
# For each request in a slow batch, its replica rests while this many others are served. Trying
# it again then delays about 1 request in 400, which p99 does not see.
REST_REQUESTS = 400


@dataclass(slots=True, eq=False)
class Replica:
    index: int
    up: bool = False
    lane: Lane = field(default_factory=Lane)
    running: list[Ticket] = field(default_factory=list)
    started_ns: int = -1


class Router(Protocol):
    def commit(self) -> Replica | None:
        """The replica that a new request must wait for. None leaves it to any."""

    def rank(self, idle: list[Replica]) -> list[Replica]:
        """The order in which idle replicas are offered work."""

    def hold_ns(self, replica: Replica, line: Line, max_rows: int) -> int:
        """How long a request in `line` should wait for a better replica than this idle one."""

    def observe(self, replica: Replica, requests: int, values: int, took_ns: int) -> None:
        """A batch has ended."""


class RoundRobin:
    """Each request is committed to the next replica, however busy that one is."""

    def __init__(self, replicas: list[Replica], pace: Pace) -> None:
        self._replicas = replicas
        self._turn = -1

    def commit(self) -> Replica | None:
        for _ in self._replicas:
            self._turn = (self._turn + 1) % len(self._replicas)
            if self._replicas[self._turn].up:
                return self._replicas[self._turn]
        return None

    def rank(self, idle: list[Replica]) -> list[Replica]:
        return idle

    def hold_ns(self, replica: Replica, line: Line, max_rows: int) -> int:
        return 0

    def observe(self, replica: Replica, requests: int, values: int, took_ns: int) -> None:
        pass


class LeastOutstanding:
    """Requests wait in one lane and go only to a replica that has nothing outstanding.

    That alone still hands a slow replica a batch whenever it is free, which is enough to own p99.
    So after a slow batch a replica rests: it gets only work that would otherwise wait longer than
    the replica is slow. After the rest it takes its turn again, which is how recovery is noticed.
    """

    def __init__(self, replicas: list[Replica], pace: Pace) -> None:
        self._replicas = replicas
        self._pace = pace
        self._served = 0
        # What was learned under another routing counts from the first request.
        usual = min(pace.slowness)
        self._rests_until = [REST_REQUESTS * (own > SLOW_FACTOR * usual) for own in pace.slowness]

    def commit(self) -> Replica | None:
        return None

    def rank(self, idle: list[Replica]) -> list[Replica]:
        # Healthy replicas take turns, which keeps what is known of each one fresh.
        return sorted(
            idle,
            key=lambda r: (self._pace.slowness[r.index] if self._rests(r) else 0, r.started_ns),
        )

    def hold_ns(self, replica: Replica, line: Line, max_rows: int) -> int:
        if not self._rests(replica):
            return 0
        values = line.next_batch_values(max_rows)
        own_ns = self._pace.expected_ns(replica.index, values)
        faster_ns = [ns for ns in self._others_ns(replica, values) if 0 < ns < own_ns]
        if not faster_ns:
            return 0
        handicap_ns = own_ns - min(faster_ns)
        backlog_ns = line.values / max(values, 1) / sum(1 / ns for ns in faster_ns)
        # The hold has an end because the faster replica may have stalled in its turn.
        return handicap_ns if backlog_ns < handicap_ns else 0

    def observe(self, replica: Replica, requests: int, values: int, took_ns: int) -> None:
        self._served += requests
        best_ns = min(self._others_ns(replica, values), default=0)
        if 0 < SLOW_FACTOR * best_ns < took_ns:
            self._rests_until[replica.index] = self._served + REST_REQUESTS * requests

    def _rests(self, replica: Replica) -> bool:
        return self._served < self._rests_until[replica.index]

    def _others_ns(self, replica: Replica, values: int) -> list[int]:
        return [
            self._pace.expected_ns(other.index, values)
            for other in self._replicas
            if other.up and other is not replica
        ]
