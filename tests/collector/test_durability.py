"""Whatever is acknowledged is stored exactly once, through restarts, kills and a full disk."""

import random
import resource
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.collector.harness import RunningCollector
from tests.support import otlp
from tests.support.processes import wait_for


def test_a_retry_is_stored_once_across_a_restart_and_seq_never_falls(tmp_path):
    export = otlp.traces(*[otlp.span() for _ in range(100)])
    collector = RunningCollector(tmp_path)
    with collector:
        assert [otlp.post(collector.url, export).status_code for _ in range(2)] == [200, 200]
    assert collector.process.exitcode == 0
    assert len(collector.rows("spans")) == 100
    with collector:
        assert otlp.post(collector.url, export).status_code == 200
        otlp.post(collector.url, otlp.metrics(otlp.gauge("load", 1.0)))
    assert len(collector.rows("spans")) == 100
    collector.folder.hot.unlink()
    with collector:
        otlp.post(collector.url, otlp.traces(otlp.span("later")))
    [later] = collector.rows("spans", "name = 'later'")
    assert later["seq"] > collector.tables["metrics"].position() > 1


@pytest.mark.parametrize("kills", [3, pytest.param(50, marks=pytest.mark.slow)])
def test_kills_under_load_lose_and_double_nothing(tmp_path, kills):
    done = threading.Event()

    def send():
        acknowledged = []
        with httpx.Client() as client:
            while not done.is_set():
                spans = [otlp.span() for _ in range(50)]
                export = otlp.traces(*spans)
                wait_for(lambda e=export: otlp.post(collector.url, e, client=client).is_success)
                acknowledged += [span.span_id.hex() for span in spans]
        return acknowledged

    rng = random.Random(kills)
    with RunningCollector(tmp_path) as collector, ThreadPoolExecutor() as pool:
        senders = [pool.submit(send) for _ in range(4)]
        try:
            for _ in range(kills):
                time.sleep(rng.uniform(0.2, 1.5 if kills < 10 else 5))
                collector.kill()
                collector.start()
        finally:
            done.set()
        acknowledged = [span_id for sender in senders for span_id in sender.result()]
    assert acknowledged
    assert sorted(row["span_id"] for row in collector.rows("spans")) == sorted(acknowledged)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_disk_that_takes_no_more_gives_503_and_recovers_alone(tmp_path):
    before, during = (otlp.traces(otlp.span(name)) for name in ("before", "during"))
    with RunningCollector(tmp_path) as collector:
        otlp.post(collector.url, before).raise_for_status()
        usual = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.prlimit(collector.process.pid, resource.RLIMIT_FSIZE, (1, usual[1]))
        for _ in range(2):
            reply = otlp.post(collector.url, during, json=True)
            assert (reply.status_code, reply.headers["retry-after"]) == (503, "1")
            assert "Cannot write to the data folder" in reply.json()["message"]
        assert httpx.get(f"{collector.url}/readyz").status_code == 503
        resource.prlimit(collector.process.pid, resource.RLIMIT_FSIZE, usual)
        assert otlp.post(collector.url, during).status_code == 200
        assert httpx.get(f"{collector.url}/readyz").status_code == 200
    assert [row["name"] for row in collector.rows("spans")] == ["before", "during"]
