"""The front's own sockets, its refusals under overload, and TLS."""

import asyncio
import os
import socket
import ssl
import sys
import time
from collections import Counter
from functools import partial

import grpc
import httpx
import pytest
import trustme
import uvloop
from prometheus_client.parser import text_string_to_metric_families

from tailwatch_cli import traffic
from tailwatch_server.grpc_front import SERVICE
from tailwatch_server.http import Front
from tests.server.support import lookup, outputs, puppet, serving, write_model, write_puppet
from tests.support.processes import TAILWATCH, free_port, running, wait_for


def with_front(handle, talk):
    """Runs `talk(client)` in a thread. It may hold the loop up with `pause(work)`."""

    async def main():
        loop, listener = asyncio.get_running_loop(), socket.create_server(("127.0.0.1", 0))
        address, front = listener.getsockname(), Front(lambda _: handle, 1 << 26)
        accepting = asyncio.create_task(front.serve(listener, lambda: None, None))
        await asyncio.sleep(0)
        with socket.create_connection(address, timeout=30) as client:
            await asyncio.to_thread(talk, client, loop.call_soon_threadsafe)
        accepting.cancel()
        await front.drain(0)

    uvloop.run(main())


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux tells.")
def test_a_request_begins_when_it_reached_the_socket():
    seen = []

    def handle(exchange):
        seen.append(exchange)
        exchange.reply(200, b"")

    def talk(client, pause):
        def send_unread():
            client.sendall(b"POST / HTTP/1.1\r\n\r\n")
            time.sleep(0.1)

        def stamped():  # Linux takes a moment to begin stamping.
            pause(send_unread)
            client.recv(999)
            return seen[-1].read_ns - seen[-1].received_ns >= 100_000_000

        wait_for(stamped)

    began_ns = time.monotonic_ns()
    with_front(handle, talk)
    assert began_ns < seen[-1].began_ns == seen[-1].received_ns


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux tells.")
def test_what_came_before_the_clock_was_set_is_not_old(monkeypatch):
    """Not all of it is read in the next turn: a connection may be paused, or not yet accepted."""
    seen, wall_ns = [], time.time_ns

    def handle(exchange):
        seen.append(exchange)
        exchange.reply(200, b"")

    def talk(client, _):
        def ask():
            client.sendall(b"POST / HTTP/1.1\r\n\r\n")
            client.recv(999)
            return seen[-1].received_ns < seen[-1].read_ns

        wait_for(ask)
        monkeypatch.setattr(time, "time_ns", lambda: wall_ns() + 3600 * 10**9)
        ask()
        ask()

    began_ns = time.monotonic_ns()
    with_front(handle, talk)
    assert all(began_ns < each.received_ns <= each.read_ns for each in seen)


def test_a_large_exchange_is_whole_before_the_connection_closes():
    body, replies = bytes(range(256)) * 80_000, []

    def talk(client, _):
        head = b"POST / HTTP/1.1\r\nconnection: close\r\ncontent-length: %d\r\n\r\n" % len(body)
        client.sendall(head + body)
        with client.makefile("rb") as stream:
            replies.append(stream.read())

    with_front(lambda exchange: exchange.reply(200, exchange.body), talk)
    assert replies[0].partition(b"\r\n\r\n")[2] == body


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux pins a process.")
def test_on_one_core_every_refusal_of_an_overload_is_counted(tmp_path):
    pin = partial(os.sched_setaffinity, 0, {max(os.sched_getaffinity(0))})
    with serving(write_puppet(tmp_path / "slow"), preexec_fn=pin) as server:
        server.change({"batching": {"max_size": 1}, "deadline_ms": 300})
        server.infer(puppet(40))
        load = traffic.measure(server.url, [puppet(40)], traffic.poisson(500, 1), timeout_s=60)
        statuses = Counter(sample.status for sample in load.samples)
        families = text_string_to_metric_families(server.http.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples]
        counted = sum(s.value for s in samples if s.labels.get("outcome") == "overloaded")
        assert set(statuses) <= {200, 503, 504} and counted == statuses[503] > 100
        wait_for(lambda: server.infer(puppet(40)).status_code == 200)


def test_with_a_certificate_both_ports_take_only_tls(tmp_path):
    authority, port, grpc_port = trustme.CA(), free_port(), free_port()
    issued = authority.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    issued.private_key_pem.write_to_path(tmp_path / "key.pem")
    (tmp_path / "tailwatch.toml").write_text('[tls]\ncert = "cert.pem"\nkey = "key.pem"\n')
    authority.configure_trust(trust := ssl.create_default_context())
    flags = "--port", port, "--grpc-port", grpc_port, "--state-dir", tmp_path / "state"
    with (
        running(TAILWATCH, "serve", write_model(tmp_path, "lookup"), *flags, cwd=tmp_path),
        httpx.Client(base_url=f"https://127.0.0.1:{port}", verify=trust, timeout=60) as http,
    ):
        wait_for(lambda: http.get("/v2/health/ready").is_success, timeout_s=60)
        for headers in ({}, {}, {"connection": "close"}):
            reply = http.post("/v2/models/lookup/infer", content=lookup(), headers=headers)
            assert outputs(reply.json())["twice"] == [2, 4]
        with pytest.raises(httpx.TransportError):
            httpx.get(f"http://127.0.0.1:{port}/v2/health/live", trust_env=False)
        credentials = grpc.ssl_channel_credentials(authority.cert_pem.bytes())
        with grpc.secure_channel(f"127.0.0.1:{grpc_port}", credentials) as channel:
            assert channel.unary_unary(f"/{SERVICE}/ServerLive")(b"", timeout=60) == b"\x08\x01"
