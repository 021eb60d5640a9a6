"""The life of replicas: which are started, serve, stand by, drain and stop."""

import itertools
from collections.abc import Sequence
from enum import Enum, auto

from tailwatch.conventions import NS_PER_S
from tailwatch.scheduling.board import Board
from tailwatch.scheduling.breaker import Breaker, BreakerState
from tailwatch.scheduling.messages import (
    FIRST_REMOTE,
    Phase,
    RestartReplica,
    ShedReason,
    StartReplica,
    StopReplica,
)
from tailwatch.scheduling.queues import NEVER
from tailwatch.scheduling.replica import Replica


class Step(Enum):
    WARMED = auto()
    NEEDED = auto()
    NOT_NEEDED = auto()
    DISMISSED = auto()
    DIED = auto()


# A pair that is missing changes nothing.
TRANSITIONS = {
    (Phase.STARTING, Step.WARMED): Phase.SPARE,
    (Phase.STARTING, Step.DISMISSED): Phase.DRAINING,
    (Phase.SPARE, Step.NEEDED): Phase.SERVING,
    (Phase.SPARE, Step.DISMISSED): Phase.DRAINING,
    (Phase.SPARE, Step.DIED): Phase.STARTING,
    (Phase.SERVING, Step.NOT_NEEDED): Phase.SPARE,
    (Phase.SERVING, Step.DISMISSED): Phase.DRAINING,
    (Phase.SERVING, Step.DIED): Phase.STARTING,
}
WARM = Phase.SERVING, Phase.SPARE


def _step(replica: Replica, step: Step) -> None:
    replica.phase = TRANSITIONS.get((replica.phase, step), replica.phase)


def _unfitness(replica: Replica) -> int:
    """Only the fittest get work, so the last replicas are never out of service."""
    return 2 * replica.isolated + (replica.breaker.state is BreakerState.OPEN or replica.stalled)


def _keep_first(replica: Replica) -> tuple[bool, int, bool, int]:
    cold = replica.phase not in WARM
    return cold, _unfitness(replica), replica.phase is not Phase.SERVING, replica.index


