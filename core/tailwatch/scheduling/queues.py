"""Where requests wait: lanes, each made of lines of requests that can share a batch."""

import heapq
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass


@dataclass(slots=True, eq=False)
class Ticket:
    """A request, from its admission to its end."""

    request: int
    rows: int
    batch_key: Hashable
    values: int
    body_bytes: int
    arrived_ns: int
    deadline_ns: int
    lane: "Lane | None" = None  # None while it runs.
    retried: bool = False
    cancelled: bool = False


class Line:
    """Requests with one batch key, first in first out. A line in a lane is never empty."""

    def __init__(self) -> None:
        self.tickets: OrderedDict[int, Ticket] = OrderedDict()
        self.rows = 0
        self.values = 0
        # A heap of (deadline_ns, request). Entries of requests that have left go lazily.
        self._deadlines: list[tuple[int, int]] = []

    def add(self, ticket: Ticket) -> None:
        if len(self._deadlines) > 2 * len(self.tickets) + 64:
            self._deadlines = sorted((t.deadline_ns, t.request) for t in self.tickets.values())
        self.tickets[ticket.request] = ticket
        self.rows += ticket.rows
        self.values += ticket.values
        heapq.heappush(self._deadlines, (ticket.deadline_ns, ticket.request))

    def remove(self, ticket: Ticket) -> None:
        del self.tickets[ticket.request]
        self.rows -= ticket.rows
        self.values -= ticket.values

    def oldest(self) -> Ticket:
        return next(iter(self.tickets.values()))

    def most_urgent(self) -> Ticket:
        while self._deadlines[0][1] not in self.tickets:
            heapq.heappop(self._deadlines)
        return self.tickets[self._deadlines[0][1]]

    def is_full(self, max_rows: int) -> bool:
        return self.rows >= max_rows or self.oldest().batch_key is None

    def next_batch(self, max_rows: int) -> list[Ticket]:
        """The oldest requests that fit. A request is never split, so a larger one goes alone."""
        batch: list[Ticket] = []
        rows = 0
        for ticket in self.tickets.values():
            rows += ticket.rows
            if batch and (rows > max_rows or ticket.batch_key is None):
                break
            batch.append(ticket)
        return batch

    def next_batch_values(self, max_rows: int) -> int:
        """About how large the next batch is, without walking the line."""
        oldest = self.oldest()
        if oldest.batch_key is None or oldest.rows >= max_rows:
            return oldest.values
        return self.values * min(self.rows, max_rows) // self.rows


class Lane:
    """The requests that wait for one replica, or for whichever is free."""

    def __init__(self) -> None:
        self.lines: dict[Hashable, Line] = {}
        self.length = 0

    def add(self, ticket: Ticket) -> None:
        line = self.lines.get(ticket.batch_key)
        if line is None:
            line = self.lines[ticket.batch_key] = Line()
        line.add(ticket)
        ticket.lane = self
        self.length += 1

    def remove(self, ticket: Ticket) -> None:
        line = self.lines[ticket.batch_key]
        line.remove(ticket)
        if not line.tickets:
            del self.lines[ticket.batch_key]
        ticket.lane = None
        self.length -= 1
