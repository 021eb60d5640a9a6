"""The door: a refusal here is the cheapest, for the server and for the caller."""

from collections.abc import Hashable

from tailwatch.conventions import NS_PER_MS
from tailwatch.policy import QueueOrder
from tailwatch.scheduling.board import Board
from tailwatch.scheduling.forecast import Forecast
from tailwatch.scheduling.limiter import RateLimiter
from tailwatch.scheduling.messages import Arrived, Kind, ShedReason, TurnedAway
from tailwatch.scheduling.ordering import UsualSize, level, rank_ns
from tailwatch.scheduling.queues import NEVER, Apart, Lane, Ticket
from tailwatch.scheduling.replica import Replica

MAX_KINDS = 8
CALM_AFTER_NS = 1000 * NS_PER_MS
CUTOFF_FOR_NS = 250 * NS_PER_MS


class Door:
    def __init__(self, board: Board, limiter: RateLimiter, size: UsualSize) -> None:
        self.closed = False
        self._calm_at_ns = NEVER
        self._board, self._limiter, self._size = board, limiter, size
        self._forecast = Forecast(board)
        self.configure()

    def configure(self) -> None:
        policy = self._board.policy
        # Each with the time until which it gets a cutoff.
        self.refused_kinds: dict[Kind, int] = {}
        self._timeout_ns = int(policy.deadline_ms * NS_PER_MS)
        self._large_factor = policy.batching.large_factor
        self._fifo = policy.queue_order is QueueOrder.FIFO
        self._guarded = policy.rate_limit.per_s is not None or self._board.has_fallback

    def charge(self, client: Hashable, now_ns: int) -> bool:
        return self._limiter.allows(client, self._board.policy.rate_limit, now_ns)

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
            (now_ns if event.since_ns is None else event.since_ns) + timeout_ns,
            event.priority,
            event.shadow,
            now_ns,
            timeout_ns,
        )
        if event.shadow or event.values >= self._size.values * self._large_factor:
            ticket.large = not event.shadow
            if event.batch_key is not None:
                ticket.batch_key = Apart.SHADOW if event.shadow else Apart.LARGE, event.batch_key
        elif self._fifo:
            return ticket
        ticket.level = level(ticket.priority, board.policy)
        ticket.rank_ns = rank_ns(ticket, board.policy, board.pace)
        return ticket

    def queue(self, ticket: Ticket, owner: Replica | None, event: Arrived) -> None:
        """Puts it in the lane of `owner`, or the shared one, or refuses it."""
        board, policy = self._board, self._board.policy
        lane = owner.lane if owner else board.shared
        close = ticket.deadline_ns - ticket.arrived_ns < self._safe_ns(lane)
        late = False
        if ticket.arrived_ns > self._calm_at_ns:
            self._calm_at_ns = NEVER
            board.pressure.relax()
        if close and policy.early_shedding and board.active:
            late = ticket.deadline_ns < self._forecast.least_deadline_ns(ticket, lane, owner)
        board.pressure.note(ticket.level, 1, not late)
        if late:
            self._calm_at_ns = ticket.deadline_ns + CALM_AFTER_NS
            board.refuse(ticket.request, ShedReason.OVERLOADED, ticket.shadow)
            # A cutoff would bypass the rate limit, the fallback, replay and round-robin's turns.
            if not (self._guarded or policy.dead_letters.keep_payloads or owner or event.shadow):
                kind = event.batch_key, event.rows, event.values, event.timeout_ns, event.priority
                if len(self.refused_kinds) < MAX_KINDS or kind in self.refused_kinds:
                    self.refused_kinds[kind] = ticket.arrived_ns + CUTOFF_FOR_NS
            return
        while board.waiting >= policy.max_queue or (
            board.waiting_bytes + ticket.body_bytes > policy.max_queue_bytes and board.waiting
        ):
            if not self._make_room(ticket):
                board.refuse(ticket.request, ShedReason.QUEUE_FULL, ticket.shadow)
                return
        board.tickets[ticket.request] = ticket
        board.enqueue(ticket, lane)

    def cutoffs(self, now_ns: int) -> dict[Kind, int]:
        found, lane = {}, self._board.shared
        for kind, until_ns in list(self.refused_kinds.items()):
            batch_key, rows, values, timeout_ns, priority = kind
            # The oldest, since under `earliest_deadline` that one has the fewest ahead of it.
            probe = Arrived(-1, rows, batch_key, values, 0, timeout_ns, priority, since_ns=-NEVER)
            if until_ns < now_ns or not (ticket := not self.closed and self.ticket(probe, now_ns)):
                del self.refused_kinds[kind]
            elif self._board.active:
                least_left_ns = min(
                    self._forecast.least_deadline_ns(ticket, lane, None) - now_ns,
                    self._safe_ns(lane),
                )
                found[kind] = now_ns + int(least_left_ns) - ticket.timeout_ns
        return found

    def count_turned_away(self, event: TurnedAway) -> None:
        board = self._board
        board.counts.arrived += event.count
        board.counts.shed[ShedReason.OVERLOADED] += event.count
        board.pressure.note(level(event.priority, board.policy), event.count, False)

    def _safe_ns(self, lane: Lane) -> float:
        """Time enough even if every request ahead took the longest batch's time."""
        return (lane.length + 2) * (self._board.pace.lately_longest_ns + self._board.lag_ns)

    def _objection(self, event: Arrived, now_ns: int) -> ShedReason | None:
        board, policy = self._board, self._board.policy
        if event.shadow:
            room = min(policy.batching.max_size * len(board.active), policy.max_queue // 2 + 1)
            return ShedReason.SHADOW_DROPPED if self.closed or board.waiting >= room else None
        if not (event.charged or self.charge(event.client, now_ns)):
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
