"""Whatever is acknowledged is stored exactly once, through restarts, kills and a full disk."""

import os
import random
import resource
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import pytest

import tailwatch
from tests.collector.harness import RunningCollector
from tests.support import otlp
from tests.support.processes import has_ended, wait_for
from tests.support.stack import started

ROOT = Path(__file__).parents[2]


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


COUNTS = """SELECT (SELECT count(*) FROM spans), (SELECT count(*) FROM requests),
    (SELECT sum("count") FROM latency_1m)"""


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("kills", [2, pytest.param(50, marks=pytest.mark.slow)])
def test_kills_under_load_lose_and_double_nothing(tmp_path, kills):
    done, rng = threading.Event(), random.Random(kills)

    def send():
        acknowledged, last = [], []
        with httpx.Client() as client:
            while not done.wait(0.05):
                roots = [otlp.span() for _ in range(20)]
                spans = [otlp.span("model", parent=r, kind="internal") for r in roots] + roots
                export = otlp.traces(*last[:10], *spans)  # As a relay re-batches what timed out.
                wait_for(lambda e=export: otlp.post(up.otlp_url, e, client=client).is_success, 120)
                acknowledged += [span.span_id.hex() for span in spans]
                last = rng.sample(spans, len(spans))
        return acknowledged

    def part(port):
        with suppress(StopIteration, psutil.NoSuchProcess):
            return up.part(port)

    def counts():
        with tailwatch.connect(up.data) as db:
            return db.sql(COUNTS).fetchall()[0]

    with started(tmp_path) as up, ThreadPoolExecutor() as pool:
        senders = [pool.submit(send) for _ in range(3)]
        ports = [up.port, up.grpc_port] * (kills // 2)
        try:
            for port in rng.sample(ports, kills):
                victim = wait_for(lambda port=port: part(port), 120)
                if rng.random() < 0.8:  # The others die as they start.
                    wait_for(lambda: httpx.get(f"{up.url}/readyz").is_success, 120)
                time.sleep(rng.uniform(0.2, 1.5 if kills < 10 else 4))
                victim.kill()
                wait_for(lambda victim=victim: has_ended(victim))
        finally:
            done.set()
        acknowledged = sorted(span_id for sender in senders for span_id in sender.result())
        requests = len(acknowledged) // 2
        wait_for(lambda: (counts()[2] or 0) >= requests, 120, every_s=0.5)
    assert counts() == (2 * requests, requests, requests)
    with tailwatch.connect(up.data) as db:
        stored = db.sql("SELECT span_id FROM spans ORDER BY 1").fetchall()
        assert [span_id for (span_id,) in stored] == acknowledged
        assert db.sql("SELECT count(DISTINCT span_id) FROM requests").fetchall() == [(requests,)]


def test_a_full_file_system_gives_503_loses_nothing_and_recovers_alone(tmp_path):
    """Runs `fill_a_disk` where a small tmpfs is mounted, in a mount namespace of its own."""
    script = 'mount -t tmpfs -o size=24m tmpfs "$0" && exec "$@"'
    mounted = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, tmp_path]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"]).returncode:
        pytest.skip("needs Linux user namespaces, to mount a tmpfs")
    code = f"from tests.collector.test_durability import *; fill_a_disk(Path({str(tmp_path)!r}))"
    subprocess.run([*mounted, sys.executable, "-c", code], check=True, cwd=ROOT)


def fill_a_disk(disk):
    acknowledged = []

    def post():
        spans = [otlp.span(attributes={"noise": os.urandom(200).hex()}) for _ in range(100)]
        status = otlp.post(collector.url, otlp.traces(*spans)).status_code
        assert status in (200, 503)
        if status == 200:
            acknowledged.extend(span.span_id.hex() for span in spans)
        return status

    with RunningCollector(disk / "data") as collector:
        for restart in (False, True):
            assert [post() for _ in range(5)] == [200] * 5
            with suppress(OSError):
                (disk / "ballast").write_bytes(bytes(32 << 20))
            wait_for(lambda: post() == 503)
            assert [post() for _ in range(3)] == [503] * 3
            if restart:
                collector.kill()
                collector.start()
                wait_for(lambda: post() == 503)
            (disk / "ballast").unlink()
            wait_for(lambda: post() == 200)
            collector.sealed("spans", count=len(acknowledged))
    stored = [row["span_id"] for row in collector.rows("spans")]
    assert len(stored) == len(set(stored))
    assert set(stored) >= set(acknowledged)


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
