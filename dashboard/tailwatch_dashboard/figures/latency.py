"""Latency against its baseline and its objectives, and the traffic behind it."""

import math
from collections.abc import Sequence
from datetime import timedelta
from itertools import dropwhile

from tailwatch import api
from tailwatch_dashboard import words
from tailwatch_dashboard.figures.timeline import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PINK,
    RED,
    Json,
    Panel,
    Window,
    instant,
)

COLOURS: dict[float, str] = {50: GREEN, 90: BLUE, 99: ORANGE}
BAND = "rgba(138,147,163,0.2)"
SHORTEST_WINDOW = timedelta(seconds=30)
JUST_BEGUN = timedelta(seconds=2)
ARRIVAL_LAG_S = 7  # OpenTelemetry SDKs export every 5 s, and the store takes a little longer.


def from_first_request(
    series: api.LatencySeries, window: Window
) -> tuple[api.LatencySeries, Window]:
    """So that a service that has just started fills the chart, and not only its right edge."""
    points = list(dropwhile(lambda point: not point.requests, series.points))
    if not points:
        return series, window
    start = min(points[0].time, window.end - SHORTEST_WINDOW)
    return series.model_copy(update={"points": points}), Window(start, window.end)


def latency_panel(
    series: api.LatencySeries,
    usual: api.Latency,
    objectives: Sequence[api.Objective],
    window: Window,
    height_px: int,
) -> Panel:
    """On a log scale, where a hundredfold spike does not flatten the baseline."""
    # A step that has only just begun holds only its fastest requests, and would look like recovery.
    points = [point for point in series.points if point.time <= window.end - JUST_BEGUN]
    times = _times(series, window)[: len(points)]
    ends = [instant(window.start), instant(window.end)]
    traces = _band(usual, ends)
    for percentile in words.PERCENTILES:
        values = [words.percentile_ms(point, percentile) for point in points]
        if any(values):
            traces.append(_line(percentile, times, values))
    traces += [
        {
            "name": f"p{objective.percentile:g} SLO",
            "x": ends,
            "y": [objective.limit_ms] * 2,
            "mode": "lines",
            "line": {
                "color": COLOURS.get(objective.percentile, PINK),
                "width": 1.25,
                "dash": "4px,4px",
            },
            "hoverinfo": "skip",
        }
        for objective in objectives
        if objective.is_overall  # The lines are of the duration of all requests.
    ]
    values_ms = [value for trace in traces for value in trace["y"] if value]
    if not values_ms:
        return Panel("Latency: too few requests for a percentile", height_px, [])
    return Panel("Latency, log scale", height_px, traces, _log_axis(values_ms))


def traffic_panel(series: api.LatencySeries, window: Window) -> Panel:
    """The last steps are left out: they are still filling, and would look like a drop."""
    last = window.end - timedelta(seconds=series.step_s + ARRIVAL_LAG_S)
    points = [point for point in series.points if point.time <= last]
    times = _times(series, window)[: len(points)]
    counts = {
        ("requests", GREY): [point.requests for point in points],
        ("errors", RED): [point.errors for point in points],
    }
    traces = [
        {
            "name": name,
            "x": times,
            "y": [round(amount / series.step_s, 2) for amount in amounts],
            "mode": "lines",
            "line": {"color": colour, "width": 1.5},
        }
        for (name, colour), amounts in counts.items()
        if name == "requests" or any(amounts)
    ]
    return Panel("Requests a second", 44, traces)


def _times(series: api.LatencySeries, window: Window) -> list[str]:
    """Each step is drawn at its end, so that a line never rises before its cause."""
    step = timedelta(seconds=series.step_s)
    return [instant(min(point.time + step, window.end)) for point in series.points]


def _line(percentile: int, times: list[str], values: list[float | None]) -> Json:
    # A point between two gaps joins no line, so it gets a dot.
    padded = [None, *values, None]
    lone = [padded[i] is None and padded[i + 2] is None for i in range(len(values))]
    dots = any(alone and value for alone, value in zip(lone, values, strict=True))
    return {
        "name": f"p{percentile}",
        "x": times,
        "y": [value and round(value, 3) for value in values],
        "mode": "lines+markers" if dots else "lines",
        "marker": {"size": [5 * alone for alone in lone] if dots else 0, "line": {"width": 0}},
        "line": {"color": COLOURS[percentile], "width": 2 if percentile == 99 else 1.5},
        "hovertemplate": "%{y:,.3~r} ms",
    }


def _band(usual: api.Latency, ends: list[str]) -> list[Json]:
    top = 99 if usual.p99_ms else 90
    low_ms, high_ms = usual.p50_ms, words.percentile_ms(usual, top)
    if not low_ms or not high_ms:
        return []
    return [
        {
            "name": f"usual p50 to p{top}",
            "x": [*ends, *reversed(ends)],
            "y": [low_ms, low_ms, high_ms, high_ms],
            "mode": "none",
            "fill": "toself",
            "fillcolor": BAND,
            "hoverinfo": "skip",
        }
    ]


def _log_axis(values_ms: list[float]) -> Json:
    low, high = math.log10(min(values_ms)) - 0.15, math.log10(max(values_ms)) + 0.1
    high += (high - low) / 10  # Room for the labels of actions.
    steps = (1,) if high - low > 3 else (1, 2, 5) if high - low > 1 else (1, 1.5, 2, 3, 5, 7)
    powers = range(math.floor(low), math.ceil(high))
    ticks = [step * 10**power for power in powers for step in steps]
    return {
        "type": "log",
        "range": [low, high],
        "tickvals": ticks,
        "ticktext": [words.ms(tick) for tick in ticks],
    }
