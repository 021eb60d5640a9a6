"""The door: a refusal here is the cheapest, for the server and for the caller."""

from tailwatch.conventions import NS_PER_MS
from tailwatch.policy import QueueOrder
from tailwatch.scheduling.board import Board
from tailwatch.scheduling.forecast import Forecast
from tailwatch.scheduling.limiter import RateLimiter
from tailwatch.scheduling.messages import Arrived, ShedReason
from tailwatch.scheduling.ordering import UsualSize, rank_ns
from tailwatch.scheduling.queues import Apart, Ticket
from tailwatch.scheduling.replica import Replica


class Door:
    def __init__(self, board: Board, limiter: RateLimiter, size: UsualSize) -> None:
        self.closed = False
        self._board, self._limiter, self._size = board, limiter, size
        self._forecast = Forecast(board)
        self.configure()

    def configure(self) -> None:
        policy = self._board.policy
        self._timeout_ns = int(policy.deadline_ms * NS_PER_MS)
        self._large_factor = policy.batching.large_factor
        self._fifo = policy.queue_order is QueueOrder.FIFO
        self._guarded = policy.rate_limit.per_s is not None or self._board.has_fallback

    def ticket(self, event: Arrived, now_ns: int) -> Ticket | None:
        """None if it was refused for a reason that has nothing to do with the queue."""
        board = self._board
        if (self._guarded or self.closed or event.shadow) and (
            reason := self._objection(event, now_ns)
        ):
            board.refuse(event.request, reason, event.shadow)
            return None
        timeout_ns = self._timeout_ns if event.timeout_ns is None else event.timeout_ns
        ticket = Ticket(
            event.request,
            event.rows,
            event.batch_key,
            event.values,
            event.body_bytes,
            now_ns,
            now_ns + timeout_ns,
            event.priority,
            event.shadow,
            now_ns,
        )
        if event.shadow or event.values >= self._size.values * self._large_factor:
            ticket.large = not event.shadow
            if event.batch_key is not None:
                ticket.batch_key = Apart.SHADOW if event.shadow else Apart.LARGE, event.batch_key
        elif self._fifo:
            return ticket
        ticket.rank_ns = rank_ns(ticket, board.policy, board.pace)
        return ticket

    def queue(self, ticket: Ticket, owner: Replica | None) -> None:
        """Puts it in the lane of `owner`, or the shared one, or refuses it."""
        board, policy = self._board, self._board.policy
        lane = owner.lane if owner else board.shared
        timeout_ns = ticket.deadline_ns - ticket.arrived_ns
        if (
            # Most deadlines would hold even if every request ahead took the longest batch's time.
            (lane.length + 2) * board.pace.lately_longest_ns > timeout_ns
            and policy.early_shedding
            and board.active
            and self._forecast.is_late(ticket, lane, owner)
        ):
            board.refuse(ticket.request, ShedReason.OVERLOADED, ticket.shadow)
            return
        while board.waiting >= policy.max_queue or (
            board.waiting_bytes + ticket.body_bytes > policy.max_queue_bytes and board.waiting
        ):
            if not self._make_room(ticket):
                board.refuse(ticket.request, ShedReason.QUEUE_FULL, ticket.shadow)
                return
        board.tickets[ticket.request] = ticket
        board.enqueue(ticket, lane)

    def _objection(self, event: Arrived, now_ns: int) -> ShedReason | None:
        board, policy = self._board, self._board.policy
        if event.shadow:
            room = min(policy.batching.max_size * len(board.active), policy.max_queue // 2 + 1)
            return ShedReason.SHADOW_DROPPED if self.closed or board.waiting >= room else None
        if not self._limiter.allows(event.client, policy.rate_limit, now_ns):
            return ShedReason.RATE_LIMITED
        if self.closed or policy.fallback.always or (board.has_fallback and not board.active):
            return ShedReason.UNAVAILABLE
        return None

    def _make_room(self, ticket: Ticket) -> bool:
        """A queue full of low priorities must not lock out a high one, so its last gives way."""
        board = self._board
        if board.policy.queue_order is not QueueOrder.PRIORITY:
            return False
        lanes = (board.shared, *(replica.lane for replica in board.active))
        last = max((line.entries[-1] for lane in lanes for line in lane.lines.values()), default=())
        if not last or last[0] <= ticket.rank_ns:
            return False
        board.shed(last[2], ShedReason.QUEUE_FULL)
        return True
