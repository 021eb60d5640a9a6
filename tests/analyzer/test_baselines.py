"""What a request is rightly compared with: its size, hardware, version, load and tokens."""

import numpy as np
import pyarrow as pa
import pytest

from tailwatch.api import IncidentType, Severity
from tailwatch_analyzer.alerting.vigils import drifts, silences
from tailwatch_analyzer.detection.sampling import of_links
from tests.analyzer.feeding import Feed

HOUR_S, DAY_S = 3600, 86400


def two_kinds(feed, column, kinds, heavy_share, times=10):
    """The second kind of request takes `times` as long."""

    def columns(ms):
        heavy = feed.random.random(len(ms)) < heavy_share
        return {
            column: np.where(heavy, *kinds[::-1]),
            "duration_ms": ms * np.where(heavy, times, 1),
        }

    return columns


KINDS = {"input_size": (100, 1000), "hardware": ("H100", "T4"), "output_tokens": (20, 200)}


@pytest.mark.parametrize(("column", "kinds"), KINDS.items(), ids=KINDS)
def test_a_new_mix_of_known_requests_is_no_spike_but_a_slowdown_of_the_quick_ones_is(column, kinds):
    feed = Feed()
    feed.run(90, 10, columns=two_kinds(feed, column, kinds, 0.1)).restart()
    assert feed.run(60, 10, columns=two_kinds(feed, column, kinds, 0.9)).seen == {}
    assert feed.run(15, 40, columns=two_kinds(feed, column, kinds, 0)).incidents == ["firing"]


@pytest.mark.parametrize(("column", "kinds"), list(KINDS.items())[:2], ids=list(KINDS)[:2])
def test_what_was_never_seen_is_judged_against_what_is_known(column, kinds):
    feed = Feed()
    feed.run(90, 10, columns=two_kinds(feed, column, kinds, 0))
    assert feed.run(15, 10, columns=two_kinds(feed, column, kinds, 0.9)).incidents == ["firing"]


def test_the_limit_that_is_told_is_that_of_the_slow_requests():
    feed = Feed()
    feed.run(90, 10, columns=two_kinds(feed, "input_size", (1, 64), 0.1))
    feed.run(15, 50, columns=two_kinds(feed, "input_size", (1, 64), 1))
    limits = {each.rule.percentile: each.rule.limit_ms for each in next(iter(feed.seen)).alerts}
    assert limits[50] == pytest.approx(201, rel=0.1)


def test_large_batches_excuse_the_model_stage_only():
    def batches(share, queue_ms=0):
        def columns(ms):
            size = np.where(feed.random.random(len(ms)) < share, 8, 1)
            stages = {"model_ms": ms * size, "queue_ms": queue_ms + ms / 10}
            return stages | {"batch_size": size, "duration_ms": sum(stages.values())}

        return columns

    feed = Feed()
    feed.run(90, 10, columns=batches(0.1)).run(20, 10, columns=batches(1, queue_ms=200))
    assert feed.broken == {"duration", "queue_stage"}


def version(name):
    return {"model_version": name}


def test_a_slow_deploy_pages_and_is_normal_once_accepted():
    feed = Feed().run(60, 10, columns=version("1")).run(20, 40, columns=version("2"))
    assert feed.incidents == ["firing"]
    feed.episodes.absorb(feed.detector.accept([("", "fraud")], feed.now_s))
    assert feed.run(120, 40, columns=version("2")).incidents == ["resolved"]


def test_a_slower_version_does_not_teach_the_baseline():
    feed = Feed().run(60, 10, columns=version("1")).run(1800, 15, 20, version("2")).restart()
    assert feed.incidents == []
    assert feed.run(30, 27, columns=version("2")).incidents == ["firing"]


def test_a_faster_version_is_held_to_its_own_level_and_a_rollback_is_no_spike():
    feed = Feed().run(300, 100, columns=version("1")).run(180, 10, columns=version("2"))
    assert feed.run(60, 100, columns=version("1")).seen == {}
    assert feed.run(15, 50, columns=version("2")).incidents == ["firing"]


