"""When a batch leaves, and who is in it."""

from bisect import bisect_left
from itertools import accumulate
from operator import attrgetter

from tailwatch.conventions import NS_PER_MS
from tailwatch.scheduling.board import Board
from tailwatch.scheduling.forecast import free_at_ns
from tailwatch.scheduling.messages import ShedReason
from tailwatch.scheduling.ordering import UsualSize
from tailwatch.scheduling.queues import NEVER, Line, Ticket
from tailwatch.scheduling.replica import Replica

# A batch that waits leaves this long before its earliest deadline: twice its expected time, since
# that is a mean, and the lateness of an event loop's timer.
DEADLINE_MARGIN = 2
TIMER_SLACK_NS = 2 * NS_PER_MS
GAP_WEIGHT = 0.25

_deadline = attrgetter("deadline_ns")


class Batcher:
    def __init__(self, board: Board, size: UsualSize) -> None:
        self._board, self._size = board, size
        self._arrived_ns: int | None = None
        self._gap_ns = self._mean_gap_ns = 0.0
        self.configure()

    def configure(self) -> None:
        self.max_wait_ns = int(self._board.policy.batching.max_wait_ms * NS_PER_MS)
        if not self.max_wait_ns:
            self._arrived_ns, self._gap_ns, self._mean_gap_ns = None, 0, 0

    def note_time(self, now_ns: int) -> None:
        """The silence before the first request counts as a gap too."""
        if self.max_wait_ns and self._arrived_ns is None:
            self._arrived_ns = now_ns

    def note_arrival(self, now_ns: int) -> None:
        if self._arrived_ns is not None:
            self._gap_ns = min(now_ns - self._arrived_ns, 4 * self.max_wait_ns)
            self._mean_gap_ns += GAP_WEIGHT * (self._gap_ns - self._mean_gap_ns)
        self._arrived_ns = now_ns

    def due_ns(self, replica: Replica, line: Line, hold_ns: int) -> int:
        """When this idle replica should take from the line. `hold_ns` is the router's wish."""
        board, head = self._board, line.head
        max_rows = board.policy.batching.max_size
        due_ns = head.arrived_ns + hold_ns if hold_ns else 0
        if self.max_wait_ns and line.rows < max_rows and line.key is not None and self._expects():
            due_ns = max(due_ns, line.oldest_ns + self.max_wait_ns)
        if head.large and self._is_last_for_small(replica):
            due_ns = max(due_ns, head.rank_ns)
        if not due_ns:
            return 0
        run_ns = board.pace.at_most_ns(line.next_batch_values(max_rows)) * replica.form.slowness
        if not run_ns:  # Nothing has been timed yet, so keep half of the time for the model.
            run_ns = (line.urgent_ns - line.oldest_ns) / (2 * DEADLINE_MARGIN)
        return min(due_ns, line.urgent_ns - int(DEADLINE_MARGIN * run_ns) - TIMER_SLACK_NS)

    def take(self, replica: Replica, line: Line, max_rows: int, now_ns: int) -> list[Ticket]:
        """Empty if it found only requests to shed. A request is never split."""
        board = self._board
        most_values = self._size.values * max_rows if line.head.large else NEVER
        if line.key is None:
            max_rows = 0
        if 0 < line.rows <= max_rows and line.values <= most_values:
            batch, values = [entry[2] for entry in line.entries], line.values
        else:
            front = [entry[2] for entry in line.entries[: max_rows + 1]]
            batch, values = _first_that_fit(front, max_rows, most_values)
        end_ns = now_ns + board.pace.typical_ns(values) * replica.form.cautious
        if line.urgent_ns < end_ns and min(map(_deadline, batch)) < end_ns:
            if board.policy.early_shedding and self._shed_hopeless(batch, now_ns):
                return []
            batch = self._in_time(replica, line, batch, max_rows, now_ns)
        board.take(line, batch)
        return batch

    def _expects(self) -> bool:
        """Whether another request is likely to come within the wait."""
        gap_ns = max(self._gap_ns, self._mean_gap_ns)
        return gap_ns <= self.max_wait_ns or self._board.policy.batching.always_wait

    def _is_last_for_small(self, replica: Replica) -> bool:
        others = [other for other in self._board.active if other is not replica]
        return bool(others) and all(other.running and other.running[0].large for other in others)

    def _shed_hopeless(self, tickets: list[Ticket], now_ns: int) -> bool:
        """Those that would be late even alone on the fastest replica."""
        board, waiting = self._board, self._board.waiting
        usual = min([replica.form.usual for replica in board.active])
        for ticket in tickets:
            end_ns = now_ns + board.pace.typical_ns(ticket.values) * usual
            if ticket.deadline_ns < end_ns and ticket.arrived_ns < now_ns:
                board.shed(ticket, ShedReason.OVERLOADED)
        return board.waiting < waiting

    def _in_time(
        self, replica: Replica, line: Line, batch: list[Ticket], max_rows: int, now_ns: int
    ) -> list[Ticket]:
        """The whole batch would make one of its requests late.

        With time to spare, a smaller batch saves that request. Without, the small batch would make
        many others late, so the largest batch that ends in time runs instead: the early drop of
        Nexus (Shen et al., SOSP 2019).
        """
        form = replica.form.cautious
        if self._board.policy.early_shedding and (best := self._around_first(batch, form, now_ns)):
            return best
        pressed = self._board.pressure.is_high
        if not pressed and (smaller := self._shrink(line, batch, max_rows, form, now_ns)):
            return smaller
        if not self._board.policy.early_shedding or len(batch) == 1:
            return batch
        board, pace = self._board, self._board.pace
        front = [entry[2] for entry in line.entries[: 2 * len(batch)]]
        patient = sorted(front, key=_deadline, reverse=True)[: len(batch)]
        count, values = self._most_in_time(patient, form, now_ns)
        end_ns = now_ns + pace.typical_ns(values) * form
        able = [ticket for ticket in front if ticket.deadline_ns >= end_ns]
        if not (count and able):
            return batch[:1]
        others = [other for other in board.active if other is not replica]
        next_start_ns = min(
            [end_ns + board.lag_ns, *(free_at_ns(board, other, now_ns) for other in others)]
        )
        for ticket in front:
            if ticket.deadline_ns < min(end_ns, next_start_ns + pace.typical_ns(ticket.values)):
                board.shed(ticket, ShedReason.OVERLOADED)
        return _first_that_fit(able, max_rows, values)[0]

    def _around_first(self, batch: list[Ticket], form: float, now_ns: int) -> list[Ticket]:
        """Of several priorities: the first, and as many others as leave it in time."""
        top = min([ticket.level for ticket in batch])
        others = [ticket for ticket in batch if ticket.level > top]
        if not others:
            return []
        first = sorted((t for t in batch if t.level == top), key=_deadline, reverse=True)
        first = first[: self._most_in_time(first, form, now_ns)[0]]
        wanted = first + sorted(others, key=_deadline, reverse=True)
        chosen = set(wanted[: self._most_in_time(wanted, form, now_ns)[0]])
        return [ticket for ticket in batch if ticket in chosen]

    def _shrink(
        self, line: Line, batch: list[Ticket], max_rows: int, form: float, now_ns: int
    ) -> list[Ticket]:
        """The first in line and the most urgent others, or none if the rest cannot afford it."""
        typical_ns = self._board.pace.typical_ns
        urgent = [batch[0], *sorted(batch[1:], key=_deadline)]
        count, values = self._most_in_time(urgent, form, now_ns)
        left, full = line.values - values, line.next_batch_values(max_rows) or 1
        rest_ns = (left // full * typical_ns(full) + typical_ns(left % full)) * form
        end_ns = now_ns + typical_ns(values) * form
        patient_ns = max(map(_deadline, batch))
        last_ns = max(patient_ns, line.entries[-1][2].deadline_ns)
        if (
            end_ns + typical_ns(min(left, full)) * form > patient_ns
            or end_ns + rest_ns / len(self._board.active) > last_ns
        ):
            return []
        chosen = set(urgent[:count])
        return [ticket for ticket in batch if ticket in chosen]

    def _most_in_time(self, tickets: list[Ticket], form: float, now_ns: int) -> tuple[int, int]:
        """The length and the values of the longest prefix that would end in time as one batch."""
        values = [0, *accumulate([ticket.values for ticket in tickets])]
        deadlines_ns = list(accumulate(map(_deadline, tickets), min))
        typical_ns = self._board.pace.typical_ns
        count = bisect_left(
            range(len(tickets)),
            True,
            key=lambda last: now_ns + typical_ns(values[last + 1]) * form > deadlines_ns[last],
        )
        return count, values[count]


def _first_that_fit(
    tickets: list[Ticket], max_rows: int, most_values: float
) -> tuple[list[Ticket], int]:
    """At least one, and their values."""
    rows = values = count = 0
    for ticket in tickets:
        rows += ticket.rows
        if count and (rows > max_rows or not max_rows or values + ticket.values > most_values):
            break
        values += ticket.values
        count += 1
    return tickets[:count], values
