"""Admission, batching, expiry and retries."""

from collections.abc import Callable

from tailwatch.conventions import NS_PER_MS
from tailwatch.policy import Policy, Routing
from tailwatch.scheduling.messages import (
    Arrived,
    BatchDone,
    Cancelled,
    Command,
    Event,
    PolicyChanged,
    ReplicaDown,
    ReplicaUp,
    RunBatch,
    Shed,
    ShedReason,
    WakeAt,
    Woke,
)
from tailwatch.scheduling.pace import Pace
from tailwatch.scheduling.queues import Lane, Line, Ticket
from tailwatch.scheduling.routing import LeastOutstanding, Replica, RoundRobin, Router

ROUTERS: dict[Routing, Callable[[list[Replica], Pace], Router]] = {
    Routing.ROUND_ROBIN: RoundRobin,
    Routing.LEAST_OUTSTANDING: LeastOutstanding,
    Routing.LATENCY_AWARE: LeastOutstanding,
}

# A batch leaves this long before its earliest deadline: twice its expected time, since that is
# a mean, and the lateness of an event loop's timer.
DEADLINE_MARGIN = 2
TIMER_SLACK_NS = 2 * NS_PER_MS


class Scheduler:
    """`now_ns` is any clock that never goes back. Replicas start down."""

    def __init__(self, policy: Policy, replicas: int) -> None:
        self.policy = policy
        self.waiting = 0
        self.waiting_bytes = 0
        self._replicas = [Replica(index) for index in range(replicas)]
        self._pace = Pace(replicas)
        self._router = ROUTERS[policy.routing](self._replicas, self._pace)
        self._shared = Lane()
        self._tickets: dict[int, Ticket] = {}  # Waiting or running, in order of arrival.
        self._idle: list[Replica] = []
        self._timer_ns: int | None = None
        self._commands: list[Command] = []

    def is_up(self, replica: int) -> bool:
        return self._replicas[replica].up

    def outstanding(self, replica: int) -> int:
        return self._replicas[replica].lane.length + len(self._replicas[replica].running)

    def handle(self, event: Event, now_ns: int) -> list[Command]:
        commands = self._commands = []
        timer_ns = self._timer_ns
        match event:
            case Arrived():
                self._admit(event, now_ns)
            case BatchDone(replica):
                self._finish(self._replicas[replica], now_ns)
            case Cancelled(request):
                self._cancel(request)
            case Woke():
                timer_ns = self._timer_ns = None
                for lane in (self._shared, *(replica.lane for replica in self._replicas)):
                    self._expire(lane, now_ns)
            case ReplicaUp(replica):
                self._add(self._replicas[replica])
            case ReplicaDown(replica):
                self._lose(self._replicas[replica])
            case PolicyChanged(policy):
                self._change(policy)
        if self._idle and self.waiting:
            for idle in self._router.rank(self._idle.copy()):
                self._offer(idle, now_ns)
        if self._timer_ns is not None and self._timer_ns != timer_ns:
            commands.append(WakeAt(max(self._timer_ns, now_ns)))
        return commands

    def _admit(self, event: Arrived, now_ns: int) -> None:
        policy = self.policy
        too_heavy = self.waiting_bytes + event.body_bytes > policy.max_queue_bytes
        if self.waiting >= policy.max_queue or (self.waiting and too_heavy):
            self._commands.append(Shed(event.request, ShedReason.QUEUE_FULL))
            return
        timeout_ns = event.timeout_ns
        if timeout_ns is None:
            timeout_ns = int(policy.deadline_ms * NS_PER_MS)
        ticket = self._tickets[event.request] = Ticket(
            event.request,
            event.rows,
            event.batch_key,
            event.values,
            event.body_bytes,
            arrived_ns=now_ns,
            deadline_ns=now_ns + timeout_ns,
        )
        self._enqueue(ticket)

    def _cancel(self, request: int) -> None:
        if ticket := self._tickets.get(request):
            ticket.cancelled = True
            if ticket.lane:
                self._shed(ticket, ShedReason.CANCELLED)

    def _finish(self, replica: Replica, now_ns: int) -> None:
        batch, replica.running = replica.running, []
        values = sum(self._tickets.pop(ticket.request).values for ticket in batch)
        took_ns = now_ns - replica.started_ns
        self._router.observe(replica, len(batch), values, took_ns)
        self._pace.learn(replica.index, values, took_ns)
        self._idle.append(replica)

    def _add(self, replica: Replica) -> None:
        if not replica.up:
            replica.up = True
            self._idle.append(replica)

    def _lose(self, replica: Replica) -> None:
        replica.up = False
        self._pace.forget(replica.index)
        if replica in self._idle:
            self._idle.remove(replica)
        batch, replica.running = replica.running, []
        for ticket in batch:
            if ticket.cancelled:
                self._shed(ticket, ShedReason.CANCELLED)
            elif ticket.retried:
                self._shed(ticket, ShedReason.REPLICA_LOST)
            else:
                # One of these may be what killed the replica, so each gets one more try, alone.
                ticket.retried, ticket.batch_key = True, None
                self._enqueue(ticket)
        self._reroute()

    def _change(self, policy: Policy) -> None:
        before, self.policy = self.policy, policy
        if policy.routing != before.routing:
            self._router = ROUTERS[policy.routing](self._replicas, self._pace)
            self._reroute()

    def _reroute(self) -> None:
        waiting = [ticket for ticket in self._tickets.values() if ticket.lane]
        for ticket in waiting:
            self._dequeue(ticket)
        for ticket in waiting:
            self._enqueue(ticket)

    def _offer(self, replica: Replica, now_ns: int) -> None:
        """Give an idle replica the oldest batch that is due, or set the timer for the next."""
        due = []
        for lane in (replica.lane, self._shared):
            self._expire(lane, now_ns)
            for line in lane.lines.values():
                due_ns = self._due_ns(replica, line)
                if due_ns <= now_ns:
                    due.append(line)
                else:
                    self._wake_by(due_ns)
        if not due:
            return
        line = min(due, key=lambda line: line.oldest().arrived_ns)
        batch = line.next_batch(self.policy.batching.max_size)
        for ticket in batch:
            self._dequeue(ticket)
        replica.running, replica.started_ns = batch, now_ns
        self._idle.remove(replica)
        rows = sum(ticket.rows for ticket in batch)
        self._commands.append(RunBatch(replica.index, [ticket.request for ticket in batch], rows))

    def _due_ns(self, replica: Replica, line: Line) -> int:
        batching = self.policy.batching
        wait_ns = self._router.hold_ns(replica, line, batching.max_size)
        if batching.max_wait_ms and not line.is_full(batching.max_size):
            wait_ns = max(wait_ns, int(batching.max_wait_ms * NS_PER_MS))
        arrived_ns = line.oldest().arrived_ns
        if not wait_ns:
            return arrived_ns
        run_ns = self._pace.expected_ns(replica.index, line.next_batch_values(batching.max_size))
        urgent = line.most_urgent()
        if not run_ns:  # Nothing has been timed yet, so keep half of the time for the model.
            run_ns = (urgent.deadline_ns - urgent.arrived_ns) // (2 * DEADLINE_MARGIN)
        latest_ns = urgent.deadline_ns - DEADLINE_MARGIN * run_ns - TIMER_SLACK_NS
        return min(arrived_ns + wait_ns, latest_ns)

    def _expire(self, lane: Lane, now_ns: int) -> None:
        for line in list(lane.lines.values()):
            while line.tickets:
                ticket = line.most_urgent()
                if ticket.deadline_ns > now_ns:
                    self._wake_by(ticket.deadline_ns)
                    break
                self._shed(ticket, ShedReason.EXPIRED)

    def _enqueue(self, ticket: Ticket) -> None:
        replica = self._router.commit()
        (replica.lane if replica else self._shared).add(ticket)
        self.waiting += 1
        self.waiting_bytes += ticket.body_bytes
        self._wake_by(ticket.deadline_ns)

    def _dequeue(self, ticket: Ticket) -> None:
        if ticket.lane:
            ticket.lane.remove(ticket)
            self.waiting -= 1
            self.waiting_bytes -= ticket.body_bytes

    def _shed(self, ticket: Ticket, reason: ShedReason) -> None:
        self._dequeue(ticket)
        del self._tickets[ticket.request]
        self._commands.append(Shed(ticket.request, reason))

    def _wake_by(self, at_ns: int) -> None:
        # The timer only moves earlier. Waking for nothing is cheaper than a reset per request.
        if self._timer_ns is None or at_ns < self._timer_ns:
            self._timer_ns = at_ns