def test_a_known_load_may_be_as_slow_as_it_was():
    def rush_hour(feed):
        return feed.run(6 * HOUR_S, 10, 60, rate=2).run(60, 28, rate=64).incidents

    assert rush_hour(Feed().run(600, 17, 30, rate=64)) == []
    assert rush_hour(Feed().run(600, 17, 30, rate=2)) == ["firing"]


def test_overload_that_builds_up_for_hours_pages_every_time():
    feed = Feed().run(DAY_S // 2, 10, 600, rate=1)
    for day in range(1, 3):
        for ms in np.geomspace(10, 120, 24):  # It doubles in over an hour, as the baseline would.
            feed.run(900, ms, 300, rate=2)
        feed.run(DAY_S // 2, 10, 600, rate=1)
        assert [each.ended for each in feed.seen if each.alerts and not each.elder] == [True] * day


def staged(features_ms):
    return lambda ms: {"model_ms": ms, "features_ms": features_ms, "duration_ms": ms + features_ms}


@pytest.mark.parametrize(("features_ms", "broken"), [(25, set()), (85, {"features_stage"})])
def test_a_stage_pages_when_it_costs_the_request_dearly(features_ms, broken):
    feed = Feed().run(60, 100, columns=staged(2), sigma=0.1)
    assert feed.run(30, 100, columns=staged(features_ms), sigma=0.1).broken == broken


def answers(feed, tokens, first_ms=100, each_ms=20, **more):
    def columns(spread):
        count = np.round(tokens * feed.random.lognormal(0, 0.5, len(spread))) + 2
        first, each = first_ms * spread, each_ms * feed.random.permutation(spread)
        times = {"first_token_ms": first, "per_token_ms": each, "model_ms": first + each * count}
        return times | {"output_tokens": count, "duration_ms": times["model_ms"]} | more

    return columns


LLM = {
    "long answers": ({"tokens": 3000}, set()),
    "a late first token": ({"first_ms": 500}, {"first_token"}),
    "slow tokens": ({"each_ms": 60, "tokens": 20}, {"per_token"}),
}


@pytest.mark.parametrize(("change", "broken"), LLM.values(), ids=LLM)
def test_an_llm_is_judged_by_its_token_times(change, broken):
    feed = Feed()
    feed.run(60, 1, columns=answers(feed, 100))
    assert feed.run(30, 1, columns=answers(feed, **{"tokens": 100} | change)).broken == broken


def test_answers_longer_than_any_before_are_no_spike_without_token_times_either():
    def whole(tokens):
        return lambda ms: {"output_tokens": tokens, "duration_ms": ms * tokens}

    feed = Feed().run(60, 20, columns=whole(100))
    assert feed.run(30, 20, columns=whole(2000)).seen == {}
    assert feed.run(15, 80, columns=whole(2000)).incidents == ["firing"]


def test_a_caller_of_an_llm_is_judged_by_its_own_time():
    feed = Feed()
    link = {"environment": "", "caller": "chat", "callee": "fraud", "gap_ms": 1.0, "weight": 1.0}
    feed.detector.observe(of_links(pa.Table.from_pylist([link | {"end_ns": 10**13}])), feed.now_s)
    feed.run(5, 1, columns=answers(feed, 100))

    def chat(own_ms):
        return {"service": "chat", "own_time_ms": own_ms}

    assert feed.run(60, 2000, columns=chat(5)).run(30, 20_000, columns=chat(5)).seen == {}
    assert feed.run(15, 2000, columns=chat(500)).broken == {"own_time"}


SELECTED = {
    "its route": ({"route": "/predict"}, ["firing"]),
    "another route": ({"route": "/other"}, []),
    "its model": ({"model": "m"}, ["firing"]),
    "another model": ({"model": "n"}, []),
    "another environment": ({"environment": "staging"}, []),
    "the first token": ({"measure": "first_token"}, ["firing"]),
    "each token": ({"measure": "per_token"}, []),
}


@pytest.mark.parametrize(("selectors", "expected"), SELECTED.values(), ids=SELECTED)
def test_an_slo_holds_for_the_requests_that_it_selects(selectors, expected):
    feed = Feed({90: 50}, **selectors)
    assert feed.run(20, 1, columns=answers(feed, 100, model="m")).incidents == expected


def failing(feed, share):
    return {"failed": lambda count: feed.random.random(count) < share}


ERRORS = {
    "an outage": (0, 1, 10, ["firing"]),
    "one in ten": (0.001, 0.1, 30, ["firing"]),
    "a few more": (0.001, 0.008, 600, []),
    "a service that often refuses": (0.2, 0.25, 600, []),
    "the same, now down": (0.2, 1, 10, ["firing"]),
}


@pytest.mark.parametrize(("usual", "now", "seconds", "expected"), ERRORS.values(), ids=ERRORS)
def test_errors(usual, now, seconds, expected):
    feed = Feed()
    feed.run(60, 10, columns=failing(feed, usual)).run(seconds, 10, columns=failing(feed, now))
    assert feed.incidents == expected
    assert all(each.type is IncidentType.ERRORS for each in feed.seen)
    assert "firing" not in feed.restart().run(60, 10, columns=failing(feed, usual)).incidents


def test_errors_and_slowness_together_are_one_incident():
    feed = Feed()
    feed.run(60, 10).run(20, 100, columns=failing(feed, 0.3))
    assert (feed.incidents, feed.broken) == (["firing"], {"duration", "errors"})


def silent(feed, still_open=()):
    return list(silences(feed.detector, feed.now_s, {each.key: each for each in still_open}))


def test_a_steady_service_that_goes_silent_is_noticed_until_it_reports_again():
    feed = Feed().run(2 * HOUR_S, 10, 20, rate=1)
    assert silent(feed.run(500, None)) == []
    found = silent(feed.run(120, None))
    assert [(each.service, each.severity) for each in found] == [("fraud", Severity.CRITICAL)]
    assert silent(feed.restart(), found) == found
    assert silent(feed.run(5, 10), found) == []


@pytest.mark.parametrize("steps", [[(20, 10)], [(90, 10), (20, 100)]], ids=["brief", "firing"])
def test_silence_is_no_news_after_a_brief_visit_or_during_an_incident(steps):
    feed = Feed()
    for step in steps:
        feed.run(*step)
    assert silent(feed.run(HOUR_S, None)) == []


def test_the_analyzers_own_absence_is_not_silence():
    assert silent(Feed().run(300, 10).run(HOUR_S, None).restart().run(30, None)) == []


def test_an_accepted_night_is_expected_again_but_not_by_day():
    feed = Feed().run(300, 10).run(HOUR_S, None)
    feed.detector.accept_silence(("", "fraud"), feed.now_s)
    assert silent(feed.run(7 * HOUR_S, None)) == []
    assert len(silent(feed.run(60, 10).run(4 * HOUR_S, None))) == 1
    assert silent(feed.run(12 * HOUR_S - 120, None).run(60, 10).run(4 * HOUR_S, None)) == []


def test_a_shift_too_small_to_page_is_a_drift_until_it_is_accepted():
    feed = Feed().run(DAY_S, 100, 1800, rate=0.5).restart()
    assert list(drifts(feed.detector)) == []
    [found] = drifts(feed.run(3 * HOUR_S, 150, 1800, rate=0.5).detector)
    assert (feed.incidents, found.severity) == ([], Severity.WARNING)
    assert found.summary.startswith("p50 of fraud /predict has")
    feed.detector.accept([("", "fraud")], feed.now_s)
    assert list(drifts(feed.run(3 * HOUR_S, 150, 1800, rate=0.5).detector)) == []
