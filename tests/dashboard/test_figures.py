"""Charts show what was measured, and nothing in place of what was not."""

from datetime import UTC, datetime, timedelta

from tailwatch import api
from tailwatch.conventions import Metric
from tailwatch_dashboard.figures.latency import from_first_request, latency_panel, traffic_panel
from tailwatch_dashboard.figures.resources import resource_panels, unavailable
from tailwatch_dashboard.figures.timeline import Mark, Panel, Window, timeline


def at(second):
    return datetime(2030, 5, 6, 3, 0, tzinfo=UTC) + timedelta(seconds=second)


WINDOW = Window(at(0), at(50))


def readings(source, value, seconds=(0, 1, 2), name=Metric.REPLICA_CPU):
    times = [at(second) for second in seconds]
    return api.MetricSeries(name=name, source=source, times=times, values=[value] * len(times))


def test_a_percentile_that_cannot_be_told_is_a_gap_and_a_lone_one_is_a_dot():
    p50_ms = [1, 2, None, 3, None]
    points = [api.LatencyPoint(time=at(10 * i), p50_ms=ms) for i, ms in enumerate(p50_ms)]
    series = api.LatencySeries(step_s=10, points=points)
    [line] = latency_panel(series, api.Latency(), [], WINDOW, 100).traces
    assert line["y"] == p50_ms
    assert [size > 0 for size in line["marker"]["size"]] == [False, False, False, True, False]


def test_a_chart_without_percentiles_says_why():
    series = api.LatencySeries(step_s=10, points=[api.LatencyPoint(time=at(0), requests=1)])
    assert "too few requests" in latency_panel(series, api.Latency(), [], WINDOW, 100).title


def test_absent_readings_are_named_and_not_drawn():
    series = [readings("node", 0.5, name=Metric.HOST_CPU), readings("0", 0, (), Metric.GPU)]
    assert [panel.title for panel in resource_panels(series, None)] == ["Host CPU"]
    assert "GPU use" in unavailable(series)
    assert "Host CPU" not in unavailable(series)


def test_a_line_breaks_where_readings_stopped():
    [panel] = resource_panels([readings("a", 0.5, (0, 1, 2, 30, 31))], None)
    assert panel.traces[0]["y"] == [50, 50, 50, None, 50, 50]


def test_the_suspect_is_drawn_even_among_busier_replicas():
    series = [readings(f"r{i}", i / 10) for i in range(10)]
    [panel] = resource_panels(series, suspect="r0")
    assert [trace["name"] for trace in panel.traces] == ["r0", "r7", "r8", "r9"]
    assert "4 of 10" in panel.title


def test_marks_do_not_stretch_the_time_axis():
    marks = [Mark(at(-90), at(-60)), Mark(at(-10), at(20)), Mark(at(99), label="Action 1")]
    figure = timeline("chart", [Panel("Latency", 100, [])], WINDOW, marks, "a")["chart.figure"]
    [shape] = figure["layout"]["shapes"]
    assert (shape["x0"], shape["x1"]) == ("2030-05-06 03:00:00", "2030-05-06 03:00:20")


def test_traffic_runs_from_the_first_request_to_the_last_full_step():
    counts = [0, 100, 0, 200, 30]
    points = [api.LatencyPoint(time=at(10 * i), requests=n) for i, n in enumerate(counts)]
    series, window = from_first_request(api.LatencySeries(step_s=10, points=points), WINDOW)
    assert window.start == at(10)
    assert traffic_panel(series, window).traces[0]["y"] == [10, 0, 20]
