"""Hands batches to idle replicas, and takes them back."""

from collections.abc import Sequence

from tailwatch.scheduling import health
from tailwatch.scheduling.batching import Batcher
from tailwatch.scheduling.board import Board
from tailwatch.scheduling.breaker import BreakerState
from tailwatch.scheduling.hedging import Hedger
from tailwatch.scheduling.messages import RunBatch
from tailwatch.scheduling.ordering import UsualSize
from tailwatch.scheduling.queues import NEVER, Line, Ticket
from tailwatch.scheduling.replica import Replica
from tailwatch.scheduling.routing import ROUTERS, hold_ns

CLOSED = BreakerState.CLOSED


class Dispatcher:
    def __init__(self, board: Board, size: UsualSize) -> None:
        self.batcher = Batcher(board, size)
        self._board, self._size = board, size
        self._hedger = Hedger(board)
        self._routing = board.policy.routing
        self.router = ROUTERS[self._routing](board)
        self.configure()

    def configure(self) -> None:
        board = self._board
        self.batcher.configure()
        self.hedges = board.policy.hedging.budget_ratio > 0
        self._look_after_ns = min(health.soonest_hung_ns(board), health.PASS_OVER_FLOOR_NS)
        if board.policy.routing is not self._routing:
            self._routing = board.policy.routing
            self.router = ROUTERS[self._routing](board)
            for replica in board.active:
                board.release(replica.lane)

    def start_at_once(self, ticket: Ticket, owner: Replica | None, now_ns: int) -> bool:
        """The short way past an empty queue, for a request that has no reason to wait."""
        if self.batcher.max_wait_ns or ticket.large or ticket.deadline_ns <= now_ns:
            return False
        board, rests = self._board, self.router.rests
        for replica in (owner,) if owner else board.idle:
            if not replica.running and not rests(replica):
                board.tickets[ticket.request] = ticket
                self._start(replica, [ticket], now_ns)
                return True
        return False

    def offer(self, now_ns: int) -> None:
        """Gives each idle replica the first batch that is due, or sets the timer for it."""
        board, rests = self._board, self.router.rests
        board.expire(now_ns)
        fresh: list[Replica] = []
        resting: list[Replica] = []
        for replica in board.idle:
            (resting if rests(replica) else fresh).append(replica)
        # They take turns, which keeps what is known of each one fresh.
        sharing = len(fresh)
        for replica in fresh:
            self._feed(replica, False, sharing, now_ns)
            sharing -= 1
        if resting:
            for replica in sorted(resting, key=lambda replica: replica.form.slowness):
                self._feed(replica, True, 1, now_ns)

    def hedge(self, now_ns: int) -> None:
        for replica, batch in self._hedger.due(now_ns):
            self._start(replica, batch, now_ns, hedge=True)

    def rescue(self, now_ns: int) -> None:
        for replica, batch in self._hedger.rescues(now_ns):
            self._start(replica, batch, now_ns, hedge=True)

    def finish(self, replica: Replica, failed: Sequence[int], done_ns: int, now_ns: int) -> None:
        board = self._board
        passed, replica.running = replica.running, []
        replica.batches += 1
        if replica.active:
            board.idle.append(replica)
        else:
            board.unsettled = True
        if failed:
            named = set(failed)
            failures = [ticket for ticket in passed if ticket.request in named]
            passed = [ticket for ticket in passed if ticket.request not in named]
            health.judge_failure(board, replica, failures, not passed, now_ns)
        else:
            replica.failed_in_a_row = 0
        counts, end, served = board.counts, board.tickets.pop, 0
        for ticket in passed:
            if end(ticket.request, None) is not None:
                served += 1
                if ticket.deadline_ns < done_ns:
                    counts.served_late += 1
                if ticket.suspect is not None:
                    health.convict(board, ticket.suspect, now_ns)
        counts.served += served
        if failed:  # How long a failure took says nothing of the next batch.
            return

        took_ns, requests, values = done_ns - replica.started_ns, len(passed), replica.values
        ratio = board.pace.learn(replica.form, requests, values, took_ns)
        self.router.observe(replica, requests, ratio)
        if values != requests * self._size.values:
            self._size.learn(requests, values)
        if ratio > 1.5 or replica.slow_in_a_row or replica.breaker.state is not CLOSED:
            health.judge_time(board, replica, 0 if self.router.commits else ratio, took_ns, now_ns)

    def _feed(self, replica: Replica, rests: bool, sharing: int, now_ns: int) -> None:
        board = self._board
        while board.waiting and (line := self._first_due(replica, rests, now_ns)):
            max_rows = board.policy.batching.max_size
            if replica.breaker.state is not CLOSED and len(board.active) > 1:
                max_rows = 1  # A probe risks one request.
            elif sharing > 1 and line.lane is board.shared and not self.batcher.max_wait_ns:
                # Idle replicas split a burst, which ends it sooner than one batch would.
                max_rows = min(max_rows, -(-line.rows // sharing) or 1)
            if batch := self.batcher.take(replica, line, max_rows, now_ns):
                self._start(replica, batch, now_ns)
                return

    def _first_due(self, replica: Replica, rests: bool, now_ns: int) -> Line | None:
        board, first = self._board, None
        may_wait = rests or self.batcher.max_wait_ns
        for lane in (replica.lane, board.shared):
            for line in lane.lines.values():
                head = line.entries[0]
                if first and first.entries[0] < head:
                    continue
                if may_wait or head[2].large:
                    held_ns = hold_ns(board, replica, line) if rests and lane is board.shared else 0
                    if (due_ns := self.batcher.due_ns(replica, line, held_ns)) > now_ns:
                        board.wake_by(due_ns)
                        continue
                first = line
        return first

    def _start(
        self, replica: Replica, batch: list[Ticket], now_ns: int, hedge: bool = False
    ) -> None:
        board = self._board
        requests = []
        rows = values = 0
        look_at_ns = now_ns + self._look_after_ns
        for ticket in batch:
            requests.append(ticket.request)
            rows += ticket.rows
            values += ticket.values
            if ticket.deadline_ns < look_at_ns:
                look_at_ns = ticket.deadline_ns
        replica.running, replica.values, replica.started_ns = batch, values, now_ns
        replica.hedge_at_ns = NEVER
        board.idle.remove(replica)
        board.counts.batches += 1
        board.commands.append(RunBatch(replica.index, requests, rows, hedge))
        if look_at_ns < board.timer_ns:
            board.timer_ns = look_at_ns
        if self.hedges and not hedge:
            self._hedger.watch(replica)
