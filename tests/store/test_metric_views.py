import math

import pyarrow as pa
import pytest

from tailwatch_store.schema import METRICS
from tests.store.rows import THIS_HOUR_NS, ask


def store(telemetry, *points, **shared):
    """Points come 10 s apart, and are stored newest first. `start` is in seconds."""
    rows = [
        shared
        | point
        | {"seq": 1, "time_ns": THIS_HOUR_NS + 10**10 * number}
        | {"start_ns": THIS_HOUR_NS + point["start"] * 10**9 if "start" in point else None}
        for number, point in enumerate(points, 1)
    ]
    telemetry.metrics.append(pa.Table.from_pylist(rows[::-1], METRICS.columns), 1)


COUNTERS = {  # Temporality, values, starts, increases.
    "a reset": ("cumulative", [100, 160, 10, 70], [0, 0, 25, 25], [None, 60, 10, 60]),
    "a reset with no start": ("cumulative", [100, 160, 10, 70], None, [None, 60, 10, 60]),
    "a reset to a higher total": ("cumulative", [5, 90], [0, 15], [None, 90]),
    "starts that follow the time": ("cumulative", [5, 90], [10, 20], [None, 85]),
    "deltas": ("delta", [60, 10, 60], [0, 10, 20], [60, 10, 60]),
}


@pytest.mark.parametrize(("kind", "values", "starts", "increases"), COUNTERS.values(), ids=COUNTERS)
def test_counters(folder, telemetry, kind, values, starts, increases):
    points = [
        {"value": v} | ({"start": starts[at]} if starts else {}) for at, v in enumerate(values)
    ]
    store(telemetry, *points, type="sum", monotonic=True, temporality=kind)
    found = ask(folder, telemetry, "SELECT increase, rate_per_s FROM counters ORDER BY time")
    assert found == [(each, each and each / 10) for each in increases]


def test_replicas_are_counted_apart(folder, telemetry):
    points = [{"instance": "ab"[at % 2], "value": v} for at, v in enumerate([1000, 1, 1003, 5])]
    store(telemetry, *points, type="sum", monotonic=True, temporality="cumulative")
    assert ask(folder, telemetry, "SELECT sum(increase) FROM counters") == [(7,)]


def exponential(scale, offset, counts, zeros=1, **more):
    point = {"scale": scale, "positive_offset": offset, "positive_counts": counts}
    return point | {"zero_count": zeros, "zero_threshold": 0, "count": sum(counts) + zeros} | more


def explicit(bounds, counts):
    return {"bounds": bounds, "bucket_counts": counts, "count": sum(counts)}


HISTOGRAMS = {  # The points, and the last one's buckets: bounds, count and increase.
    "exponential": (
        [exponential(2, 0, [2, 3], temporality="delta")],
        [(0, 0, 1, 1), (1, 1.189, 2, 2), (1.189, 1.414, 3, 3)],
    ),
    "negative": (
        [exponential(0, 0, [], negative_offset=1, negative_counts=[4])],
        [(-4, -2, 4, None), (0, 0, 1, None)],
    ),
    "a lowered scale": (
        [exponential(1, -1, [1, 2, 3]), exponential(0, -2, [7, 2, 5, 4], zeros=3)],
        [(0, 0, 3, 2), (0.25, 0.5, 7, 7), (0.5, 1, 2, 1), (1, 2, 5, 0), (2, 4, 4, 4)],
    ),
    "explicit": (
        [explicit([1, 5], [1, 2, 3]), explicit([1, 5], [1, 6, 4])],
        [(-math.inf, 1, 1, 0), (1, 5, 6, 4), (5, math.inf, 4, 1)],
    ),
    "a reset": (
        [explicit([1], [9, 0]), explicit([1], [1, 2])],
        [(-math.inf, 1, 1, 1), (1, math.inf, 2, 2)],
    ),
}


@pytest.mark.parametrize(("points", "buckets"), HISTOGRAMS.values(), ids=HISTOGRAMS)
def test_histogram_buckets(folder, telemetry, points, buckets):
    kind = "histogram" if "bounds" in points[0] else "exponential_histogram"
    store(telemetry, *points, type=kind, temporality="cumulative")
    query = """
        SELECT round(lower_bound, 3), round(upper_bound, 3), count, increase FROM histogram_buckets
        WHERE time = (SELECT max(time) FROM metrics) ORDER BY 1"""
    assert ask(folder, telemetry, query) == buckets
