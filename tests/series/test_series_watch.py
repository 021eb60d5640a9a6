"""The watch over a series, on simulated latency."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailwatch_analyzer.detection.series import SeriesWatch
from tests.series.simulated import DAY_S, START_S, healthy

HOUR_S = 3600


def replay(times, values, watch=None, troubled=None, after_s=0):
    """The alerts raised from `after_s` on, each as it last stood."""
    watch = watch or SeriesWatch()
    marks = np.zeros(len(times), bool) if troubled is None else troubled
    alerts = {}
    for point in zip(times.tolist(), values.tolist(), marks.tolist(), strict=True):
        watch.observe(*point)
        if alert := watch.alert:
            alerts[alert.raised_s] = alert
    return [alert for alert in alerts.values() if alert.raised_s >= after_s]


def steady(days, step_s=300, seed=0):
    times = START_S + np.arange(0, int(days * DAY_S), step_s)
    return times, 50 * np.random.default_rng(seed).lognormal(0, 0.03, len(times))


def during(times, from_day, hours):
    from_s = times[0] + from_day * DAY_S
    return (times >= from_s) & (times < from_s + hours * HOUR_S)


@pytest.mark.parametrize(("percentile", "mean"), [(50, 4 / 3), (95, 4 / 3), (99, 3)])
def test_healthy_services_are_left_alone(percentile, mean):
    """At night the 99th percentile is the slowest of a few dozen requests."""
    counts = [len(replay(*healthy(seed, 28, percentile=percentile))) for seed in range(1000, 1008)]
    assert max(counts) <= 4  # One a week.
    assert np.mean(counts) <= mean


@pytest.mark.parametrize("seed", range(2000, 2008))
@pytest.mark.parametrize("day", [2.3, 10.6])
def test_a_shift_of_30_percent_is_found_and_stays_open(seed, day):
    times, values = healthy(seed, day + 8)
    shifted = during(times, day, 1000)
    values[shifted] *= 1.3
    watch, soon = SeriesWatch(), times < times[shifted][0] + DAY_S
    replay(times[soon], values[soon], watch)
    assert watch.alert
    later = replay(times[~soon], values[~soon], watch, after_s=times[~soon][0])
    assert len(later) <= 2  # A burst on top of it is news.
    assert watch.alert


def test_an_alert_says_since_when_and_against_what():
    times, values = steady(6)
    shifted = during(times, 5, 24)
    values[shifted] *= 1.3
    (alert,) = replay(times, values)
    assert (alert.kind, alert.onset_s) == ("shift", times[shifted][0])
    assert (alert.level, alert.usual) == pytest.approx((65, 50), rel=0.04)
    assert alert.usual_period == (alert.onset_s - DAY_S, alert.onset_s)


@pytest.mark.parametrize("seed", range(3000, 3005))
@pytest.mark.parametrize(("from_day", "a_day", "within_days"), [(0, 5, 8), (10, 5, 6), (10, 2, 15)])
def test_drift_is_found(seed, from_day, a_day, within_days):
    times, values = healthy(seed, from_day + within_days + 5)
    start_s = times[0] + from_day * DAY_S
    values *= (1 + a_day / 100) ** (np.maximum(times - start_s, 0) / DAY_S)
    watch = SeriesWatch()
    alerts = replay(times, values, watch, after_s=start_s + DAY_S)
    assert alerts[0].raised_s - start_s < within_days * DAY_S
    assert len(alerts) <= 3
    assert watch.alert.kind == "drift"


@pytest.mark.parametrize(("step_s", "days"), [(5, 0.5), (60, 3), (300, 6), (3600, 12), (21600, 40)])
def test_one_alert_for_an_episode_at_any_step(step_s, days):
    times, values = steady(days, step_s)
    slow = during(times, days / 2, days * 2)
    values[slow] *= 2
    watch = SeriesWatch()
    assert [alert.raised_s for alert in replay(times, values, watch)] == [times[slow][0]]
    assert watch.alert is None


@pytest.mark.parametrize("first_day", [0.5, 6])
def test_a_large_spike_does_not_hide_the_next(first_day):
    times, values = steady(first_day + 0.5, 60)
    values[during(times, first_day, 20 / 60)] = 2000
    values[during(times, first_day + 31 / 1440, 5 / 60)] = 250
    first, second = replay(times, values)
    assert (first.kind, first.level, second.level) == ("spike", 2000, 250)


def test_a_long_outage_is_one_alert_and_hides_no_later_shift():
    times, values = steady(22)
    values[during(times, 4, 12 * 24)] *= 5
    values[during(times, 19, 12)] *= 1.3
    days = [(alert.raised_s - START_S) // DAY_S for alert in replay(times, values)]
    assert days == [4, 19]


def test_a_spike_on_top_of_an_open_shift_is_news():
    times, values = steady(10)
    values[during(times, 4, 1000)] *= 2
    values[during(times, 8, 0.5)] *= 3
    assert [(alert.raised_s - START_S) // DAY_S for alert in replay(times, values)] == [4, 8]


def test_a_gap_is_not_recovery():
    times, values = steady(8)
    values[during(times, 5, 1000)] *= 2
    kept = ~during(times, 5.1, 30)
    values[np.flatnonzero(~kept)[-1] + 1] = 50  # Nor is one good point after it.
    assert len(replay(times[kept], values[kept])) == 1


def test_falls_count_only_in_both_directions():
    times, values = steady(6)
    values[during(times, 5, 2)] = 0
    assert replay(times, values) == []
    (alert,) = replay(times, values, SeriesWatch(both_directions=True))
    assert alert.level < alert.usual


def test_an_improvement_that_lasts_is_the_new_normal():
    times, values = steady(32)
    values[during(times, 20, 10 * 24)] *= 0.5
    (alert,) = replay(times, values)
    assert alert.raised_s == START_S + 30 * DAY_S


def test_a_nightly_overload_that_was_marked_is_never_normal():
    times, values = steady(22)
    nightly = times % DAY_S // HOUR_S == 2
    values[nightly] *= 1.8
    last_night = nightly & (times > times[-1] - DAY_S)
    watch = SeriesWatch()
    (alert,) = replay(times, values, watch, troubled=nightly & ~last_night)
    assert alert.raised_s == times[last_night][0]
    assert watch.season(int(times[last_night][0])) == pytest.approx(1, abs=0.05)


def test_seasons_are_learned():
    def shape(times):
        return (1 + 0.2 * np.sin(2 * np.pi * times / DAY_S)) * (1 - 0.15 * (times // DAY_S % 7 < 2))

    watch = SeriesWatch()
    assert watch.season(START_S) == 1
    times, values = steady(35)
    assert replay(times, values * shape(times), watch, after_s=START_S + 7 * DAY_S) == []
    week = (times[-1] // HOUR_S + np.arange(168)) * HOUR_S + 1800
    expected = shape(week) / shape(week).mean()
    assert [watch.season(int(time_s)) for time_s in week] == pytest.approx(expected, abs=0.05)


def test_the_level_of_the_day_is_an_alert_at_night():
    times, values = steady(8)
    values *= np.where(times % DAY_S < 12 * HOUR_S, 2, 1)
    night = (times // DAY_S == times[-1] // DAY_S - 1) & (times % DAY_S >= 15 * HOUR_S)
    values[night] *= 1.8
    (alert,) = replay(times, values, after_s=START_S + 2 * DAY_S)
    assert alert.onset_s == times[night][0]


@pytest.mark.parametrize("hours", [2, 48])
def test_a_weekly_event_is_expected_from_its_third_time(hours):
    times, values = steady(42)
    values[(times // HOUR_S - times[0] // HOUR_S - 72) % 168 < hours] *= 2
    assert {(alert.raised_s - START_S) // (7 * DAY_S) for alert in replay(times, values)} == {0, 1}


@pytest.mark.parametrize("day", [0.4, 9])
def test_an_accepted_level_is_normal_and_still_watched(day):
    times, values = steady(day + 10)
    values[during(times, day, 1000)] *= 3
    values[during(times, day + 8, 1000)] *= 1.3
    before, watch = times < START_S + (day + 0.2) * DAY_S, SeriesWatch()
    replay(times[before], values[before], watch)
    assert watch.alert
    watch.accept()
    (alert,) = replay(times[~before], values[~before], watch)
    assert alert.onset_s == pytest.approx(START_S + (day + 8) * DAY_S, abs=HOUR_S)


def test_a_restart_changes_nothing_and_the_state_is_small():
    times, values = healthy(1, 40)
    values[during(times, 35, 30)] *= 1.5
    watch, restarted = SeriesWatch(), SeriesWatch()
    for part in np.array_split(np.arange(len(times)), 200):
        saved = json.dumps(restarted.dump(), separators=(",", ":"))
        restarted = SeriesWatch.load(json.loads(saved))
        assert len(saved) < 6000
        replay(times[part], values[part], watch)
        replay(times[part], values[part], restarted)
        assert restarted.alert == watch.alert
    assert restarted.dump() == watch.dump()


STEPS = st.sampled_from([-300, 0, 1, 300, HOUR_S, 7 * HOUR_S, DAY_S, 40 * DAY_S])
RUNS = st.tuples(STEPS, st.floats() | st.sampled_from([0, 1, 2]), st.integers(1, 40), st.booleans())


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(RUNS, max_size=20), st.booleans())
def test_any_points_leave_a_state_that_can_be_saved(runs, both_directions):
    watch, time_s = SeriesWatch(both_directions), START_S
    for step_s, value, count, accepted in runs:
        for _ in range(count):
            time_s += step_s
            watch.observe(time_s, value)
        assert 0 < watch.season(time_s) < float("inf")
        if alert := watch.alert:
            assert alert.usual_period[0] <= alert.usual_period[1] <= alert.onset_s <= alert.raised_s
        if accepted and count % 4 == 0:
            watch.accept()
        state = watch.dump()
        watch = SeriesWatch.load(json.loads(json.dumps(state, allow_nan=False)))
        assert watch.dump() == state
