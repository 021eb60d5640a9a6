"""When a request that joins the queue now would end.

Its batch starts when a replica is free and the full batches ahead have run. The batch is taken to
keep growing after it joins, up to half of its timeout. Without that, an overloaded server admits
requests with just enough time to run alone, and its batches shrink when it needs them most.
"""

from tailwatch.scheduling.board import Board
from tailwatch.scheduling.queues import Lane, Ticket
from tailwatch.scheduling.replica import Replica
from tailwatch.scheduling.routing import SLOW_FACTOR

GROWTH = 1.5  # Of one batch's time over the last one's.
REUSE_NS = 200_000
FEW_LINES = 8


def free_at_ns(board: Board, replica: Replica, now_ns: int) -> float:
    if not replica.running:
        return now_ns
    due_ns = replica.started_ns + board.pace.typical_ns(replica.values) * replica.form.usual
    # A batch that is overdue is taken to need as long again.
    return now_ns + abs(due_ns - now_ns)


class Forecast:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._free_ns: list[float] = []
        self._usual = self._cautious = 1.0
        self._made_for: tuple[Lane, int, int, int] | None = None

    def is_late(self, ticket: Ticket, lane: Lane, owner: Replica | None) -> bool:
        """`owner` is the replica that the lane waits for, if it is not the shared one."""
        board, pace, now_ns = self._board, self._board.pace, ticket.arrived_ns
        # What can start at once always does, so a wrong estimate gets corrected.
        if lane.length < ((not owner.running) if owner else len(board.idle)):
            return False
        situation = lane, board.counts.batches, len(board.idle), now_ns // REUSE_NS
        if situation != self._made_for:
            self._made_for = situation
            self._survey([owner] if owner else board.active, now_ns)

        line = lane.lines.get(ticket.batch_key)
        ahead, rows, values, batch_rank_ns = 0, ticket.rows, ticket.values, ticket.rank_ns
        if line:
            count = len(line.entries)
            behind = ticket.rank_ns < line.entries[-1][0]
            ahead = line.ahead_of(ticket.rank_ns) if behind else count
            rows, values = line.rows // count, line.values // count
        alone = ticket.batch_key is None or ticket.large
        per_batch = 1 if alone else board.policy.batching.max_size // (rows or 1) or 1
        batches, beside = divmod(ahead, per_batch)
        rounds, turn = divmod(batches, len(self._free_ns))
        full_ns = pace.typical_ns(values * per_batch)
        start_ns = self._free_ns[turn] + rounds * full_ns * self._usual
        if len(lane.lines) > (line is not None):
            if line and beside:
                batch_rank_ns = line.entries[ahead - beside][0]
            others = self._in_other_lines(ticket, lane, batch_rank_ns)
            start_ns += others * pace.request_ns / len(self._free_ns)

        left_ns = ticket.deadline_ns - start_ns
        if left_ns >= full_ns * self._cautious and ticket.values <= values:
            return False
        grown_ns = min(
            full_ns * self._cautious, GROWTH * pace.last_ns, (ticket.deadline_ns - now_ns) / 2
        )
        if left_ns < grown_ns:
            return True
        run_ns = pace.typical_ns(beside * values + ticket.values) * self._cautious
        if line and beside and start_ns + run_ns > line.entries[ahead - beside][2].deadline_ns:
            run_ns += grown_ns  # It would make that batch late, so it needs time for the next.
        return left_ns < run_ns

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
