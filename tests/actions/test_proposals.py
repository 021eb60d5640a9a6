"""The fixes that are proposed for each cause."""

import pytest

from tailwatch import api
from tailwatch.control import ReplicaState, ServerState
from tailwatch_analyzer.diagnosis.kinds import KINDS, Kind
from tailwatch_analyzer.remediation.answers import ANSWERS
from tailwatch_analyzer.remediation.proposals import propose

SERVER = ServerState(
    model="fraud",
    revision=4,
    policy={"routing": "round_robin", "batching": {"max_size": 1, "max_wait_ms": 20}},
    replicas=[
        ReplicaState(instance=f"host/replica-{n}", pid=n, ready=True, outstanding=0) for n in (0, 1)
    ],
    loaded_versions=["10"],
    available_versions=["8", "9", "10"],
)


def incident(kind, instance=None, fixes=()):
    cause = api.Cause.model_construct(
        kind=kind, instance=instance, stage="model", advice=KINDS[kind].advice
    )
    latencies = {"normal": api.Latency(p99_ms=10), "during": api.Latency(p99_ms=900)}
    return api.Incident.model_construct(
        id=None,
        status="firing",
        service="fraud",
        explanation=api.Explanation.model_construct(causes=[cause], **latencies),
        pattern=api.Pattern.model_construct(fixes=fixes),
    )


def action(key, value, outcome="helped"):
    return api.Action.model_construct(
        service="fraud",
        summary="",
        changes=[api.SettingChange(key=key, before=None, after=value)],
        verdict=api.Verdict(outcome=outcome, summary=""),
    )


FIRST = [
    (Kind.CPU_CONTENTION, "host/replica-1", "routing: round_robin to least_outstanding"),
    (Kind.QUEUE_BATCH_WAIT, None, "batching.max_wait_ms: 20 to 0"),
    (Kind.QUEUE_OVERLOAD, None, "batching.max_size: 1 to 32"),
    (Kind.SCALING_DOWN, None, "scaling.replicas: unset to 4"),
    (Kind.FEATURES_DELAY, None, "feature_cache.stale_s: 60 to 600"),
    (Kind.DEPLOY_VERSION, None, "versions.weights: {10: 1} to {9: 1}"),
    (Kind.ERRORS, "host/replica-0", "isolated: [] to [host/replica-0]"),
]


@pytest.mark.parametrize(("kind", "instance", "summary"), FIRST)
def test_the_first_fix_fits_the_cause(kind, instance, summary):
    fix = propose(incident(kind, instance), SERVER, [], {}).fixes[0]
    assert (fix.summary, fix.action.revision) == (summary, 4)


@pytest.mark.parametrize("kind", [Kind.NETWORK_DELAY, Kind.CPU_SATURATION, Kind.SERIALIZATION])
def test_it_says_when_no_setting_will_help_and_what_would(kind):
    remedies = propose(incident(kind), SERVER, [], {})
    assert remedies.fixes == []
    assert remedies.otherwise == f"No setting of the server will help. {KINDS[kind].advice}"


def test_what_helped_before_comes_first_and_what_failed_now_is_left_out():
    past = {1: action("scaling.replicas", 3), 2: action("queue_order", "priority")}
    fixes = [
        api.PastFix.model_construct(action_id=2, helped=1, tried=3),
        api.PastFix.model_construct(action_id=1, helped=2, tried=2),
    ]
    failed = [action("batching.max_size", 32, "no_change")]
    found = propose(incident(Kind.QUEUE_OVERLOAD, fixes=fixes), SERVER, failed, past).fixes
    keys = [next(iter(fix.action.change)) for fix in found]
    assert keys == ["scaling.replicas", "queue_order", "deadline_ms"]
    assert "2 of 2 times" in found[0].reason
    assert (found[-1].action.keep, found[-1].action.expires_after_s) == (True, 900)


def test_a_real_server_takes_every_fix_for_every_cause(client, server):
    state = server.change({"routing": "round_robin", "batching": {"max_size": 1, "max_wait_ms": 5}})
    assert set(ANSWERS) == set(Kind)
    fixes = {
        fix.summary: fix
        for kind in Kind
        for fix in propose(incident(kind, state.replicas[0].instance), state, [], {}).fixes
    }
    assert len(fixes) >= 12
    for summary, fix in fixes.items():
        assert set(client.preview(fix.action).summary.split("; ")) == set(summary.split("; "))
