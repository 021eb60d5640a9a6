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
        | {"start_ns": THIS_HOUR_NS + round(point["start"] * 1e9) if "start" in point else None}
        for number, point in enumerate(points, 1)
    ]
    telemetry.metrics.append(pa.Table.from_pylist(rows[::-1], METRICS.columns), 1)


OLD = -100_000
COUNTERS = {  # Temporality, values, starts, increases.
    "a reset": ("cumulative", [100, 160, 10, 70], [OLD, OLD, 20, 20], [None, 60, 10, 60]),
    "a young series": ("cumulative", [100, 160], [0, 0], [100, 60]),
    "a start that is the first point's time": ("cumulative", [900, 905], [10, 10], [None, 5]),
    "a reset with no start": ("cumulative", [100, 160, 10, 70], None, [None, 60, 10, 60]),
    "a reset to a higher total": ("cumulative", [5, 90], [OLD, 10], [None, 90]),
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


MOST = 2**63 - 1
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
    "a reset that only one bucket shows": (
        [explicit([1], [9, 0]), explicit([1], [1, 20])],
        [(-math.inf, 1, 1, 1), (1, math.inf, 20, 20)],
    ),
    "the largest counts, merged": (
        [exponential(1, 0, [MOST] * 2, count=MOST), exponential(0, 0, [MOST], count=MOST)],
        [(0, 0, 1, 1), (1, 2, MOST, MOST)],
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


RUNS = {  # Each point's start and total, and the increases.
    "two workers with one resource": (
        [(OLD, 500_000), (OLD + 1, 10), (OLD, 500_040), (OLD + 1, 50)],
        [None, None, 40, 40],
    ),
    "a start that wobbles": (
        [(OLD, 10**6), (OLD, 10**6 + 10), (OLD + 0.01, 10**6 + 20), (OLD + 0.01, 10**6 + 25)],
        [None, 10, None, 5],
    ),
    "one of two workers restarts": (
        [(OLD, 700), (OLD + 1, 900), (25, 3), (OLD + 1, 904), (25, 8)],
        [None, None, 3, 4, 5],
    ),
}


@pytest.mark.parametrize("view", ["counters", "histogram_buckets"])
@pytest.mark.parametrize(("sent", "increases"), RUNS.values(), ids=RUNS)
def test_a_lifetime_total_is_never_an_increase(folder, telemetry, view, sent, increases):
    points = [{"start": start, "value": total} | explicit([], [total]) for start, total in sent]
    kind = "sum" if view == "counters" else "histogram"
    store(telemetry, *points, type=kind, monotonic=True, temporality="cumulative")
    found = ask(folder, telemetry, f"SELECT increase FROM {view} ORDER BY time")
    assert [increase for (increase,) in found] == increases
