"""Which replica gets which work."""

from collections.abc import Callable
from typing import Protocol

from tailwatch.policy import Routing
from tailwatch.scheduling.board import Board
from tailwatch.scheduling.queues import Line
from tailwatch.scheduling.replica import Replica

# A batch is slow when it takes this many times what the fastest other replica would need.
SLOW_FACTOR = 3
# For each request in a slow batch, its replica rests while this many others are served. Trying
# it again then delays about 1 request in 400, which p99 does not see.
REST_REQUESTS = 400
# Latency-aware routing counts replicas within this factor of the fastest as equals.
EQUAL_FACTOR = 1.25


class Router(Protocol):
    # Whether each request is bound to a replica on arrival, and latency is ignored.
    commits: bool

    def commit(self) -> Replica | None:
        """The replica that a new request must wait for. None leaves it to any."""

    def rests(self, replica: Replica) -> bool:
        """Whether it should get only the work that the others cannot take."""

    def observe(self, replica: Replica, requests: int, ratio: float) -> None:
        """A batch has ended, in `ratio` times the typical time."""


class RoundRobin:
    """Each request is committed to the next replica, however busy or slow that one is."""

    commits = True

    def __init__(self, board: Board) -> None:
        self._board = board
        self._turn = -1

    def commit(self) -> Replica | None:
        if not (active := self._board.active):
            return None
        self._turn = (self._turn + 1) % len(active)
        return active[self._turn]

    def rests(self, replica: Replica) -> bool:
        return False

    def observe(self, replica: Replica, requests: int, ratio: float) -> None:
        pass


class LeastOutstanding:
    """Requests wait in one lane and go only to a replica that has nothing outstanding.

    That alone still hands a slow replica a batch whenever it is free, which is enough to own p99.
    So after a slow batch a replica rests: it gets only work that would otherwise wait longer than
    the replica is slow. After the rest it takes its turn again, which is how recovery is noticed.
    """

    commits = False

    def __init__(self, board: Board) -> None:
        self._board, self._counts = board, board.counts
        # What was learned under another routing counts from the first request.
        for replica in board.active:
            self._judge(replica, 1, replica.form.slowness)

    def commit(self) -> Replica | None:
        return None

    def rests(self, replica: Replica) -> bool:
        return self._counts.served < replica.rests_until

    def observe(self, replica: Replica, requests: int, ratio: float) -> None:
        if ratio > SLOW_FACTOR / 2:
            self._judge(replica, requests, ratio)

    def _judge(self, replica: Replica, requests: int, ratio: float) -> None:
        for other in self._board.active:
            if other is not replica and ratio > SLOW_FACTOR * other.form.slowness:
                replica.rests_until = self._counts.served + REST_REQUESTS * requests
                return


class LatencyAware(LeastOutstanding):
    """Also rests a replica that is only somewhat slower, for pools of unequal machines."""

    def rests(self, replica: Replica) -> bool:
        if super().rests(replica):
            return True
        if not replica.batches or self._counts.served >= replica.timed_at + REST_REQUESTS:
            return False
        best = min([other.form.usual for other in self._board.active])
        # One fast batch ends the rest, or a recovery would take many rests to show.
        return min(replica.form.usual, replica.form.last) > EQUAL_FACTOR * best

    def observe(self, replica: Replica, requests: int, ratio: float) -> None:
        replica.timed_at = self._counts.served
        super().observe(replica, requests, ratio)


ROUTERS: dict[Routing, Callable[[Board], Router]] = {
    Routing.ROUND_ROBIN: RoundRobin,
    Routing.LEAST_OUTSTANDING: LeastOutstanding,
    Routing.LATENCY_AWARE: LatencyAware,
}


def hold_ns(board: Board, resting: Replica, line: Line) -> int:
    """How long a request in `line` should wait for a faster replica than this idle one."""
    # Where a hedge would rescue a stall, only lasting slowness is worth a wait.
    own = resting.form.usual if board.policy.hedging.budget_ratio else resting.form.slowness
    faster = [other.form.slowness for other in board.active if other.form.slowness < own]
    if not faster:
        return 0
    values = line.next_batch_values(board.policy.batching.max_size)
    handicap = own - min(faster)
    backlog = line.values / max(values, 1) / sum([1 / slowness for slowness in faster])
    # The hold has an end because the faster replica may have stalled in its turn.
    return int(handicap * board.pace.typical_ns(values)) if backlog < handicap else 0
