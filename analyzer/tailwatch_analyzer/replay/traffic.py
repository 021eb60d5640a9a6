"""The recorded arrivals, made more or fewer, and as the scheduler is told of them."""

import math
from collections.abc import Iterator

import numpy as np

from tailwatch.conventions import NS_PER_MS, NS_PER_S
from tailwatch.replay_record import Columns
from tailwatch.scheduling.messages import Arrived, Event
from tailwatch_analyzer.replay.service_times import rows
from tailwatch_analyzer.replay.simulator import Told

# Far enough that a copy is no echo of its original, and near enough that a surge stays one.
MOST_SHIFT_NS = NS_PER_S
# Requests that the front took in so close together were read in one turn of its loop.
SAME_TURN_NS = 40_000
LONGEST_TURN_NS = NS_PER_MS


def multiplied(arrivals: Columns, traffic: float, luck: np.random.Generator) -> Columns:
    """More callers who behave like today's: whole copies, each moved in time, and part of one."""
    if traffic == 1:
        return arrivals
    at_ns, copies = arrivals["at_ns"], []
    first_ns, span_ns = at_ns[0], at_ns[-1] - at_ns[0] + 1
    for number in range(math.ceil(traffic)):
        copy = rows(arrivals, luck.random(len(at_ns)) < traffic - number)
        if number:
            shift_ns = luck.integers(-MOST_SHIFT_NS, MOST_SHIFT_NS)
            copy["at_ns"] = first_ns + (copy["at_ns"] - first_ns + shift_ns) % span_ns
            copy["client"] = copy["client"] + (number << 32)
        copies.append(copy)
    joined = {name: np.concatenate([copy[name] for copy in copies]) for name in arrivals}
    return rows(joined, np.argsort(joined["at_ns"], kind="stable"))


def turns(arrivals: Columns) -> Iterator[tuple[int, Told]]:
    """Requests are numbered by their rows, and have passed the rate limit."""
    at_ns, count = arrivals["at_ns"], len(arrivals["at_ns"])
    events: list[Event] = list(
        map(
            Arrived,
            range(count),
            arrivals["rows"].tolist(),
            [key or None for key in arrivals["batch_key"].tolist()],
            arrivals["values"].tolist(),
            arrivals["body_bytes"].tolist(),
            [us * 1000 or None for us in arrivals["timeout_us"].tolist()],
            arrivals["priority"].tolist(),
            [None] * count,
            [False] * count,
            (at_ns - arrivals["waited_us"] * 1000).tolist(),
            [True] * count,
        )
    )
    apart = (np.diff(at_ns) > SAME_TURN_NS) | (np.diff(at_ns // LONGEST_TURN_NS) > 0)
    lasts = np.flatnonzero(np.append(apart, True))
    first = 0
    for last, now_ns in zip(lasts.tolist(), at_ns[lasts].tolist(), strict=True):
        yield now_ns, events[last] if first == last else events[first : last + 1]
        first = last + 1
