"""Where requests wait: lanes, each made of lines of requests that can share a batch."""

from bisect import bisect_left, insort
from collections.abc import Hashable
from enum import Enum, auto

from msgspec import Struct

from tailwatch.policy import USUAL_PRIORITY

NEVER = 1 << 62


class Apart(Enum):
    """Joined to a batch key, to give such requests a line of their own."""

    LARGE = auto()
    SHADOW = auto()


class Ticket(Struct, eq=False, gc=False):
    """A request, from its admission to its end."""

    request: int
    rows: int
    batch_key: Hashable
    values: int
    body_bytes: int
    arrived_ns: int
    deadline_ns: int
    priority: int
    shadow: bool
    rank_ns: int  # Its place in the queue, as the arrival time of an equal: lowest first.
    timeout_ns: int
    level: int = USUAL_PRIORITY  # Its priority, where the queue's order heeds that.
    large: bool = False
    line: "Line | None" = None  # None while it runs.
    retried: bool = False
    cancelled: bool = False
    twinned: bool = False  # It runs on two replicas.
    hedged: bool = False  # It has done so, which it may only once.
    suspect: int | None = None  # The replica that it failed on, while another is asked.


class Line:
    """Requests with one batch key, by rank. A line in a lane is never empty."""

    __slots__ = ("entries", "key", "lane", "oldest_ns", "rows", "urgent_ns", "values")

    def __init__(self, lane: "Lane", first: Ticket) -> None:
        self.lane = lane
        self.key = first.batch_key
        self.entries: list[tuple[int, int, Ticket]] = []
        self.rows = self.values = 0
        # The earliest arrival and deadline that it has held. They stay when that request leaves,
        # which can only make a batch leave sooner.
        self.oldest_ns = first.arrived_ns
        self.urgent_ns = first.deadline_ns

    @property
    def head(self) -> Ticket:
        return self.entries[0][2]

    def ahead_of(self, rank_ns: int) -> int:
        return bisect_left(self.entries, (rank_ns + 1,))

    def next_batch_values(self, max_rows: int) -> int:
        """About how large the next batch is, without walking the line."""
        head = self.head
        if self.key is None or head.large or head.rows >= max_rows:
            return head.values
        return self.values if self.rows <= max_rows else self.values * max_rows // self.rows


class Lane:
    """The requests that wait for one replica, or for whichever is free."""

    __slots__ = ("length", "lines")

    def __init__(self) -> None:
        self.lines: dict[Hashable, Line] = {}
        self.length = 0

    def tickets(self) -> list[Ticket]:
        return [ticket for line in self.lines.values() for _, _, ticket in line.entries]

    def add(self, ticket: Ticket) -> None:
        line = self.lines.get(ticket.batch_key)
        if line is None:
            line = self.lines[ticket.batch_key] = Line(self, ticket)
        entries, entry = line.entries, (ticket.rank_ns, ticket.request, ticket)
        if entries and entry < entries[-1]:
            insort(entries, entry)
        else:
            entries.append(entry)
        line.rows += ticket.rows
        line.values += ticket.values
        if ticket.deadline_ns < line.urgent_ns:
            line.urgent_ns = ticket.deadline_ns
        ticket.line = line
        self.length += 1

    def remove(self, line: Line, tickets: list[Ticket]) -> int:
        """Takes them, given in the line's order, and returns the bytes of their bodies."""
        entries, count = line.entries, len(tickets)
        if entries[count - 1][2] is tickets[-1]:
            del entries[:count]
        else:
            for ticket in tickets:
                del entries[bisect_left(entries, (ticket.rank_ns, ticket.request))]
        body_bytes = 0
        for ticket in tickets:
            ticket.line = None
            line.rows -= ticket.rows
            line.values -= ticket.values
            body_bytes += ticket.body_bytes
        if not entries:
            del self.lines[line.key]
        self.length -= count
        return body_bytes
