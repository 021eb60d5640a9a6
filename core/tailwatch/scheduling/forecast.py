"""When a request that joins the queue now would end.

Its batch starts when a replica is free and the full batches ahead have run. The batch is taken to
keep growing after it joins. Without that, an overloaded server admits requests with just enough
time to run alone, and its batches shrink when it needs them most.
"""

from tailwatch.scheduling.board import Board
from tailwatch.scheduling.queues import Lane, Line, Ticket
from tailwatch.scheduling.replica import Replica
from tailwatch.scheduling.routing import SLOW_FACTOR

GROWTH = 1.5  # Of one batch's time over the last one's.
REUSE_NS = 200_000
FEW_LINES = 8
STALE_RATIO = 0.125  # Of its timeout, spent before it came here.


def free_at_ns(board: Board, replica: Replica, now_ns: int) -> float:
    if not replica.running:
        since_ns = board.lags_since_ns
        return now_ns if since_ns is None else max(now_ns, since_ns + board.lag_ns)
    due_ns = replica.started_ns + board.pace.typical_ns(replica.values) * replica.form.usual
    # A batch that is overdue is taken to need as long again.
    return now_ns + abs(due_ns - now_ns) + board.lag_ns


class Forecast:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._free_ns: list[float] = []
        self._usual = self._cautious = 1.0
        self._made_for: tuple[Lane, int, int, int] | None = None
        # A refusal changes nothing, so the next request like it needs no new forecast.
        self._last_case: tuple[object, ...] = ()
        self._last_end_ns = 0.0

    def least_deadline_ns(self, ticket: Ticket, lane: Lane, owner: Replica | None) -> float:
        """That a request like this one needs. `owner` is the lane's replica, unless shared."""
        board, now_ns = self._board, ticket.arrived_ns
        if lane.length >= ((not owner.running) if owner else len(board.idle)):
            return self._remembered_end_ns(ticket, lane, owner)
        # What can start at once does, so a wrong estimate gets corrected. But on a busy server,
        # the batch of a stale request would have no time for the fresh ones behind it.
        if all(now_ns - replica.started_ns > 2 * ticket.timeout_ns for replica in board.active):
            return 0
        fresh_ns = now_ns + (1 - STALE_RATIO) * ticket.timeout_ns
        return min(fresh_ns, self._remembered_end_ns(ticket, lane, owner))

    def _remembered_end_ns(self, ticket: Ticket, lane: Lane, owner: Replica | None) -> float:
        board, now_ns = self._board, ticket.arrived_ns
        situation = lane, board.counts.batches, len(board.idle), now_ns // REUSE_NS
        if situation != self._made_for:
            self._made_for, self._last_case = situation, ()
            self._survey([owner] if owner else board.active, now_ns)
        line, ahead = lane.lines.get(ticket.batch_key), 0
        if line:
            behind = ticket.rank_ns < line.entries[-1][0]
            ahead = line.ahead_of(ticket.rank_ns) if behind else len(line.entries)
        case = lane.length, ahead, ticket.batch_key, ticket.values, ticket.timeout_ns, ticket.level
        if case != self._last_case or len(lane.lines) > (line is not None):
            self._last_case, self._last_end_ns = case, self._end_ns(ticket, lane, line, ahead)
        return self._last_end_ns

    def _end_ns(self, ticket: Ticket, lane: Lane, line: Line | None, ahead: int) -> float:
        board, pace = self._board, self._board.pace
        rows, values, batch_rank_ns = ticket.rows, ticket.values, ticket.rank_ns
        if line:
            rows, values = line.rows // len(line.entries), line.values // len(line.entries)
        alone = ticket.batch_key is None or ticket.large
        per_batch = 1 if alone else board.policy.batching.max_size // (rows or 1) or 1
        batches, beside = divmod(ahead, per_batch)
        rounds, turn = divmod(batches, len(self._free_ns))
        full_ns = pace.typical_ns(values * per_batch)
        start_ns = self._free_ns[turn] + rounds * (full_ns * self._usual + board.lag_ns)
        if len(lane.lines) > (line is not None):
            if line and beside:
                batch_rank_ns = line.entries[ahead - beside][0]
            others = self._in_other_lines(ticket, lane, batch_rank_ns)
            start_ns += others * pace.request_ns / len(self._free_ns)

        reserved, share = board.pressure.reserve(ticket.level)
        full_ns *= self._cautious
        grown_ns = min(full_ns, share * ticket.timeout_ns)
        if not board.pressure.is_high:
            grown_ns = min(grown_ns, GROWTH * pace.last_ns)
        run_ns = pace.typical_ns(beside * values + ticket.values) * self._cautious
        if (
            reserved
            and line
            and beside
            and start_ns + run_ns > line.entries[ahead - beside][2].deadline_ns
        ):
            run_ns += grown_ns  # It would make that batch late, so it needs time for the next.
        if ticket.values <= values:
            run_ns = min(run_ns, full_ns)
        return start_ns + max(reserved * grown_ns, run_ns)

    def _survey(self, replicas: list[Replica], now_ns: int) -> None:
        best = min([replica.form.usual for replica in replicas])
        useful = [replica for replica in replicas if replica.form.usual <= SLOW_FACTOR * best]
        self._free_ns = sorted([free_at_ns(self._board, replica, now_ns) for replica in useful])
        self._usual = len(useful) / sum([1 / replica.form.usual for replica in useful])
        self._cautious = sum([replica.form.cautious for replica in useful]) / len(useful)

    @staticmethod
    def _in_other_lines(ticket: Ticket, lane: Lane, rank_ns: int) -> int:
        if len(lane.lines) > FEW_LINES:  # Too many to search for each arrival.
            own = lane.lines.get(ticket.batch_key)
            return lane.length - (len(own.entries) if own else 0)
        return sum(
            line.ahead_of(rank_ns) for key, line in lane.lines.items() if key != ticket.batch_key
        )