class Fleet:
    def __init__(self, board: Board, replicas: int, remote_slots: Sequence[int]) -> None:
        self.retire_by_ns = NEVER
        self._board = board
        # The only warm replica, from when its restart is asked for until it is warm again.
        self._renewing: Replica | None = None
        self._awaits_stand_in = False
        board.replicas.update({index: Replica(index, index) for index in range(replicas)})
        numbers = itertools.count(FIRST_REMOTE)
        for node, slots in enumerate(remote_slots, FIRST_REMOTE):
            for index in itertools.islice(numbers, slots):
                board.replicas[index] = Replica(index, node)

    def warmed(self, replica: Replica) -> None:
        _step(replica, Step.WARMED)

    def died(self, replica: Replica) -> None:
        self._vacate(replica)
        if replica.comes_back:  # The driver restarts what dies.
            self._reset(replica)
        _step(replica, Step.DIED)

    def restart(self, replica: Replica, hung: bool) -> None:
        self._vacate(replica)
        if replica.phase is not Phase.DRAINING or replica.comes_back:
            self._reset(replica)
            self._board.commands.append(RestartReplica(replica.index, hung))

    def dismiss(self, replica: Replica, now_ns: int, comes_back: bool = False) -> None:
        replica.comes_back = comes_back
        replica.drain_by_ns = min(replica.drain_by_ns, self._drained_ns(now_ns))
        _step(replica, Step.DISMISSED)

    def renew(self, replica: Replica, now_ns: int) -> None:
        if replica.is_local and replica.phase in WARM and not self._has_warm_peer(replica):
            self._renewing, self._awaits_stand_in = replica, True
        else:
            self.dismiss(replica, now_ns, comes_back=True)

    def retire(self, now_ns: int) -> None:
        self.retire_by_ns = min(self.retire_by_ns, self._drained_ns(now_ns))

    def settle(self, wanted: int, now_ns: int) -> None:
        """Brings the replicas in line with what is wanted, and lists those that get work."""
        board = self._board
        if self.retire_by_ns == NEVER:
            if self._renewing:
                self._go_on_renewing(self._renewing, now_ns)
            if self._renewing:
                wanted = max(wanted, 2)
            wanted += self._lacks_a_rescuer(wanted)
            self._resize(wanted + board.policy.scaling.spares, now_ns)
        else:
            self._wind_down(now_ns)
        for replica in list(board.replicas.values()):
            self._tend(replica, now_ns)
        self._assign(wanted)
        board.unsettled = False

    def _lacks_a_rescuer(self, wanted: int) -> bool:
        """A stalled batch may not take the last replica that works, so a pair starts a third."""
        board = self._board
        if wanted + board.policy.scaling.spares != 2:
            return False
        return any(late.stalled and late.is_local and not late.frozen for late in board.stalled)

    def _has_warm_peer(self, replica: Replica) -> bool:
        return any(r is not replica and r.phase in WARM for r in self._board.replicas.values())

    def _go_on_renewing(self, replica: Replica, now_ns: int) -> None:
        if self._board.replicas.get(replica.index) is not replica:
            self._renewing = None
        elif replica.phase not in WARM:
            self._awaits_stand_in = False
        elif not self._awaits_stand_in:
            _step(replica, Step.NEEDED)  # So that the stand-in is the one to leave.
            self._renewing = None
        elif self._has_warm_peer(replica):
            self._awaits_stand_in = False
            self.dismiss(replica, now_ns, comes_back=True)

    def _resize(self, total: int, now_ns: int) -> None:
        replicas = self._board.replicas
        kept = [
            replica
            for replica in replicas.values()
            if replica.is_local and (replica.phase is not Phase.DRAINING or replica.comes_back)
        ]
        for replica in sorted(kept, key=_keep_first)[total:]:
            self.dismiss(replica, now_ns)
        free = (index for index in itertools.count() if index not in replicas)
        for index in itertools.islice(free, max(total - len(kept), 0)):
            replicas[index] = Replica(index, index)
            self._board.commands.append(StartReplica(index))

    def _wind_down(self, now_ns: int) -> None:
        board = self._board
        if now_ns >= self.retire_by_ns:
            for ticket in list(board.tickets.values()):
                board.shed(ticket, ShedReason.UNAVAILABLE)
        if not board.tickets:
            for replica in board.replicas.values():
                self.dismiss(replica, now_ns)
                replica.drain_by_ns = now_ns
        else:
            board.wake_by(self.retire_by_ns)

    def _tend(self, replica: Replica, now_ns: int) -> None:
        board, breaker = self._board, replica.breaker
        if not board.policy.breaker.enabled:
            replica.breaker = Breaker()
        elif breaker.state is BreakerState.OPEN and not breaker.admit(now_ns):
            board.wake_by(breaker.probe_at_ns)
        if replica.phase is not Phase.DRAINING:
            return
        if replica.running and now_ns < replica.drain_by_ns:
            board.wake_by(replica.drain_by_ns)
        elif replica.comes_back:
            self.restart(replica, hung=False)
        else:
            self._vacate(replica)
            del board.replicas[replica.index]
            board.commands.append(StopReplica(replica.index))

    def _assign(self, wanted: int) -> None:
        board = self._board
        replicas = board.replicas.values()
        local = sorted((replica for replica in replicas if replica.is_local), key=_keep_first)
        spare = set(local[wanted:])
        for replica in replicas:
            _step(replica, Step.NOT_NEEDED if replica in spare else Step.NEEDED)
        serving = [replica for replica in replicas if replica.phase is Phase.SERVING]
        fittest = min(map(_unfitness, serving), default=0)
        board.active = [replica for replica in serving if _unfitness(replica) == fittest]
        board.idle = [replica for replica in board.active if not replica.running]
        board.idle.sort(key=lambda replica: replica.started_ns)
        active = set(board.active)
        for replica in replicas:
            replica.active = replica in active
            if not replica.active:
                board.release(replica.lane)
        if board.has_fallback and not active:
            for ticket in board.queued():
                board.shed(ticket, ShedReason.UNAVAILABLE)

    def _vacate(self, replica: Replica) -> None:
        board = self._board
        batch, replica.running = replica.running, []
        for ticket in board.orphans(batch):
            # One of these may be what killed the replica, so each gets its next try alone.
            ticket.batch_key = None
            board.retry(ticket, board.shared, ShedReason.REPLICA_LOST)
        board.release(replica.lane)
        replica.forget()
        board.unsettled = True

    def _drained_ns(self, now_ns: int) -> int:
        return now_ns + int(self._board.policy.scaling.drain_s * NS_PER_S)

    @staticmethod
    def _reset(replica: Replica) -> None:
        replica.phase, replica.comes_back, replica.drain_by_ns = Phase.STARTING, False, NEVER
