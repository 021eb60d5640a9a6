"""Runs a late batch a second time (Dean and Barroso, The Tail at Scale, 2013).

Only a replica that has nothing else to do takes a hedge, and every request that runs earns
`budget_ratio` of one. So hedging stops by itself under overload, where it would add to it.
"""

from collections.abc import Iterator

from tailwatch.conventions import NS_PER_MS
from tailwatch.scheduling.board import Board
from tailwatch.scheduling.queues import NEVER, Ticket
from tailwatch.scheduling.replica import Replica

LATE_FACTOR = 3
SOONEST_NS = NS_PER_MS  # An event loop's timer is no finer.
SAVINGS_REQUESTS = 1000  # What was earned longer ago than this many requests lapses.


class Hedger:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._credit = 0.0

    def watch(self, replica: Replica) -> None:
        """It has started a batch that is no hedge."""
        board, settings = self._board, self._board.policy.hedging
        most = max(settings.budget_ratio * SAVINGS_REQUESTS, board.policy.batching.max_size)
        self._credit = min(self._credit + settings.budget_ratio * len(replica.running), most)
        if settings.after_ms is not None:
            after_ns = settings.after_ms * NS_PER_MS
        elif board.pace.known:
            best = min([other.form.usual for other in board.active])
            after_ns = max(LATE_FACTOR * best * board.pace.at_most_ns(replica.values), SOONEST_NS)
        else:
            return
        replica.hedge_at_ns = replica.started_ns + int(after_ns)
        board.wake_by(replica.hedge_at_ns)

    def due(self, now_ns: int) -> Iterator[tuple[Replica, list[Ticket]]]:
        """Idle replicas with the batch that each should start, before the next is asked for."""
        board = self._board
        for late in board.replicas.values():
            if not late.running or late.hedge_at_ns > now_ns:
                if late.running:
                    board.wake_by(late.hedge_at_ns)
                continue
            free = [replica for replica in board.idle if replica.node != late.node]
            if not free:
                continue
            late.hedge_at_ns = NEVER
            batch = [ticket for ticket in late.running if self._is_worth_it(ticket, now_ns)]
            rows = sum(ticket.rows for ticket in batch)
            fits = len(batch) == 1 or rows <= board.policy.batching.max_size
            if batch and fits and len(batch) <= self._credit:
                self._credit -= len(batch)
                board.counts.hedged += len(batch)
                for ticket in batch:
                    ticket.twinned = True
                yield min(free, key=lambda replica: replica.form.slowness), batch

    def _is_worth_it(self, ticket: Ticket, now_ns: int) -> bool:
        wanted = ticket.request in self._board.tickets and ticket.deadline_ns > now_ns
        return wanted and not (ticket.cancelled or ticket.shadow or ticket.retried)
