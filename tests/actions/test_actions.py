"""Actions on a real model server."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from tailwatch.api import ActionRequest
from tailwatch.errors import Conflict, Unavailable, UserError
from tailwatch_analyzer.remediation.model_server import ModelServer
from tailwatch_analyzer.remediation.target import InDoubt
from tailwatch_store.control.copies import copies
from tests.analyzer.made_up import EPOCH_S, span
from tests.server.support import lookup
from tests.support.processes import free_port, wait_for


def asking(change=None, **more):
    return ActionRequest(service="fraud", change=change or {}, **more)


def tend(rig, after_s=0):
    then = datetime.now(UTC) + timedelta(seconds=after_s)
    rig.analyzer.steward.tend("fraud", then, then)


def log(client):
    return [(each.kind, each.status) for each in reversed(client.actions())]


def test_every_kind_of_setting_is_previewed_applied_and_undone(client, server):
    before = server.state().policy
    change = {
        "routing": "latency_aware",
        "batching": {"max_size": 8},
        "deadline_ms": 500,
        "queue_order": "priority",
        "rate_limit.per_s": 1000,
        "early_shedding": False,
        "scaling.replicas": 1,
        "isolated": ["replica-2@2"],
        "fallback.enabled": True,
        "feature_cache.ttl_s": 5,
    }
    preview = client.preview(asking(change, reason="A drill"))
    assert len(preview.changes) == len(change)
    assert "may be rolled back" in preview.warnings[0]
    assert (server.state().policy, client.actions()) == (before, [])

    action = client.act(preview.request)
    assert (action.changes, action.reason) == (preview.changes, "A drill")
    assert server.state().policy.rate_limit.per_s == 1000
    wait_for(lambda: len(server.state().replicas) == 1)
    undo = client.undo(action.id)
    assert server.state().policy == before
    wait_for(lambda: len(server.state().replicas) == 2)
    assert client.undo(action.id) == undo
    assert (client.action(action.id).undone_by, undo.undoes) == (undo.id, action.id)
    assert client.act(preview.request).id == action.id
    assert server.state().policy == before


def test_a_switch_of_versions_replaces_the_weights_and_is_undone(client, server):
    split = client.act(asking({"versions": {"weights": {"1": 1, "2": 3}}}))
    switch = client.act(asking({"versions.weights": {"1": 1}}))
    assert switch.summary == "versions.weights: {1: 1, 2: 3} to {1: 1}"
    assert server.infer(lookup()).json()["model_version"] == "1"
    client.undo(switch.id)
    client.undo(split.id)
    assert server.state().loaded_versions == ["2"]


def test_a_restart_that_is_sent_twice_at_once_happens_once(client, server):
    def pids():
        return {each.pid for each in server.state().replicas if each.ready}

    old, revision = pids(), server.state().revision
    request = client.preview(asking(restart="replica-1")).request
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(client.act, [request] * 2)
    assert (first.id, server.state().revision) == (second.id, revision + 1)
    wait_for(lambda: len(pids() - old) == 1)
    with pytest.raises(UserError, match="cannot be undone"):
        client.undo(first.id)


REFUSED = {
    "batching.max_size: Input should be greater": {"change": {"batching.max_size": 0}},
    "Did you mean batching.max_size": {"change": {"batching": {"max_sise": 4}}},
    "is below `replicas`": {"change": {"scaling": {"replicas": 4, "max_replicas": 2}}},
    "no replica 'replica-9'": {"change": {"isolated": ["replica-9"]}},
    "Name one of replica-1@2, replica-2@2": {"restart": "replica-9"},
    "'7'": {"change": {"versions.weights": {"7": 1}}},
    "already has": {"change": {"routing": None}},
    "changed meanwhile": {"change": {"max_queue": 9}, "revision": 0},
    "no incident 5": {"change": {"max_queue": 9}, "incident_id": 5},
}


def test_a_bad_request_is_refused_with_its_reason_and_changes_nothing(client, server):
    revision = server.state().revision
    for reason, fields in REFUSED.items():
        with pytest.raises(UserError, match=reason):
            client.act(asking(**fields))
    assert (server.state().revision, client.actions()) == (revision, [])


def test_an_undo_leaves_what_someone_has_changed_since(client, server):
    action = client.act(asking({"max_queue": 9, "deadline_ms": 700}))
    server.change({"max_queue": 11, "queue_order": "priority"})
    assert "changed since: max_queue" in client.undo(action.id).reason
    policy = server.state().policy
    assert (policy.max_queue, policy.deadline_ms, policy.queue_order) == (11, 10_000, "priority")

    first, _, last = (client.act(asking({"max_queue": size})) for size in (20, 30, 20))
    with pytest.raises(Conflict, match="changed since"):
        client.undo(first.id)
    client.undo(last.id)
    assert server.state().policy.max_queue == 30


def test_an_expiry_outlasts_a_restart_and_an_unreachable_server(rig, client, server):
    client.act(asking({"max_queue": 9}, expires_after_s=600))
    tend(rig, 590)
    assert server.state().policy.max_queue == 9
    reachable = rig.config.target
    rig.restart(target=[{"service": "fraud", "url": f"http://127.0.0.1:{free_port()}"}])
    for after_s in (601, 602):
        tend(rig, after_s)
    rig.restart(target=reachable)
    for after_s in (603, 604):
        tend(rig, after_s)
    assert server.state().policy.max_queue == 4096
    assert log(client) == [("change", "applied"), ("expiry", "failed"), ("expiry", "applied")]


def test_an_expired_value_does_not_come_back_with_a_later_undo(rig, client, server):
    client.act(asking({"max_queue": 9}, expires_after_s=60))
    later = client.act(asking({"max_queue": 20}))
    tend(rig, 61)
    assert server.state().policy.max_queue == 20
    client.undo(later.id)
    assert server.state().policy.max_queue == 4096


@pytest.mark.parametrize("arrives", [True, False])
@pytest.mark.parametrize("end", [SystemExit, InDoubt])
def test_an_interrupted_action_ends_in_a_known_state(rig, client, server, arrives, end):
    """Either tailwatch dies, or the connection does."""
    send, revision = ModelServer.change, server.state().revision

    def interrupted(*order):
        if arrives:
            send(*order)
        raise end

    with pytest.MonkeyPatch.context() as patch, pytest.raises(end):
        patch.setattr(ModelServer, "change", interrupted)
        rig.analyzer.actions.apply(asking({"max_queue": 9}, expires_after_s=60), "ann")
    assert log(client) == [("change", "applying")]
    rig.restart()
    tend(rig)
    assert log(client) == [("change", "applied" if arrives else "failed")]
    assert server.patch({"max_queue": 9}, revision=revision).status_code == 409  # If it came late.
    assert server.state().policy.max_queue == (9 if arrives else 4096)
    tend(rig, 61)
    assert server.state().policy.max_queue == 4096


def test_an_unreachable_target_gives_a_failed_action(rig, client):
    rig.restart(target=[{"service": "fraud", "url": f"http://127.0.0.1:{free_port()}"}])
    with pytest.raises(Unavailable, match="does not answer"):
        rig.analyzer.actions.apply(asking({"max_queue": 9}), "ann")
    (action,) = client.actions()
    assert (action.status, action.actor, action.summary) == ("failed", "ann", "max_queue: to 9")


def waiting(rig, queue_ms, attributes=None, **columns):
    def trace(at_ms):
        ms = rig.jitter(queue_ms)
        root = span("POST /predict", at_ms, ms + 5, attributes=attributes, **columns)
        return [root, span("queue", at_ms, ms, root, **columns)]

    return trace


def tried(rig, client, before, after, meanwhile=lambda: None, **more):
    """The telemetry of both sides is made up afterwards, around the time of the action."""
    action = client.act(asking({"batching.max_wait_ms": 5}, **more))
    tend(rig)
    meanwhile()
    rig.now_s = int(action.applied_at.timestamp()) - EPOCH_S - 30
    rig.play(30, before)
    rig.play(45, after)
    tend(rig, 45)
    return client.action(action.id)


def test_an_action_that_helps_stays(rig, client, server):
    action = tried(rig, client, waiting(rig, 90), waiting(rig, 5))
    assert (action.verdict.outcome, action.undone_by) == ("helped", None)
    (p90,) = (each for each in action.verdict.effects if each.what == "p90")
    assert -1 < p90.low <= p90.change <= p90.high < -0.5
    with rig.analyzer.control.read() as records:
        assert copies(records)["actions"]["verdict"].to_pylist() == ["helped"]


@pytest.mark.parametrize(
    ("queue_ms", "attributes"),
    [(400, {}), (1, {"request.fallback": "model"}), (1, {"http.response.status_code": 429})],
)
def test_worse_rolls_back_and_says_so(rig, client, server, queue_ms, attributes):
    action = tried(rig, client, waiting(rig, 90), waiting(rig, queue_ms, attributes))
    rollback = client.action(action.undone_by)
    assert (rollback.kind, rollback.actor) == ("rollback", "tailwatch")
    assert rollback.reason == f"Action 1 made it worse. {action.verdict.summary}"
    assert server.state().policy.batching.max_wait_ms == 0


@pytest.mark.parametrize(("queue_ms", "outcome"), [(5, "cannot_tell"), (900, "worse")])
def test_the_second_of_two_quick_actions_gets_blame_but_no_credit(rig, client, queue_ms, outcome):
    client.act(asking({"max_queue": 9}))
    found = tried(rig, client, waiting(rig, 90), waiting(rig, queue_ms)).verdict
    assert (found.outcome, "effect of action 1" in found.summary) == (outcome, True)


def test_a_kept_action_is_judged_but_stays(rig, client):
    action = tried(rig, client, waiting(rig, 5), waiting(rig, 90), keep=True)
    assert (action.verdict.outcome, log(client)) == ("worse", [("change", "applied")])


def test_what_follows_a_change_by_someone_else_is_not_credited(rig, client, server):
    meddle = partial(server.change, {"routing": "round_robin"})
    action = tried(rig, client, waiting(rig, 90), waiting(rig, 5), meddle)
    assert "changed again" in action.verdict.summary
