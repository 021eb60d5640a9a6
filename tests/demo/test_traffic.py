import math
import os
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tailwatch.errors import UserError
from tailwatch_cli import traffic
from tests.server.support import lookup, serving, write_model
from tests.support.processes import free_port


def test_a_seed_fixes_the_schedule():
    times = list(traffic.poisson(1000, 10, seed=1))
    assert times == sorted(times) == list(traffic.poisson(1000, 10, seed=1))
    assert len(times) == pytest.approx(10_000, rel=0.05) and times[-1] < 10


def test_a_stall_is_charged_to_every_request_that_it_delays(tmp_path):
    with serving(write_model(tmp_path, "lookup")) as server:
        os.kill(server.process.pid, signal.SIGSTOP)
        threading.Timer(0.8, os.kill, (server.process.pid, signal.SIGCONT)).start()
        count = 2 * traffic.MAX_CONNECTIONS
        load = traffic.measure(server.url, [lookup(), b"?"], [i / 2000 for i in range(count)])
    assert [sample.status for sample in load.samples] == [200, 400] * (count // 2)
    assert min(sample.latency_ms for sample in load.samples) > 400
    assert (load.answered_ratio, load.percentile_ms(99)) == (0.5, math.inf)


def test_a_silent_server_times_out():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/"
        load = traffic.measure(url, [b"{}"], [0, 0.01], timeout_s=0.1)
    assert [sample.status for sample in load.samples] == [traffic.TIMED_OUT] * 2


def test_a_fallback_is_no_answer():
    def reply(listener):
        connection, _ = listener.accept()
        with connection:
            for mark in (b"", b"tailwatch-fallback: model\r\n"):
                connection.recv(1000)
                connection.sendall(b"HTTP/1.1 200 OK\r\n%bcontent-length: 2\r\n\r\n{}" % mark)

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        pool.submit(reply, listener)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        load = traffic.measure(url, [b"{}"], [0, 0.001], timeout_s=30, connections=1)
    assert [sample.status for sample in load.samples] == [200, traffic.FALLBACK]
    assert load.answered_within(30_000) == 1


def test_the_generator_says_when_it_is_the_limit():
    url = f"http://127.0.0.1:{free_port()}/"
    assert traffic.measure(url, [b"{}"], [0] * 5000, connections=5000).generator_limited


def test_traffic_goes_on_through_a_restart(tmp_path):
    model, port, finished = write_model(tmp_path, "lookup"), free_port(), threading.Event()
    schedule = (at_s for at_s in traffic.poisson(50, 200) if not finished.is_set())
    generator = traffic.Generator(f"http://127.0.0.1:{port}/v2/models/lookup/infer", [lookup()])
    with ThreadPoolExecutor() as pool:
        samples = pool.submit(sorted, generator.run(schedule))
        try:
            for _ in range(2):
                with serving(model, port=port):
                    finished.wait(0.5)
        finally:
            finished.set()
    marks = "".join("+" if sample.status == 200 else " " for sample in samples.result())
    assert len(marks.split()) == 2


@pytest.mark.parametrize(
    ("url", "bodies", "times", "cause"),
    [
        ("ftp://127.0.0.1/", [b""], [0], "http://"),
        ("http://127.0.0.1/", [], [0], "no request body"),
        ("http://127.0.0.1/", [b""], [], "Change the rate"),
    ],
)
def test_bad_input(url, bodies, times, cause):
    with pytest.raises(UserError, match=cause):
        traffic.measure(url, bodies, times)
