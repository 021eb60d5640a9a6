"""The state that every part of the scheduler shares, and the only ways for a request to move."""

from heapq import heapify, heappop, heappush

from tailwatch.policy import Policy
from tailwatch.scheduling.messages import Command, Counts, Shed, ShedReason
from tailwatch.scheduling.pace import Pace
from tailwatch.scheduling.pressure import Pressure
from tailwatch.scheduling.queues import NEVER, Lane, Line, Ticket
from tailwatch.scheduling.replica import Replica

# The fallback is for a primary that cannot answer, not for a caller who is gone or over a limit.
NO_FALLBACK = frozenset({ShedReason.CANCELLED, ShedReason.RATE_LIMITED})


class Board:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.pace = Pace()
        self.pressure = Pressure()
        self.counts = Counts()
        self.commands: list[Command] = []
        self.timer_ns = NEVER
        # How long a replica usually waits for the driver between batches, and since when one has.
        self.lag_ns = 0.0
        self.lags_since_ns: int | None = None

        self.replicas: dict[int, Replica] = {}
        self.active: list[Replica] = []
        self.idle: list[Replica] = []  # The active ones with no batch, longest idle first.
        self.stalled: list[Replica] = []  # Those whose requests may yet move to another.
        self.unsettled = True  # Something has changed who should be active.

        self.tickets: dict[int, Ticket] = {}  # Waiting or running.
        self.shared = Lane()
        self.waiting = self.waiting_bytes = 0
        # A heap of (deadline_ns, request). Entries of requests that have left go lazily.
        self._deadlines: list[tuple[int, int]] = []

    @property
    def has_fallback(self) -> bool:
        return self.policy.fallback.enabled or self.policy.fallback.cached_reply

    def wake_by(self, at_ns: int) -> None:
        # The timer only moves earlier. Waking for nothing is cheaper than a reset per request.
        if at_ns < self.timer_ns:
            self.timer_ns = at_ns

    def queued(self) -> list[Ticket]:
        return [ticket for ticket in self.tickets.values() if ticket.line]

    def enqueue(self, ticket: Ticket, lane: Lane) -> None:
        if not self.waiting:
            self._deadlines.clear()
        elif len(self._deadlines) > 4 * self.waiting + 1024:
            self._deadlines = [(each.deadline_ns, each.request) for each in self.queued()]
            heapify(self._deadlines)
        lane.add(ticket)
        self.waiting += 1
        self.waiting_bytes += ticket.body_bytes
        heappush(self._deadlines, (ticket.deadline_ns, ticket.request))
        if ticket.deadline_ns < self.timer_ns:
            self.timer_ns = ticket.deadline_ns

    def take(self, line: Line, tickets: list[Ticket]) -> None:
        self.waiting -= len(tickets)
        self.waiting_bytes -= line.lane.remove(line, tickets)

    def dequeue(self, ticket: Ticket) -> None:
        if ticket.line:
            self.take(ticket.line, [ticket])

    def release(self, lane: Lane) -> None:
        """What waits for one replica now waits for any."""
        for ticket in lane.tickets():
            self.dequeue(ticket)
            self.enqueue(ticket, self.shared)

    def expire(self, now_ns: int) -> None:
        deadlines = self._deadlines
        while deadlines and deadlines[0][0] <= now_ns:
            ticket = self.tickets.get(heappop(deadlines)[1])
            if ticket and ticket.line:
                self.shed(ticket, ShedReason.EXPIRED)

    def wake_for_expiry(self) -> None:
        deadlines = self._deadlines
        while deadlines:
            ticket = self.tickets.get(deadlines[0][1])
            if ticket and ticket.line:
                self.wake_by(ticket.deadline_ns)
                return
            heappop(deadlines)

    def orphans(self, batch: list[Ticket]) -> list[Ticket]:
        """Of requests that a replica did not answer, those that nothing else is answering."""
        left = [t for t in batch if t.request in self.tickets and not t.twinned]
        for ticket in batch:
            ticket.twinned = False
        return left

    def retry(self, ticket: Ticket, lane: Lane, reason: ShedReason) -> None:
        """Gives it its one more try, or sheds it for that reason."""
        if ticket.cancelled or ticket.retried or ticket.shadow:
            self.shed(ticket, reason)
        else:
            ticket.retried = True
            self.counts.retried += 1
            self.enqueue(ticket, lane)

    def shed(self, ticket: Ticket, reason: ShedReason) -> None:
        self.dequeue(ticket)
        del self.tickets[ticket.request]
        reason = ShedReason.CANCELLED if ticket.cancelled else reason
        self.refuse(ticket.request, reason, ticket.shadow)

    def refuse(self, request: int, reason: ShedReason, shadow: bool) -> None:
        if shadow and reason is not ShedReason.MODEL_FAILED:
            reason = ShedReason.SHADOW_DROPPED
        fallback = self.has_fallback and not shadow and reason not in NO_FALLBACK
        self.counts.shed[reason] += 1
        self.counts.fallbacks += fallback
        self.commands.append(Shed(request, reason, fallback))
