import numpy as np
import pytest

from tailwatch_analyzer.detection.detector import MAX_ROUTES
from tests.analyzer.feeding import EXPORT_EVERY_S, Feed

# Steps of (seconds, median ms), where None is silence. Then the incidents at the end.
STORIES = {
    "a lasting slowdown fires": ([(60, 10), (15, 50)], ["firing"]),
    "recovery resolves it": ([(60, 10), (30, 50), (20, 10)], ["resolved"]),
    "a blip stays quiet": ([(60, 10), (2, 200), (60, 10)], []),
    "getting faster is no spike": ([(60, 50), (60, 5)], []),
    "a small change is no spike": ([(60, 10), (120, 14)], []),
    "nothing is judged while learning": ([(10, 10), (15, 50)], []),
    "silence is not recovery": ([(60, 10), (30, 50), (600, None)], ["firing"]),
    "the same incident goes on after silence": (
        [(60, 10), (30, 50), (600, None), (30, 50)],
        ["firing"],
    ),
    "an outage is not learned": (
        [(300, 50), (1200, 2000), (600, 50), (300, 250)],
        ["resolved", "firing"],
    ),
    "a short lull is the same incident": ([(60, 10), (20, 50), (8, 10), (20, 50)], ["firing"]),
}


@pytest.mark.parametrize(("steps", "expected"), STORIES.values(), ids=STORIES)
def test_stories(steps, expected):
    feed = Feed()
    for seconds, ms in steps:
        feed.run(seconds, ms)
    assert feed.incidents == expected


@pytest.mark.parametrize("rate", [2, 20, 1000])
@pytest.mark.parametrize("ms", [1, 10, 2000])
def test_a_fivefold_slowdown_alerts_within_two_exports(ms, rate):
    feed = Feed().run(60, ms, rate=rate).run(10, 5 * ms, rate=rate)
    assert feed.incidents == ["firing"]


NORMAL = {
    "steady": {"rate": 50},
    "thin": {"rate": 0.3, "sigma": 0.6},
    "heavy tail": {"rate": 20, "sigma": 1.2},
    "cache misses": {"rate": 20, "slow_share": 0.1, "slow_ms": 300},
    "rare stalls": {"rate": 50, "slow_share": 0.004, "slow_ms": 1000},
    "two equal modes": {"rate": 10, "slow_share": 0.5, "slow_ms": 200},
}


def check_quiet(shape, seconds, seed):
    feed = Feed(seed=seed).run(seconds, 10, every_s=20, **shape)
    assert feed.incidents == []
    assert feed.detector.usual(("", "fraud")) is not None


@pytest.mark.parametrize("shape", NORMAL.values(), ids=NORMAL)
def test_normal_traffic_pages_nobody(shape):
    check_quiet(shape, 1800, seed=0)


@pytest.mark.slow
@pytest.mark.parametrize("shape", NORMAL.values(), ids=NORMAL)
def test_days_of_normal_traffic_and_many_cold_starts_page_nobody(shape):
    check_quiet(shape, 2 * 86400, seed=1)
    for seed in range(2, 42):
        check_quiet(shape, 600, seed)


def test_a_spike_in_the_tail_alone_fires_and_resolves():
    feed = Feed().run(120, 10, rate=100).run(30, 10, rate=100, slow_share=0.04, slow_ms=300)
    assert [alert.rule.percentile for episode in feed.seen for alert in episode.alerts] == [99]
    assert feed.run(30, 10, rate=100).incidents == ["resolved"]


def test_stray_slow_seconds_do_not_keep_an_incident_open():
    feed = Feed().run(60, 10, rate=200).run(20, 100, rate=200)
    for _ in range(3):
        feed.run(7, 10, rate=200).run(1, 10, rate=200, slow_share=0.04, slow_ms=100)
    assert feed.incidents == ["resolved"]


def test_a_route_that_is_called_every_few_minutes_still_alerts():
    feed = Feed()
    for ms in [10] * 30 + [500] * 6:
        feed.now_s += 150
        feed.send(np.array([feed.now_s - 1.0]), ms)
    assert feed.incidents == ["firing"]


def test_a_hiccup_before_a_gap_does_not_backdate_the_next_incident():
    feed = Feed().run(60, 10).run(1, 100).run(300, None)
    onset_s = feed.now_s
    feed.run(20, 50)
    assert [episode.onset_s for episode in feed.seen if episode.alerts] == [onset_s]


@pytest.mark.parametrize("live_first_s", [0, 5])
def test_history_sent_late_teaches_the_baseline(live_first_s):
    feed = Feed()
    history = feed.draw(feed.now_s - 300, feed.now_s, 10)
    feed.run(live_first_s, 10).send(*history)
    assert feed.run(10, 50).incidents == ["firing"]


def test_a_backlog_gives_the_incidents_that_live_traffic_would():
    feed = Feed()
    steps = [(0, 100, 10), (100, 130, 50), (130, 200, 10), (200, 230, 50)]
    parts = [feed.draw(*step) for step in steps]
    feed.send(*map(np.concatenate, zip(*parts, strict=True)))
    assert feed.incidents == ["resolved", "firing"]
    assert [episode.onset_s for episode in feed.seen] == [100, 200]


def in_turns(feed, seconds, replicas_ms):
    """Each of five replicas exports its last five seconds, a second after the one before."""
    for turn in range(seconds):
        feed.now_s += 1
        replica = turn % len(replicas_ms)
        drawn = feed.draw(feed.now_s - EXPORT_EVERY_S, feed.now_s, replicas_ms[replica])
        feed.send(*drawn, instance=str(replica))
    return feed


