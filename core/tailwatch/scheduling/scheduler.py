"""Events in, commands out. `messages` has the contract."""

from collections.abc import Hashable, Iterable, Sequence

from tailwatch.policy import Policy
from tailwatch.scheduling import health
from tailwatch.scheduling import messages as m
from tailwatch.scheduling.admission import Door
from tailwatch.scheduling.board import Board
from tailwatch.scheduling.dispatch import Dispatcher
from tailwatch.scheduling.fleet import Fleet
from tailwatch.scheduling.limiter import RateLimiter
from tailwatch.scheduling.ordering import UsualSize, level, rank_ns
from tailwatch.scheduling.queues import NEVER
from tailwatch.scheduling.replica import Replica
from tailwatch.scheduling.scaling import Scaler

LAG_WEIGHT = 0.2
LAG_STEP_NS = 1_000_000  # One pause of the driver must not get good requests refused.


class Scheduler:
    """`now_ns` is any clock that is never negative and never goes back. Replicas start down."""

    def __init__(
        self,
        policy: Policy,
        replicas: int,
        remote_slots: Sequence[int] = (),
        limiter: RateLimiter | None = None,
    ) -> None:
        board = self._board = Board(policy)
        size = UsualSize()
        self.counts = board.counts
        self._door = Door(board, RateLimiter() if limiter is None else limiter, size)
        self._dispatcher = Dispatcher(board, size)
        self._fleet = Fleet(board, replicas, remote_slots)
        self._scaler = Scaler(board, replicas)
        self._scales = policy.scaling.max_replicas is not None
        self._set_timer_ns = NEVER

    @property
    def policy(self) -> Policy:
        return self._board.policy

    @property
    def waiting(self) -> int:
        return self._board.waiting

    @property
    def waiting_bytes(self) -> int:
        return self._board.waiting_bytes

    def is_up(self, replica: int) -> bool:
        known = self._board.replicas.get(replica)
        return known is not None and known.phase is not m.Phase.STARTING

    def outstanding(self, replica: int) -> int:
        known = self._board.replicas.get(replica)
        return known.outstanding if known else 0

    def replicas(self) -> list[m.ReplicaStatus]:
        return [replica.status() for _, replica in sorted(self._board.replicas.items())]

    def charge(self, client: Hashable, now_ns: int) -> bool:
        """The rate limit alone, ahead of `Arrived`, for a request that is costly to prepare.

        If false, the request has been shed as RATE_LIMITED. Else tell `Arrived(charged=True)`.
        """
        if not (allowed := self._door.charge(client, now_ns)):
            self.counts.arrived += 1
            self.counts.shed[m.ShedReason.RATE_LIMITED] += 1
        return allowed

    def handle(self, event: m.Event, now_ns: int) -> list[m.Command]:
        if type(event) is m.Arrived:
            self._admit(event, now_ns, True)
        else:
            self._apply(event, now_ns)
        return self._conclude(now_ns)

    def handle_all(
        self, events: Iterable[m.Event], now_ns: int, more: bool = False
    ) -> list[m.Command]:
        """Starts batches only after the last event, so arrivals that come together run together.

        With `more` it starts none: the driver will tell the rest of this turn in another call.
        """
        for event in events:
            if type(event) is m.Arrived:
                self._admit(event, now_ns, False)
            else:
                self._apply(event, now_ns)
        return self._commands(now_ns) if more else self._conclude(now_ns)

    def cutoffs(self, now_ns: int) -> dict[m.Kind, int]:
        """Under overload: the earliest `since_ns` that the door would admit, for a few kinds.

        Until its next call to the scheduler, a driver may refuse an earlier request as OVERLOADED
        by itself, which costs less, and tell `TurnedAway`. `Arrived` would have ended the same way.
        """
        return self._door.cutoffs(now_ns) if self._door.refused_kinds else {}

    def _admit(self, event: m.Arrived, now_ns: int, alone: bool) -> None:
        board, dispatcher = self._board, self._dispatcher
        board.counts.arrived += 1
        ticket = self._door.ticket(event, now_ns)
        if ticket is None:
            return
        if dispatcher.batcher.max_wait_ns:
            dispatcher.batcher.note_arrival(now_ns)
        owner = dispatcher.router.commit() if dispatcher.router.commits else None
        free = alone and board.idle and not board.waiting
        if not (free and dispatcher.start_at_once(ticket, owner, now_ns)):
            self._door.queue(ticket, owner, event)
            if self._scales and self._scaler.tick_at_ns == NEVER:
                self._scaler.arm(now_ns)

    def _apply(self, event: m.Event, now_ns: int) -> None:
        board = self._board
        if type(event) is m.BatchDone:
            replica = board.replicas.get(event.replica)
            if replica and replica.running:
                done_ns = now_ns
                if event.at_ns is not None:
                    board.lags_since_ns = done_ns = event.at_ns
                self._scaler.busy_ns += done_ns - replica.started_ns
                self._dispatcher.finish(replica, event.failed, done_ns, now_ns)
        elif type(event) is m.TurnedAway:
            self._door.count_turned_away(event)
        elif type(event) is m.Cancelled:
            if ticket := board.tickets.get(event.request):
                ticket.cancelled = True
                if ticket.line:
                    board.shed(ticket, m.ShedReason.CANCELLED)
        else:
            self._apply_rare(event, now_ns)
            self._review(now_ns)
        if board.unsettled:
            self._fleet.settle(self._scaler.wanted, now_ns)

    def _apply_rare(self, event: m.Event, now_ns: int) -> None:
        match event:
            case m.Woke():
                self._board.timer_ns = self._set_timer_ns = NEVER
            case m.PolicyChanged(policy):
                self._change(policy)
            case m.WallClock(unix_ns):
                self._scaler.set_clock(unix_ns, now_ns)
            case m.Retire():
                self._door.closed = True
                self._fleet.retire(now_ns)
            case m.ReplicaUp() | m.ReplicaDown() | m.Frozen() | m.Isolate() | m.RestartAsked():
                if replica := self._board.replicas.get(event.replica):
                    self._tell_fleet(event, replica, now_ns)

    def _tell_fleet(self, event: m.Event, replica: Replica, now_ns: int) -> None:
        match event:
            case m.ReplicaUp():
                self._fleet.warmed(replica)
            case m.ReplicaDown():
                self._fleet.died(replica)
            case m.Frozen() if replica.running:
                replica.frozen_on = replica.running
            case m.Isolate(_, isolated):
                replica.isolated = isolated
            case m.RestartAsked() if replica.phase is not m.Phase.DRAINING:
                self._fleet.renew(replica, now_ns)

    def _change(self, policy: Policy) -> None:
        board = self._board
        before, board.policy = board.policy, policy
        self._scales = policy.scaling.max_replicas is not None
        self._door.configure()
        self._dispatcher.configure()
        if (before.queue_order, before.max_overtake_ms) != (
            policy.queue_order,
            policy.max_overtake_ms,
        ):
            for ticket in board.tickets.values():
                line = ticket.line
                board.dequeue(ticket)
                ticket.level = level(ticket.priority, policy)
                ticket.rank_ns = rank_ns(ticket, policy, board.pace)
                if line:
                    board.enqueue(ticket, line.lane)

    def _review(self, now_ns: int) -> None:
        """Does all that is due, and sets the timer for all that will be."""
        board = self._board
        board.expire(now_ns)
        board.wake_for_expiry()
        for replica in board.replicas.values():
            if replica.running:
                health.time_out(board, replica, now_ns)
                health.judge_stall(board, replica, now_ns)
                if (hung_ns := health.hung_at_ns(board, replica)) > now_ns:
                    board.wake_by(hung_ns)
                else:
                    board.counts.hung += 1
                    self._fleet.restart(replica, hung=True)
        self._scaler.review(now_ns)
        self._dispatcher.batcher.note_time(now_ns)
        board.unsettled = True

    def _conclude(self, now_ns: int) -> list[m.Command]:
        board, dispatcher = self._board, self._dispatcher
        if board.lags_since_ns is not None:
            lag_ns = min(now_ns - board.lags_since_ns, 2 * board.lag_ns + LAG_STEP_NS)
            board.lag_ns += LAG_WEIGHT * (lag_ns - board.lag_ns)
            board.lags_since_ns = None
        if board.stalled and board.idle:
            dispatcher.rescue(now_ns)
        if board.idle and board.waiting:
            dispatcher.offer(now_ns)
        if dispatcher.hedges:
            dispatcher.hedge(now_ns)
        if self._door.closed and not board.tickets:
            self._fleet.settle(0, now_ns)
        return self._commands(now_ns)

    def _commands(self, now_ns: int) -> list[m.Command]:
        board = self._board
        commands, board.commands = board.commands, []
        if board.timer_ns != self._set_timer_ns:
            self._set_timer_ns = board.timer_ns
            commands.append(m.WakeAt(max(board.timer_ns, now_ns)))
        return commands
