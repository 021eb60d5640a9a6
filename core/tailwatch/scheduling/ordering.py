"""Who is served first.

Every order is a rank that is fixed on arrival. Under `fifo` and `priority` a rank is the arrival
time plus a handicap of at most `max_overtake_ms`, which is why nothing starves: whatever arrives
later than that ranks behind. Under `earliest_deadline` the request's own deadline is the bound.
"""

from tailwatch.conventions import NS_PER_MS
from tailwatch.policy import PRIORITY_LEVELS, USUAL_PRIORITY, Policy, QueueOrder
from tailwatch.scheduling.pace import Pace
from tailwatch.scheduling.queues import Ticket

# A large request lets small ones pass for this many times its own run, which it barely feels.
LARGE_PATIENCE = 4
# The usual size moves all the way in about this many requests.
SIZE_MEMORY_REQUESTS = 100


def level(priority: int, policy: Policy) -> int:
    heeded = priority > 0 and policy.queue_order is QueueOrder.PRIORITY
    return min(priority, PRIORITY_LEVELS) if heeded else USUAL_PRIORITY


def rank_ns(ticket: Ticket, policy: Policy, pace: Pace) -> int:
    if ticket.shadow or policy.queue_order is QueueOrder.EARLIEST_DEADLINE:
        return ticket.deadline_ns
    most_ns = policy.max_overtake_ms * NS_PER_MS
    handicap_ns = LARGE_PATIENCE * pace.at_most_ns(ticket.values) if ticket.large else 0
    if policy.queue_order is QueueOrder.PRIORITY:
        handicap_ns += most_ns * (ticket.level - 1) / (PRIORITY_LEVELS - 1)
    return ticket.arrived_ns + int(min(handicap_ns, most_ns))


class UsualSize:
    """A moving geometric mean of request sizes, so that "large" fits any model unconfigured."""

    def __init__(self) -> None:
        self.values = float("inf")

    def learn(self, requests: int, values: int) -> None:
        mean = max(values / requests, 1)
        if self.values == float("inf"):
            self.values = mean
        else:
            self.values *= (mean / self.values) ** min(requests / SIZE_MEMORY_REQUESTS, 1)
