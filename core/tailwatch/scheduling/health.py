"""Judges replicas: when a breaker opens, when a batch has stalled, and when a replica is hung."""

from tailwatch.conventions import NS_PER_MS, NS_PER_S
from tailwatch.scheduling.board import Board
from tailwatch.scheduling.breaker import BreakerState
from tailwatch.scheduling.messages import ShedReason
from tailwatch.scheduling.queues import NEVER, Ticket
from tailwatch.scheduling.replica import Replica

# A shorter batch is never slow enough to open a breaker: the hop to a healthy remote node can be
# many times a small model's whole time.
SLOW_FLOOR_NS = 5 * NS_PER_MS
# A batch has stalled at this many times its longest expected time, and no sooner than the floor.
STALL_FACTOR = 4
STALL_FLOOR_NS = 50 * NS_PER_MS
# From this on, a stall is past any pause of a busy machine, and the replica is passed over.
PASS_OVER_FLOOR_NS = 500 * NS_PER_MS
HUNG_FACTOR = 10
HUNG_FLOOR_NS = 30 * NS_PER_S


def judge_time(board: Board, replica: Replica, ratio: float, took_ns: int, now_ns: int) -> None:
    """A batch has passed, in `ratio` times the typical time. 0 where latency is not judged."""
    settings = board.policy.breaker
    if took_ns > SLOW_FLOOR_NS and any(
        ratio > settings.slow_factor * peer.form.usual for peer in _peers(board, replica)
    ):
        replica.slow_in_a_row += 1
        probing = replica.breaker.state is BreakerState.HALF_OPEN
        if probing or replica.slow_in_a_row >= settings.slow_batches:
            _trip(board, replica, now_ns)
    else:
        replica.slow_in_a_row = 0
        replica.breaker.passed()


def judge_failure(
    board: Board, replica: Replica, failed: list[Ticket], whole: bool, now_ns: int
) -> None:
    """Ends or retries requests that the model failed on. `whole`: none in the batch passed.

    Errors alone cannot tell a broken replica from a caller's bad input. So after a run of them a
    peer gets the same requests, and the breaker opens only if they pass there.
    """
    replica.failed_batches += 1
    second_opinions = [ticket.suspect for ticket in failed if ticket.suspect is not None]
    for suspect in second_opinions:
        if cleared := board.replicas.get(suspect):
            cleared.failed_in_a_row = 0
    if not whole:
        replica.failed_in_a_row = 0
    elif not second_opinions:
        replica.failed_in_a_row += 1

    settings, peers = board.policy.breaker, _peers(board, replica)
    probing = whole and replica.breaker.state is BreakerState.HALF_OPEN
    doubted = settings.enabled and peers and (probing or replica.failed_in_a_row >= settings.errors)
    if probing:
        _trip(board, replica, now_ns)
    for ticket in board.orphans(failed):
        if doubted and ticket.deadline_ns > now_ns:
            peer = min(peers, key=lambda peer: (peer.failed_in_a_row, peer.outstanding))
            ticket.suspect = replica.index
            board.retry(ticket, peer.lane, ShedReason.MODEL_FAILED)
        else:
            board.shed(ticket, ShedReason.MODEL_FAILED)


def convict(board: Board, suspect: int, now_ns: int) -> None:
    """A request that failed on the suspect has passed."""
    if (replica := board.replicas.get(suspect)) and replica.failed_in_a_row:
        _trip(board, replica, now_ns)


def time_out(board: Board, replica: Replica, now_ns: int) -> None:
    """Ends overdue requests on a stalled replica. A model known to be slow is left to answer."""
    if board.has_fallback:
        stalled_ns = replica.started_ns
    else:
        allowed_ns = max(STALL_FACTOR * _expected_ns(board, replica), STALL_FLOOR_NS)
        stalled_ns = replica.started_ns + allowed_ns
    for ticket in replica.running:
        if ticket.request in board.tickets:
            at_ns = max(ticket.deadline_ns, stalled_ns)
            if at_ns <= now_ns:
                board.shed(ticket, ShedReason.TIMED_OUT)
            else:
                board.wake_by(at_ns)


def judge_stall(board: Board, replica: Replica, now_ns: int) -> None:
    """Marks a replica whose batch is far past both its expected time and all recent ones."""
    if replica.stalled:
        return
    usual_ns = max(STALL_FACTOR * _expected_ns(board, replica), 2 * board.pace.lately_longest_ns)
    at_ns = replica.started_ns + max(int(usual_ns), PASS_OVER_FLOOR_NS)
    if replica.frozen or (board.pace.known and at_ns <= now_ns):
        replica.stalled_on = replica.running
        if replica not in board.stalled:
            board.stalled.append(replica)
    elif at_ns > now_ns:
        board.wake_by(at_ns)


def soonest_hung_ns(board: Board) -> int:
    after_s = board.policy.hung_after_s
    return HUNG_FLOOR_NS if after_s is None else int(after_s * NS_PER_S)


def hung_at_ns(board: Board, replica: Replica) -> int:
    if not replica.running:
        return NEVER
    allowed_ns = max(soonest_hung_ns(board), HUNG_FACTOR * _expected_ns(board, replica))
    if board.policy.hung_after_s is not None:
        return replica.started_ns + allowed_ns
    # Unasked, only a call that is past all precedent, and that nobody waits for, is killed.
    precedent_ns = 3 * board.pace.longest_ns if board.pace.known else HUNG_FACTOR * HUNG_FLOOR_NS
    last_deadline_ns = max(ticket.deadline_ns for ticket in replica.running)
    return max(replica.started_ns + max(allowed_ns, precedent_ns), last_deadline_ns)


def _expected_ns(board: Board, replica: Replica) -> int:
    return int(board.pace.at_most_ns(replica.values) * replica.form.usual)


def _peers(board: Board, replica: Replica) -> list[Replica]:
    return [
        other
        for other in board.active
        if other is not replica and other.breaker.state is BreakerState.CLOSED
    ]


def _trip(board: Board, replica: Replica, now_ns: int) -> None:
    settings = board.policy.breaker
    if settings.enabled and replica.breaker.state is not BreakerState.OPEN:
        if not _peers(board, replica):  # The last one is better than none.
            return
        replica.breaker.trip(now_ns, int(settings.cool_down_s * NS_PER_S))
        replica.failed_in_a_row = replica.slow_in_a_row = 0
        board.counts.breaker_trips += 1
        board.unsettled = True
