"""Real replicas that follow the scheduler: scaling, draining, hanging and standing in."""

import time

import psutil
import pytest

from tailwatch.control import DEAD_LETTERS_PATH, REPLAY_PATH, RESTART_PATH
from tests.server.support import (
    outputs,
    puppet,
    read_reply,
    serving,
    write_graph,
    write_puppet,
)
from tests.support.processes import wait_for

FALLBACK = "(float[N, 1] x) => (int64[N, 1] pid) { pid = Cast <to = 7> (x) }"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = write_puppet(tmp_path_factory.mktemp("model") / "puppet")
    write_graph(folder / "fallback.onnx", FALLBACK)
    return folder


@pytest.fixture(scope="module")
def running_server(folder):
    config = folder.with_name("tailwatch.toml")
    config.write_text('[serve]\nclient_header = "X-Client"\n')
    with serving(folder, "--replicas", 2, "--config", config) as server:
        yield server


@pytest.fixture
def server(running_server, folder):
    running_server.set_policy()
    wait_for(lambda: [each.phase for each in running_server.state().replicas] == ["serving"] * 2)
    yield running_server
    for file in (*folder.glob("hold*"), *folder.glob("fail"), *folder.glob("ran-*")):
        file.unlink()


def pid_in(reply):
    return outputs(reply)["pid"][0]


def occupy(server, folder):
    """Give each replica a request that it holds for as long as the file `hold` is there."""
    (folder / "hold").touch()
    connections = []
    for count in (1, 2):
        connections.append(server.send(puppet()))
        wait_for(lambda count=count: len(list(folder.glob("ran-*"))) == count, every_s=0.01)
    return connections


def test_priority_does_not_starve(server):
    server.change({"queue_order": "priority", "max_overtake_ms": 300, "batching": {"max_size": 1}})
    with server.under_load(puppet(20, priority=1), callers=12):
        wait_for(lambda: server.state().waiting > 4)
        began_s = time.monotonic()
        assert server.infer(puppet(priority=5)).status_code == 200  # While the flood goes on.
        assert time.monotonic() - began_s > 0.3


def test_each_client_has_its_own_rate_limit(server):
    server.change({"rate_limit": {"per_s": 0.001, "burst": 2}})
    replies = [server.infer(puppet(), **{"x-client": name}) for name in "aaab"]
    assert [reply.status_code for reply in replies] == [200, 200, 429, 200]
    assert replies[2].headers["retry-after"]


def test_isolate_and_restart(server):
    first, second = server.state().replicas
    assert server.patch({"isolated": ["replica-9"]}).status_code == 422
    assert server.change({"isolated": ["replica-1"]}).replicas[0].isolated
    assert {pid_in(server.infer(puppet()).json()) for _ in range(10)} == {second.pid}
    restart = {"revision": server.change({"isolated": None}).revision, "instance": first.instance}
    with server.under_load(puppet(5)) as seen:
        assert [server.http.post(RESTART_PATH, json=restart).status_code for _ in "ab"] == [
            200,
            409,
        ]
        wait_for(lambda: (now := server.state().replicas[0]).ready and now.pid != first.pid)
    assert set(seen) == {(200, "1")}


def test_a_hedge_answers_for_a_stalled_replica(server, folder):
    stalled, well = server.state().replicas
    server.change({"routing": "round_robin", "hedging": {"budget_ratio": 1, "after_ms": 20}})
    for _ in range(10):
        server.infer(puppet())
    (folder / f"hold-{stalled.pid}").touch()
    assert {pid_in(server.infer(puppet()).json()) for _ in range(2)} == {well.pid}


def test_a_hung_replica_is_replaced(server, folder):
    hung = server.state().replicas[0]
    server.change({"routing": "round_robin", "hung_after_s": 0.5})
    (folder / f"hold-{hung.pid}").touch()
    assert [server.infer(puppet()).status_code for _ in range(2)] == [200, 200]
    wait_for(lambda: not psutil.pid_exists(hung.pid))
    server.wait_until_ready()
    assert server.state().replicas[0].instance == hung.instance


