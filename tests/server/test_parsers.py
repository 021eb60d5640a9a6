"""Every parser on damaged input, and the ways between encodings."""

import gzip
import json
import random
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pytest

from tailwatch_server import grpc_messages as messages
from tailwatch_server.batches import Runner
from tailwatch_server.checking import Checker
from tailwatch_server.forwarding import from_response, to_request
from tailwatch_server.grpc_front import check_message, parse
from tailwatch_server.http import Connection, Front
from tailwatch_server.protocol import BadRequest, Reply
from tailwatch_server.replica import ReplicaSpec
from tailwatch_server.rest import check_body, inflate
from tailwatch_server.tensors import DATATYPES, to_raw
from tests.server.echo import extremes, write_echo, write_onnx
from tests.server.support import lookup, outputs, tensor, write_model

PIECES = [*(bytes([b]) for b in b'[]{},:"-.e09\\ \0\xff\r\n'), b"null", b"1e999", b"9" * 20, b"[]"]
LENGTH = "inference-header-content-length"


def damage(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at = rng.randrange(len(data) + 1)
        new = rng.choice([b"", rng.randbytes(1), rng.choice(PIECES), data[at : at + 9] * 2])
        data[at : at + rng.choice([0, 1, 1, 4])] = new
    return bytes(data)


def checker_and_runner(path):
    runner = Runner(ReplicaSpec("100%", path))
    return Checker(runner.signature), runner


def encodings(checker, arrays):
    """For each encoding: a request, and a function that checks one."""
    specs = checker.signature.inputs
    inputs = [
        tensor(s.name, s.datatype, arrays[s.name].ravel().tolist(), arrays[s.name].shape)
        for s in specs
    ]
    plain = json.dumps({"inputs": inputs, "parameters": {"priority": 2, "timeout": 9}}).encode()
    bare = [{key: each[key] for key in ("name", "datatype", "shape")} for each in inputs]
    raws = [to_raw(arrays[spec.name]) for spec in specs]
    sized = [
        each | {"parameters": {"binary_data_size": len(raw)}}
        for each, raw in zip(bare, raws, strict=True)
    ]
    head = json.dumps({"inputs": sized, "parameters": {"binary_data_output": True}}).encode()

    def over_grpc(body):
        return check_message(checker, parse(messages.InferRequest, body))

    found = {
        "json": (plain, lambda body: check_body(checker, body)[0]),
        "gzip": (
            gzip.compress(plain, mtime=0),
            lambda body: check_body(checker, inflate(body, b"gzip", 9999))[0],
        ),
        "binary": (
            head + b"".join(raws),
            lambda body: check_body(checker, body, b"%d" % len(head))[0],
        ),
        "raw": (
            messages.InferRequest(inputs=bare, raw_input_contents=raws).SerializeToString(),
            over_grpc,
        ),
    }
    if all(DATATYPES[spec.datatype].contents for spec in specs):
        typed = [
            each | {"contents": {DATATYPES[each["datatype"]].contents: whole["data"]}}
            for each, whole in zip(bare, inputs, strict=True)
        ]
        found["typed"] = messages.InferRequest(inputs=typed).SerializeToString(), over_grpc
    return found


@pytest.fixture(scope="module", params=["echo", "lookup"])
def case(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    if request.param == "echo":
        checker, runner = checker_and_runner(write_echo(folder))
        return checker, runner, encodings(checker, extremes())
    checker, runner = checker_and_runner(write_model(folder, "lookup"))
    arrays = {"x": np.array([[1.5, 2]], "f"), "index": np.array([[2, 0]])}
    return checker, runner, encodings(checker, arrays)


def test_a_damaged_request_is_refused_or_answered_as_if_alone_and_harms_no_other(case):
    _, runner, requests = case
    rng, shared = random.Random(0), 0
    for body, check in requests.values():
        good = check(body)
        [expected] = runner.run([good.job]).replies
        assert expected.status == 200
        for _ in range(600):
            with suppress(BadRequest):
                damaged = check(damage(body, rng))
                [alone] = runner.run([damaged.job]).replies
                assert alone.status in (200, 400)
                if damaged.batch_key == good.batch_key:
                    together = runner.run([good.job, damaged.job, good.job]).replies
                    assert together == [expected, alone, expected]
                    shared += 1
    assert shared > 100


def test_encodings_share_a_batch(case):
    _, runner, requests = case
    jobs = [check(body).job for body, check in requests.values()]
    assert runner.run(jobs).replies == [runner.run([job]).replies[0] for job in jobs]


@pytest.mark.parametrize("name", DATATYPES)
def test_a_batch_of_like_requests_keeps_every_value(name, tmp_path):
    kind, array = DATATYPES[name], extremes()[name]
    graph = f"({kind.onnx}[N, K] x) => ({kind.onnx}[N, K] y) {{ y = Identity(x) }}"
    checker, runner = checker_and_runner(write_onnx(tmp_path / "m.onnx", graph))
    bodies = [json.dumps({"inputs": [tensor("x", name, row.tolist(), [1, 3])]}) for row in array]
    done = runner.run([check_body(checker, body.encode())[0].job for body in bodies])
    got = [outputs(json.loads(reply.body))["y"] for reply in done.replies]
    assert np.array_equal(np.array(got, kind.dtype), array)
    if kind.contents:
        values = [v.encode() if name == "BYTES" else v for v in array.ravel().tolist()]
        typed = {"name": "x", "datatype": name, "shape": [2, 3]}
        request = messages.InferRequest(inputs=[typed | {"contents": {kind.contents: values}}])
        [reply] = runner.run([check_message(checker, request).job]).replies
        assert messages.InferResponse.FromString(reply.body).raw_output_contents == [to_raw(array)]


def test_a_forwarded_job_gets_the_same_reply_and_a_damaged_response_an_error(case):
    checker, runner, requests = case
    rng = random.Random(0)
    for body, check in requests.values():
        job = check(body).job
        sent, headers = to_request(job, runner.signature, {"timeout": 5})
        length = headers[LENGTH].encode() if LENGTH in headers else None
        remote, _ = check_body(checker, sent, length)
        assert remote.timeout_ns == 5000
        [reply] = runner.run([remote.job]).replies
        headers = {LENGTH: str(reply.json_bytes)} if reply.json_bytes else {}
        assert from_response(job, 200, headers, reply.body) == runner.run([job]).replies[0]
        damaged = [from_response(job, 200, headers, damage(reply.body, rng)) for _ in range(200)]
        assert {each.status for each in damaged} == {200, 502}


def test_looked_up_features_become_inputs(tmp_path):
    _, runner = checker_and_runner(write_model(tmp_path, "lookup"))
    checker = Checker(runner.signature, ["index"])
    request = {"inputs": [tensor("x", "FP32", [[1, 2], [3, 4]])], "parameters": {"key": 7}}
    checked, _ = check_body(checker, json.dumps(request).encode())
    assert (checked.missing, checked.parameters) == (("index",), {"key": "7"})
    [reply] = runner.run([checker.attach(checked, {"index": [2, 0]}).job]).replies
    assert outputs(json.loads(reply.body))["found"] == [30, 10, 30, 10]
    assert not check_body(checker, lookup())[0].missing
    for stored in (None, [0.5], ["a"], [[1], [2, 3]], [[[1]]], {}):
        with pytest.raises(BadRequest) as raised:
            checker.attach(checked, {"index": stored})
        assert raised.value.status == 502


def converse(front, reads):
    written, connection = [], Connection(front)
    connection.connection_made(
        SimpleNamespace(write=written.append, is_closing=bool, can_write_eof=bool, close=bool)
    )
    for data in reads:
        connection.data_received(data)
    return written


def test_a_remembered_head_changes_nothing():
    def repeat(exchange):
        exchange.reply(200, repr((exchange.target, exchange.headers, exchange.body)).encode())

    rng, seasoned = random.Random(0), Front(lambda _: repeat, 1024)
    head = b"POST /a HTTP/1.1\r\nHost: b\r\n"
    plain = head + b"Content-Length: 5\r\n\r\nhello"
    chunked = head + b"Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n"
    holder = head + b"Content-Length: %d\r\n\r\n" % len(plain)
    for _ in range(3000):
        pieces = [plain, plain * 2, chunked, holder, plain[:-2], damage(plain, rng)]
        reads = rng.choices(pieces, k=4)
        forgetful = Front(lambda _: repeat, 1024)
        forgetful.known_heads = type("Forgetful", (dict,), {"get": lambda *_: None})()
        assert converse(seasoned, reads) == converse(forgetful, reads)
    assert seasoned.known_heads


def test_marks_reach_the_body_and_the_headers():
    reply = Reply(200, b'{"outputs":[]}raw', json_bytes=14)
    front = Front(lambda _: lambda call: call.answer(reply, {"fallback": True, "why": "a\n"}), 99)
    [response] = converse(front, [b"POST / HTTP/1.1\r\n\r\n"])
    head, _, body = response.partition(b"\r\n\r\n")
    assert json.loads(body[:-3])["parameters"] == {"fallback": True, "why": "a\n"}
    assert b"%b: %d\r\n" % (LENGTH.encode(), len(body) - 3) in head
    assert b"tailwatch-fallback: true\r\ntailwatch-why: a%0A\r\n" in head


def test_a_remembered_envelope_changes_nothing(tmp_path):
    seasoned, runner = checker_and_runner(write_model(tmp_path, "mixes_rows"))

    def outcome(checker, body):
        try:
            checked, request_id = check_body(checker, body)
        except BadRequest as error:
            return error.status
        [reply] = runner.run([checked.job]).replies
        facts = checked.rows, checked.priority, checked.timeout_ns, checked.parameters, request_id
        return (reply, facts) if reply.status == 200 else reply.status

    rng, x = random.Random(0), tensor("x", "FP32", [1.5, 2], [1, 2])
    extras = {}, {"parameters": {"priority": 2, "timeout": 9}}, {"id": "a"}, {"data": [1.5, 2]}
    bodies = [json.dumps(extra | {"inputs": [x]}).encode() for extra in extras]
    for _ in range(4000):
        body = rng.choice(bodies)
        body = rng.choice(
            [body, body.replace(b"1.5", b"%d" % rng.randrange(3), 1), damage(body, rng)]
        )
        assert outcome(seasoned, body) == outcome(Checker(runner.signature), body)
    assert seasoned.envelopes
