"""Verdicts on a simulated service, where the truth is known."""

from dataclasses import replace

import pytest

from tailwatch.policy import Policy
from tailwatch_analyzer.remediation.levers import LEVERS
from tailwatch_analyzer.remediation.verdicts import early_verdict, verdict
from tests.actions.queues import World, trial

ALWAYS = -99
SLOW_REPLICA, SLOW_STORE = {"victim_ms": 32}, {"store_ms": 150}
BUSY, WAITING, REROUTED = {"rate": 180}, {"wait_ms": 200}, {"round_robin": False}


def ended(fault):
    return {name: getattr(World, name) for name in fault}


# The key that the action sets, what happens when, the outcome, and words of its summary.
CASES = {
    "routing around a slow replica": (
        "routing",
        [(ALWAYS, SLOW_REPLICA), (0, REROUTED)],
        "helped",
        "went from",
    ),
    "more replicas": ("scaling.replicas", [(ALWAYS, BUSY), (0, {"replicas": 8})], "helped", ""),
    "no batch wait": (
        "batching.max_wait_ms",
        [(ALWAYS, WAITING), (0, ended(WAITING))],
        "helped",
        "",
    ),
    "a longer cache life": (
        "feature_cache.ttl_s",
        [(ALWAYS, SLOW_STORE), (0, {"miss_ratio": 0.04})],
        "helped",
        "",
    ),
    "the old version": (
        "versions.weights",
        [(ALWAYS, {"model_ms": 35, "version": "2"}), (0, {"model_ms": 15, "version": "1"})],
        "helped",
        "",
    ),
    "a lifted rate limit": (
        "rate_limit.per_s",
        [(ALWAYS, {"refused_ratio": 0.3}), (0, {"refused_ratio": 0})],
        "helped",
        "refusals",
    ),
    "nothing, in calm": ("max_queue", [], "no_change", ""),
    "routing, against a slow store": (
        "routing",
        [(ALWAYS, SLOW_STORE), (0, REROUTED)],
        "no_change",
        "",
    ),
    "nothing, against a fresh fault": ("batching.max_size", [(-8, WAITING)], "no_change", ""),
    "a long batch wait": ("batching.max_wait_ms", [(0, WAITING)], "worse", ""),
    "a long wait on top of a fresh fault": (
        "batching.max_wait_ms",
        [(-8, {"store_ms": 60}), (0, {"wait_ms": 600})],
        "worse",
        "",
    ),
    "a long wait, in a little more traffic": (
        "batching.max_wait_ms",
        [(0, WAITING | {"rate": 90})],
        "worse",
        "",
    ),
    "answers at any price": (
        "deadline_ms",
        [(ALWAYS, {"refused_ratio": 0.1}), (0, WAITING | {"refused_ratio": 0})],
        "cannot_tell",
        "trades speed",
    ),
    "too few replicas": ("scaling.replicas", [(0, {"replicas": 1})], "worse", ""),
    "quick, by refusing": (
        "deadline_ms",
        [(ALWAYS, BUSY), (0, {"refused_ratio": 0.5})],
        "worse",
        "refusals",
    ),
    "the replica recovers just then": (
        "routing",
        [(ALWAYS, SLOW_REPLICA), (0, REROUTED | ended(SLOW_REPLICA))],
        "cannot_tell",
        "model stage of like requests",
    ),
    "the store recovers just then": (
        "feature_cache.ttl_s",
        [(ALWAYS, SLOW_STORE), (0, {"miss_ratio": 0.3} | ended(SLOW_STORE))],
        "cannot_tell",
        "features stage of like requests",
    ),
    "the pauses end just then": (
        "routing",
        [(ALWAYS, WAITING | {"stopped": 0.5}), (0, {"wait_ms": 0, "stopped": 0})],
        "cannot_tell",
        "replica-0 was stopped",
    ),
    "the surge ends just then": (
        "scaling.replicas",
        [(ALWAYS, BUSY), (0, {"replicas": 8, "rate": 60})],
        "cannot_tell",
        "traffic fell",
    ),
    "replicas come by themselves": (
        "batching.max_size",
        [(ALWAYS, BUSY), (0, {"replicas": 8})],
        "cannot_tell",
        "8 replicas serve where 3 did",
    ),
    "a gain that the setting cannot make": (
        "feature_cache.ttl_s",
        [(ALWAYS, WAITING), (0, ended(WAITING))],
        "cannot_tell",
        "queue stage, where",
    ),
    "it had recovered already": (
        "batching.max_size",
        [(ALWAYS, WAITING), (-5, ended(WAITING))],
        "cannot_tell",
        "before the action",
    ),
    "it recovers much later": (
        "batching.max_size",
        [(ALWAYS, WAITING), (8, ended(WAITING))],
        "cannot_tell",
        "s later",
    ),
    "a surge begins just then": ("batching.max_size", [(0, BUSY)], "cannot_tell", "traffic rose"),
    "the network slows just then": (
        "routing",
        [(0, {"network_ms": 90})],
        "cannot_tell",
        "network stage",
    ),
    "a backlog goes on growing": (
        "batching.max_size",
        [(-30, {"rate": 62, "replicas": 1, "model_ms": 17})],
        "cannot_tell",
        "already growing",
    ),
    "hardly any traffic": ("routing", [(ALWAYS, {"rate": 0.4})], "cannot_tell", "too few"),
}


@pytest.mark.parametrize(("key", "events", "outcome", "words"), CASES.values(), ids=CASES)
def test_verdict(key, events, outcome, words):
    found = verdict(trial(0, [key], *events))
    assert found.outcome == outcome, found.summary
    assert words in found.summary


def test_plain_harm_is_called_early_and_a_gain_is_not():
    def after_five_seconds(*events):
        whole = trial(0, ["batching.max_wait_ms"], *events)
        return early_verdict(replace(whole, end_ns=whole.effective_ns + 5 * 10**9))

    assert after_five_seconds((0, WAITING)).outcome == "worse"
    assert after_five_seconds((ALWAYS, WAITING), (0, ended(WAITING))) is None


def test_every_setting_has_a_known_reach():
    assert set(Policy.model_fields) <= set(LEVERS)


@pytest.mark.slow
def test_over_many_seeds():
    verdicts = [
        (name, verdict(trial(seed, [key], *events)).outcome, outcome)
        for name, (key, events, outcome, _) in CASES.items()
        for seed in range(1, 11)
    ]
    wrong = [each for each in verdicts if each[1] != each[2]]
    assert len(wrong) <= len(verdicts) / 20, wrong
    assert not [each for each in wrong if each[1] == "helped" or each[2] == "worse"], wrong


@pytest.mark.slow
def test_the_interval_holds_for_a_busy_queue():
    """Each request there waits about as long as the last, so a thousand are worth a few dozen."""
    verdicts = [verdict(trial(seed, ["routing"], (ALWAYS, BUSY | REROUTED))) for seed in range(60)]
    missed = sum(any((e.low or 0) > 0 or (e.high or 0) < 0 for e in v.effects) for v in verdicts)
    assert missed <= 7  # 3 are expected.
    assert sum(each.outcome in ("helped", "worse") for each in verdicts) <= 2