def test_a_leaving_replica_finishes_what_it_holds(server, folder):
    held = occupy(server, folder)
    state = server.change({"scaling": {"replicas": 1, "hold_down_s": 0}})
    (leaving,) = [each for each in state.replicas if each.phase == "draining"]
    later = [server.send(puppet()) for _ in range(4)]
    wait_for(lambda: server.state().waiting == 4)
    (folder / "hold").unlink()
    pids = []
    for connection in held + later:
        with connection:
            pids.append(pid_in(read_reply(connection)[1]))
    assert leaving.pid in pids[:2] and leaving.pid not in pids[2:]
    wait_for(lambda: not psutil.pid_exists(leaving.pid))


@pytest.mark.parametrize("rounds", [1, pytest.param(15, marks=pytest.mark.slow)])
def test_scaling_under_load_fails_no_request(server, rounds):
    def reaches(scaling, *phases):
        server.change({"scaling": scaling | {"hold_down_s": 0}})
        wait_for(lambda: sorted(each.phase for each in server.state().replicas) == list(phases))

    with server.under_load(puppet(5)) as seen:
        for _ in range(rounds):
            reaches({"replicas": 1, "spares": 0}, "serving")
            reaches({"spares": 1}, "serving", "spare")
            reaches({"replicas": 2, "spares": 0}, "serving", "serving")
    assert set(seen) == {(200, "1")}


@pytest.mark.slow
def test_replicas_added_for_load_outlast_a_change_of_setup(server):
    def serving():
        return [each.pid for each in server.state().replicas if each.phase == "serving"]

    server.change({"scaling": {"max_replicas": 3}, "batching": {"max_size": 1}})
    with server.under_load(puppet(20), callers=24) as seen:
        before = wait_for(lambda: len(serving()) == 3 and serving())
        server.change(setup={"threads": 2})
        assert len(set(serving()) - set(before)) == 3
    assert set(seen) == {(200, "1")}


def test_the_fallback_answers_and_says_so(server, folder):
    server.change({"fallback": {"enabled": True, "cached_reply": True}})
    primary = server.infer(puppet(3))
    assert "tailwatch-fallback" not in primary.headers
    (folder / "fail").touch()
    for x, source, pid in [(3, "cache", pid_in(primary.json())), (7, "model", 7)]:
        reply = server.infer(puppet(x))
        assert (reply.headers["tailwatch-fallback"], pid_in(reply.json())) == (source, pid)
        assert reply.json()["parameters"] == {"fallback": source, "fallback_reason": "model_failed"}


def test_the_fallback_answers_when_the_queue_is_full(server, folder):
    server.change({"fallback": {"enabled": True}, "max_queue": 1})
    first, second = occupy(server, folder)
    with first, second, server.send(puppet()):
        wait_for(lambda: server.state().waiting)
        assert server.infer(puppet()).json()["parameters"]["fallback_reason"] == "queue_full"


def test_dead_letters_are_bounded_and_replayed(server, folder):
    server.change({"dead_letters": {"max_count": 2}})
    (folder / "fail").touch()
    assert [server.infer(puppet()).status_code for _ in range(2)] == [500, 500]
    server.change({"dead_letters": {"keep_payloads": True}})
    assert "told to" in server.infer(puppet()).json()["error"]
    kept, bare = server.http.get(DEAD_LETTERS_PATH).json()
    assert (kept["reason"], kept["replayable"], bare["replayable"]) == ("model_failed", True, False)

    def replay():
        return server.http.post(REPLAY_PATH, json={"ids": [kept["id"], bare["id"]]}).json()

    assert [each["status"] for each in replay()] == [500, 409]
    (folder / "fail").unlink()
    assert pid_in(replay()[0]["reply"]) in [each.pid for each in server.state().replicas]
    assert server.http.get(DEAD_LETTERS_PATH).json() == [bare]
    assert server.http.delete(DEAD_LETTERS_PATH).json()["dead_letters"] == 0
