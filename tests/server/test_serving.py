"""The protocol, HTTP and the control API of a running server."""

import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tailwatch.control import POLICY_PATH, STATE_PATH
from tailwatch_cli import traffic
from tests.server.support import lookup, outputs, read_reply, tensor
from tests.support.processes import wait_for

HOLD = {"batching": {"max_size": 4096, "max_wait_ms": 9000}}


def with_x(**fields):
    x = tensor("x", "FP32", [[1, 2]]) | fields
    return json.dumps({"inputs": [x, tensor("index", "INT64", [[0]])]}).encode()


def test_inference(server):
    inputs = [tensor("index", "INT64", [[0], [2]]), tensor("x", "FP32", [1, 2, 3, 4.5], [2, 2])]
    reply = server.http.post(
        "/v2/models/lookup/versions/1/infer", json={"id": "a", "inputs": inputs}
    )
    assert reply.json() == {
        "model_name": "lookup",
        "model_version": "1",
        "id": "a",
        "outputs": [
            tensor("twice", "FP32", [2, 4, 6, 9], [2, 2]),
            tensor("found", "FP32", [10, 30], [2, 1]),
        ],
    }
    assert outputs(server.infer(lookup(outputs=[{"name": "found"}])).json()) == {"found": [10]}


def test_health_and_metadata(server):
    for path in ("/v2", "/v2/health/live", "/v2/health/ready", "/v2/models/lookup/ready"):
        assert server.http.get(path).status_code == 200
    assert server.http.get("/v2/models/lookup").json()["inputs"] == [
        {"name": "x", "datatype": "FP32", "shape": [-1, 2]},
        {"name": "index", "datatype": "INT64", "shape": [-1, -1]},
    ]
    for path in ("/v2/models/other/infer", "/v2/models/lookup/versions/2/infer", "/nothing"):
        reply = server.http.post(path, content=lookup())
        assert (reply.status_code, list(reply.json())) == (404, ["error"])


BAD = {
    "empty": (b"", "not an inference request"),
    "not UTF-8": (b'{"id": "\xff"}', "not an inference request"),
    "endless nesting": (b'{"other": ' + b"[" * 100_000, "not an inference request"),
    "no inputs": (b'{"inputs": []}', "takes the inputs ['x', 'index']"),
    "name": (with_x(name="y"), "has ['y', 'index']"),
    "datatype": (with_x(datatype="FP64"), "must be FP32"),
    "width": (lookup(x=[1, 2, 3]), "takes [-1, 2]"),
    "negative size": (with_x(shape=[-1, 2]), "shape[0]"),
    "huge shape": (with_x(shape=[1 << 30, 2]), "too little data"),
    "short data": (with_x(data=[1]), "does not fill"),
    "transposed data": (with_x(data=[[1], [2]]), "does not fill"),
    "ragged data": (with_x(shape=[2, 2], data=[[1], [2, 3, 4]]), "bad FP32 data"),
    "null": (with_x(data=[1, None]), "got `null`"),
    "fraction": (lookup(index=[0.5]), "bad INT64 data"),
    "overflow": (lookup(index=[1 << 63]), "bad INT64 data"),
    "output": (lookup(outputs=[{"name": "z"}]), "no output 'z'"),
    "timeout": (lookup(parameters={"timeout": -1}), "timeout"),
}


@pytest.mark.parametrize(("body", "cause"), BAD.values(), ids=BAD)
def test_a_bad_request_is_told_why(server, body, cause):
    reply = server.infer(body)
    assert reply.status_code == 400
    assert cause in reply.json()["error"]


@pytest.mark.parametrize("bad", [lookup(x=[1, 2, 3]), with_x(data=[1]), lookup(index=[99])])
def test_a_bad_request_harms_no_other_in_its_batch(server, bad):
    server.set_policy(**HOLD)
    connections = [server.send(bad if i == 3 else lookup([i, 1], [i % 3])) for i in range(8)]
    wait_for(lambda: server.state().waiting >= 7)
    server.set_policy()
    for i, connection in enumerate(connections):
        with connection:
            status, reply = read_reply(connection)
        if i == 3:
            assert status == 400
        else:
            assert outputs(reply) == {"twice": [2 * i, 2], "found": [10 + i % 3 * 10]}


def test_abandoned_requests_leave_the_queue(server):
    server.set_policy(routing="round_robin", **HOLD)
    connections = [server.send(lookup([i, 0])) for i in range(150)]
    wait_for(lambda: server.state().waiting == 150)
    for connection in connections[50:100]:
        connection.close()
    wait_for(lambda: server.state().waiting == 100, timeout_s=5)
    server.set_policy()
    for i in (*range(50), *range(100, 150)):
        with connections[i] as connection:
            assert outputs(read_reply(connection)[1])["twice"] == [2 * i, 0]
    state = server.state()
    assert [state.waiting, *(replica.outstanding for replica in state.replicas)] == [0, 0, 0]


