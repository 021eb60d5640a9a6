"""Places an interval's requests in time and in duration.

A bucket says only that its requests lie between two bounds. Interpolating, as PromQL does, gives
a 20 ms service a p99 of 297 ms if the first bound is 300 ms. The histogram's sum says more: it
confines each bucket's mean, given that the others' lie within their bounds. So each bucket gets a
level that claims no more than the data proves, and alerts are judged on that. Charts get the
requests spread about that level.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailwatch.conventions import NS_PER_S
from tailwatch_analyzer.histograms.series import LONGEST_MS, Interval, Numbers

LEAST_SLOTS, MOST_SLOTS = 8, 60  # A slot has one duration for each bucket.
MOST_ROWS = 1200  # Of one interval, unless it has more buckets in use than that.
GOLDEN = (math.sqrt(5) - 1) / 2  # Its multiples fill a range evenly, with no randomness.
ABOVE = 1 + 1e-9  # A request in the bucket above a limit has broken it.


class Cells(NamedTuple):
    end_ns: NDArray[np.int64]
    duration_ms: Numbers
    level_ms: Numbers
    weight: Numbers


def spread(interval: Interval, remembered_ms: dict[float, float]) -> Cells:
    counts = interval.counts
    used = np.flatnonzero(counts.requests)
    low = np.concatenate([[0], counts.upper_ms])[used]
    high, requests = counts.upper_ms[used], counts.requests[used]
    level = levels(low, high, requests, counts.sum_ms, remembered_ms)

    span_ns = interval.to_ns - interval.from_ns
    seconds = max(round(span_ns / NS_PER_S), 1)
    slots = seconds * math.ceil(LEAST_SLOTS / seconds)
    slots = max(min(slots, MOST_SLOTS, MOST_ROWS // len(used)), 1)
    turn = interval.to_ns // NS_PER_S % 1009
    phase = (used + turn) * GOLDEN % 1  # Or every lone request would fall in the same slot.
    running = np.floor(np.outer(np.arange(slots + 1) / slots, requests) + phase)
    running[-1] = requests
    weights = np.diff(running, axis=0)
    slot, bucket = np.nonzero(weights > 0)

    below, above = _reach(low, high, level, np.average(level, weights=requests))
    place = ((slot + turn * slots) * GOLDEN + phase[bucket]) % 1
    offset = -below[bucket] * (1 - place) ** 1.5 + above[bucket] * place**1.5
    end_ns = interval.from_ns + ((slot + 0.5) * span_ns / slots).astype(np.int64)
    return Cells(end_ns, level[bucket] + offset, level[bucket], weights[slot, bucket])


def levels(
    low: Numbers,
    high: Numbers,
    requests: Numbers,
    sum_ms: float | None,
    remembered_ms: dict[float, float],
) -> Numbers:
    """Buckets above the bulk are as quick as they can be. The others stay where they last were.

    A level that moved with every stray request would look like a change in the median.
    """
    all_low, all_high = float(requests @ low), float(requests @ high)
    if sum_ms is None or not all_low <= sum_ms <= all_high * ABOVE:
        return np.where(low > 0, low * ABOVE, high * (high < LONGEST_MS) / 2).clip(max=high)
    least = np.maximum(high - (all_high - sum_ms) / requests, low * ABOVE)
    most = np.minimum(low + (sum_ms - all_low) / requests, high)
    # The most even arrangement that gives the sum: all requests as near to one duration as can be.
    edges = np.unique(np.concatenate([low, high]))
    passed = high.searchsorted(edges, side="right")
    sums = all_low + np.append(0, (requests * (high - low)).cumsum())[passed]
    bulk_ms = float(np.interp(sum_ms, sums, edges))
    even = np.clip(bulk_ms, low, high)
    last = [remembered_ms.get(bound, ms) for bound, ms in zip(high, even, strict=True)]
    level: Numbers = np.where(low < bulk_ms, last, low).clip(least, np.maximum(most, least))
    if len(remembered_ms) > MOST_ROWS:
        remembered_ms.clear()
    remembered_ms.update(zip(high[low < bulk_ms], level[low < bulk_ms], strict=True))
    return level.clip(max=high)


def _reach(low: Numbers, high: Numbers, level: Numbers, mean_ms: float) -> tuple[Numbers, Numbers]:
    """How far requests lie from the level: to the bound where the next bucket has some too."""
    joined = high[:-1] == low[1:]
    room_below, room_above = level - low, np.where(high < LONGEST_MS, high - level, 0)
    near = np.minimum(room_below, room_above) / 4
    below = np.where(np.append(False, joined), room_below, near)
    above = np.where(np.append(joined, False), np.minimum(room_above, level), near)
    # A tail goes on for about as far as it has come.
    return below, np.maximum(above, np.minimum(room_above, level - mean_ms))
