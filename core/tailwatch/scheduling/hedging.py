"""Runs a late batch a second time (Dean and Barroso, The Tail at Scale, 2013).

Only a replica that has nothing else to do takes a hedge, and every request that runs earns
`budget_ratio` of one. So hedging stops by itself under overload, where it would add to it.

A stalled batch needs no budget. But its input may be the cause, and would stall the next replica
too, so it never takes the last one that works unless its own process is known to be frozen.
Where there are only two, a third is started for it, and the stalled one then leaves.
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
            batch = self._worth_copying(late, now_ns)
            if batch and len(batch) <= self._credit:
                self._credit -= len(batch)
                yield self._copy(batch, free)

    def rescues(self, now_ns: int) -> Iterator[tuple[Replica, list[Ticket]]]:
        """The same, for the batches of stalled replicas."""
        board = self._board
        for late in list(board.stalled):
            if not (late.stalled and (batch := self._worth_copying(late, now_ns))):
                board.stalled.remove(late)
                board.unsettled = True
                continue
            free = [replica for replica in board.idle if replica.node != late.node]
            working = {replica.node for replica in board.active if not replica.stalled}
            if free and (late.frozen or len(working - {late.node}) > 1):
                yield self._copy(batch, free)

    def _worth_copying(self, late: Replica, now_ns: int) -> list[Ticket]:
        batch = [ticket for ticket in late.running if self._is_worth_it(ticket, now_ns)]
        rows = sum(ticket.rows for ticket in batch)
        return batch if len(batch) == 1 or rows <= self._board.policy.batching.max_size else []

    def _copy(self, batch: list[Ticket], free: list[Replica]) -> tuple[Replica, list[Ticket]]:
        self._board.counts.hedged += len(batch)
        for ticket in batch:
            ticket.twinned = ticket.hedged = True
        return min(free, key=lambda replica: replica.form.slowness), batch

    def _is_worth_it(self, ticket: Ticket, now_ns: int) -> bool:
        wanted = ticket.request in self._board.tickets and ticket.deadline_ns > now_ns
        return wanted and not (ticket.cancelled or ticket.shadow or ticket.retried or ticket.hedged)