def test_one_slow_replica_is_seen_between_the_exports_of_healthy_ones():
    feed = in_turns(Feed(), 60, [10] * 5)
    assert in_turns(feed, 100, [10, 10, 80, 10, 10]).incidents == ["firing"]


def test_a_replica_that_has_stopped_delays_a_page_by_only_two_of_its_exports():
    feed = Feed()
    for second in range(60):
        feed.now_s += 1
        for instance in "abc" if second < 54 else "a":
            drawn = feed.draw(feed.now_s - 1, feed.now_s, 10 if second < 54 else 100)
            feed.send(*drawn, instance=instance)
    assert feed.incidents == ["firing"]


def test_a_replica_that_was_always_slower_is_no_spike():
    assert in_turns(Feed({50: 20}), 300, [10, 10, 10, 10, 80]).seen == {}


def test_a_change_in_the_mix_of_routes_is_no_spike():
    feed = Feed()
    for slow_rate in [1] * 20 + [100] * 20:
        feed.run(5, 10).send(*feed.draw(feed.now_s - 5, feed.now_s, 500, slow_rate), route="/batch")
    assert feed.incidents == []


def test_a_route_that_nobody_calls_any_more_lets_go_of_its_incident():
    feed = Feed().run(60, 10).run(20, 50)
    for _ in range(61):
        assert feed.incidents == ["firing"] or feed.now_s > 10_370
        feed.now_s += 5
        feed.send(*feed.draw(feed.now_s - 5, feed.now_s, 10), route="/v2/predict")
    assert feed.incidents == ["resolved"]


def test_quick_failures_are_not_recovery():
    feed = Feed().run(60, 10).run(20, 50).run(60, 1, columns={"failed": True})
    assert feed.incidents == ["firing"]
    assert not any(alert.ended for episode in feed.seen for alert in episode.alerts)


def test_keeping_every_slow_request_of_a_sample_is_no_spike():
    feed = Feed().run(60, 10, rate=200)
    for _ in range(12):
        feed.now_s += 5
        ends_s, ms = feed.draw(feed.now_s - 5, feed.now_s, 10, rate=50, slow_share=0.2, slow_ms=90)
        feed.send(ends_s, ms, weight=np.where(ms > 30, 1.0, 100.0))
    assert feed.incidents == []


def test_a_clock_far_ahead_does_not_blind_the_detector():
    feed = Feed().run(60, 10)
    feed.send(np.array([feed.now_s + 86400.0]), 10)
    assert feed.run(10, 50).incidents == ["firing"]


@pytest.mark.parametrize("offset_s", [-7200, -180, 10, 180, 7200])
@pytest.mark.parametrize("slo", [None, {90: 100}])
def test_a_replica_whose_clock_is_wrong_is_judged_too(offset_s, slo):
    feed = Feed(slo)
    for ms in [10] * 12 + [500] * 3:
        assert feed.incidents == [] or ms == 500
        feed.run(5, 10).send(*feed.draw(feed.now_s - 5 + offset_s, feed.now_s + offset_s, ms))
    assert feed.incidents == ["firing"]


def test_a_clock_that_steps_back_does_not_blind_the_detector():
    feed = Feed().run(60, 10)
    feed.now_s += 3600
    feed.run(5, 10)
    feed.now_s -= 3600
    assert feed.run(10, 300).incidents == ["firing"]


def test_frequent_exports_of_a_busy_route_do_not_erase_a_rare_one():
    feed = Feed()
    for ms in [10] * 12 + [2000] * 8:
        feed.run(45, 10, every_s=1, rate=3).send(np.array([feed.now_s - 1.0]), ms, route="/rare")
    assert feed.incidents == ["firing"]


def test_routes_with_ids_in_them_are_bounded():
    feed = Feed()
    feed.send(np.full(1000, 1.0), 10, route=[f"/user/{number}" for number in range(1000)])
    assert len({signal.subject for signal in feed.detector.services["", "fraud"]}) == MAX_ROUTES + 1


def test_saved_state_carries_on():
    feed = Feed().run(60, 10).run(20, 50).restart()
    assert feed.run(20, 50).incidents == ["firing"]
    assert feed.run(20, 10).incidents == ["resolved"]


SLOS = {
    "p50 missed": ({50: 8}, {}, ["firing"]),
    "p50 met": ({50: 12}, {}, []),
    "p90 missed": ({90: 50}, {"slow_share": 0.25, "slow_ms": 200}, ["firing"]),
    "p90 met": ({90: 50}, {"slow_share": 0.04, "slow_ms": 200}, []),
    "p99 missed": ({99: 50}, {"slow_share": 0.04, "slow_ms": 200}, ["firing"]),
    "p99 met": ({99: 50}, {"slow_share": 0.003, "slow_ms": 200}, []),
    "p50 only just met": ({50: 10.5}, {}, []),
    "p99.9 missed": ({99.9: 50}, {"slow_share": 0.01, "slow_ms": 200, "rate": 200}, ["firing"]),
    "too few requests to tell": ({99: 5}, {"rate": 0.02}, []),
}


@pytest.mark.parametrize(("slo", "shape", "expected"), SLOS.values(), ids=SLOS)
def test_slos(slo, shape, expected):
    assert Feed(slo).run(180, 10, **{"rate": 50} | shape).incidents == expected


def test_hovering_around_an_slo_is_one_incident():
    feed = Feed({99: 1000}).run(30, 1500, sigma=0)
    for _ in range(10):
        feed.run(60, 980, sigma=0).run(60, 1020, sigma=0)
    assert feed.incidents == ["firing"]
    assert feed.run(20, 500, sigma=0).incidents == ["resolved"]


def test_a_service_that_lives_just_under_its_slo_resolves_in_the_end():
    assert Feed({50: 100}).run(30, 300).run(330, 97, sigma=0).incidents == ["resolved"]