def test_shedding(server):
    assert server.infer(lookup(parameters={"timeout": 1_000_000})).status_code == 200
    server.set_policy(max_queue=1, **HOLD)
    with server.send(lookup()):
        wait_for(lambda: server.state().waiting == 1)
        reply = server.infer(lookup())
    assert (reply.status_code, reply.headers["retry-after"]) == (503, "1")


def test_a_deadline_passes_behind_stuck_replicas(server):
    pids = [replica.pid for replica in server.state().replicas]
    server.set_policy(routing="round_robin", early_shedding=False)
    try:
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        with server.send(lookup()), server.send(lookup()):
            wait_for(lambda: all(replica.outstanding for replica in server.state().replicas))
            assert server.infer(lookup(parameters={"timeout": 20_000})).status_code == 504
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)


def test_pipelined_replies_keep_their_order(server):
    bodies = [lookup([i, 0], [0] * (1 + i % 3)) if i % 7 else b"?" for i in range(200)]
    with server.connect() as connection, connection.makefile("rb") as stream:
        connection.sendall(b"".join(map(server.request, bodies[:-1])))
        connection.sendall(server.request(bodies[-1], "Connection: close"))
        replies = stream.read().split(b"HTTP/1.1 ")[1:]
    firsts = [
        outputs(json.loads(reply.partition(b"\r\n\r\n")[2]))["twice"][0]
        if reply[:3] == b"200"
        else None
        for reply in replies
    ]
    assert firsts == [2 * i if i % 7 else None for i in range(200)]


def test_chunks_slow_clients_and_expect(server):
    assert server.infer(iter([lookup()[:9], lookup()[9:]])).status_code == 200
    with server.connect() as connection:
        connection.sendall(server.head(f"Content-Length: {len(lookup())}", "Expect: 100-continue"))
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(lookup()[:9])
        assert server.infer(lookup()).status_code == 200
        connection.sendall(lookup()[9:])
        assert read_reply(connection)[0] == 200


def test_size_limits_and_broken_http(server):
    too_large = b" " * (17 << 20)
    for body in (too_large, iter([too_large])):
        reply = server.infer(body)
        assert reply.status_code == 413
        assert "serve.max_body_bytes" in reply.json()["error"]
    endless_header = server.head()[:-2] + b"X: " + b"a" * (1 << 20)
    for sent, status in [
        (endless_header, 431),
        (server.head("X: " + "a" * 70_000), 431),
        (b"?\n", 400),
    ]:
        with server.connect() as connection:
            connection.sendall(sent)
            assert read_reply(connection)[0] == status


def test_an_offer_to_upgrade_is_ignored(server):
    offer = server.request(lookup(), "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c")
    with server.connect() as connection:
        for _ in range(2):
            connection.sendall(offer)
            assert read_reply(connection)[0] == 200


@pytest.mark.parametrize("headers", [{"origin": "https://page.example"}, {"host": "page.example"}])
def test_web_pages_are_refused(server, headers):
    assert server.infer(lookup(), **headers).status_code == 403
    assert server.http.get(STATE_PATH, headers=headers).status_code == 403


def test_a_policy_change_needs_the_revision_and_valid_fields(server):
    before = server.state()

    def put(revision, **policy):
        return server.http.put(POLICY_PATH, json={"revision": revision, "policy": policy})

    assert put(before.revision - 1).status_code == 409
    refused = put(before.revision, batching={"max_size": 0})
    assert refused.status_code == 422
    assert "policy.batching.max_size" in refused.json()["error"]
    assert server.state().revision == before.revision
    after = put(before.revision, routing="round_robin").json()
    assert (after["revision"], after["policy"]["routing"]) == (before.revision + 1, "round_robin")


@pytest.mark.parametrize("kills", [1, pytest.param(30, marks=pytest.mark.slow)])
def test_killing_a_replica_under_load_fails_no_request(server, kills):
    for kill in range(kills):
        server.set_policy(routing=["round_robin", "least_outstanding"][kill % 2])
        victim = server.state().replicas[kill % 2]
        with ThreadPoolExecutor() as pool:
            load = pool.submit(traffic.measure, server.url, [lookup()], traffic.poisson(300, 1))
            os.kill(victim.pid, signal.SIGSTOP)  # So that it dies with work in hand.
            time.sleep(0.3)
            os.kill(victim.pid, signal.SIGKILL)
        assert load.result().answered_ratio == 1
        server.wait_until_ready()
        successor = server.state().replicas[kill % 2]
        assert successor.instance == victim.instance and successor.pid != victim.pid
