"""`tailwatch up` between a made-up vLLM and the real node_exporter and Prometheus."""

import json
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import httpx
import numpy as np
import psutil
import pytest

import tailwatch
from tailwatch.conventions import Metric
from tests.prometheus.fleet import Vllm
from tests.prometheus.servers import exporting
from tests.support import stack as stacks
from tests.support.processes import free_port, running, wait_for
from tests.support.programs import program
from tests.support.receiver import receiving

DASHBOARD = Path(__file__).parents[2] / "deploy" / "grafana-dashboard.json"
VARIABLES = {"$environment": ".*", "$service": ".*", "$percentile": "p99", "$__rate_interval": "1m"}
ODD_NAME = 'a "b"\\\n' + "c" * 300


class Replica(Vllm):
    """Serves 40 requests a second."""

    def __init__(self):
        super().__init__()
        self.queue_s, self._until_s = 0, time.monotonic()
        self._random = np.random.default_rng(0)

    def __call__(self, _request):
        count = int((time.monotonic() - self._until_s) * 40)
        self._until_s += count / 40
        return self.serve(self._random.lognormal(-1, 0.2, count), self.queue_s)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    programs = program("prometheus"), program("prometheus-node-exporter", "node_exporter")
    folder, replicas = tmp_path_factory.mktemp("site"), [Replica(), Replica()]
    prometheus, node = (f"127.0.0.1:{free_port()}" for _ in range(2))
    with ExitStack() as parts:
        servers = [parts.enter_context(exporting(replica)) for replica in replicas]
        receiver = parts.enter_context(receiving())
        jobs = {"llm": [each.address for each in servers], "node": [node], "prom": [prometheus]}
        config = "".join(
            f'[[scrape]]\nservice = "{name}"\ntargets = {json.dumps(targets)}\ninterval_s = 1\n'
            for name, targets in jobs.items()
        )
        config += '[[slo]]\nservice = "llm"\np90_ms = 1000\np99_ms = 2000\n'
        config += f'[[webhook]]\nurl = "{receiver.url}"\n'
        stack = parts.enter_context(
            stacks.started(folder, config + "[collector]\nsample_host = false")
        )
        job = {"job_name": "tailwatch", "scrape_interval": "1s"}
        job["static_configs"] = [{"targets": [f"127.0.0.1:{stack.port}"]}]
        (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
        flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb"]
        quiet = {"cwd": folder, "stderr": subprocess.DEVNULL}
        parts.enter_context(
            running(programs[0], *flags, f"--web.listen-address={prometheus}", **quiet)
        )
        # Debian's build would ask systemd, by D-Bus.
        only = [
            "cpu",
            "meminfo",
            "uname",
            "diskstats",
            "netstat",
            "pressure",
            "schedstat",
            "vmstat",
        ]
        collectors = ["--collector.disable-defaults", *(f"--collector.{name}" for name in only)]
        parts.enter_context(
            running(programs[1], *collectors, f"--web.listen-address={node}", **quiet)
        )
        yield SimpleNamespace(**locals())


def sql(site, query):
    with tailwatch.connect(site.stack.data) as connection:
        return connection.sql(query).fetchall()


def promql(site, query):
    reply = httpx.get(f"http://{site.prometheus}/api/v1/query", params={"query": query})
    assert reply.status_code in (200, 503), reply.text
    return reply.is_success and reply.json()["data"]["result"]


def test_the_real_node_exporter_reaches_the_replicas_on_its_host(site):
    def readings():
        found = {each.name: each.values for each in site.stack.client.resources("llm")}
        return Metric.HOST_CPU in found and found

    found = wait_for(readings, 90, 0.5)
    assert all(0 <= value <= 1 for value in found[Metric.HOST_CPU])
    memory = psutil.virtual_memory()
    assert found[Metric.HOST_MEMORY][-1] == pytest.approx(memory.percent / 100, abs=0.25)
    assert Metric.REPLICA_WAITING in found and Metric.GPU not in found
    stored = "SELECT DISTINCT name FROM metrics WHERE service = 'node'"
    assert len(wait_for(lambda: sql(site, stored))) < 40


def test_the_real_prometheus_is_a_target_with_every_type(site):
    types = "SELECT DISTINCT type FROM metrics WHERE service = 'prom'"
    wait_for(lambda: len(sql(site, types)) == 4, 60, 0.5)


def test_a_replica_that_turns_slow_pages_and_is_named(site):
    client = site.stack.client
    wait_for(lambda: any(s.recent.requests > 500 for s in client.services()), 90, 0.5)
    [service] = client.services()
    assert service.recent.p50_ms == pytest.approx(368, rel=0.2)
    assert not site.receiver.notices

    site.replicas[1].queue_s = 3
    wait_for(lambda: site.receiver.statuses == ["firing"], 90)

    def cause():
        causes = client.incidents()[0].explanation.causes
        return causes and (causes[0].kind, causes[0].instance)

    wait_for(lambda: cause() == ("queue.overload", site.servers[1].address), 60, 0.5)
    assert any(point.p50_ms for point in client.latency("llm").points)
    assert wait_for(lambda: promql(site, 'tailwatch_service_state{state="firing"} == 1'))


def test_every_query_of_the_grafana_dashboard_has_data(site):
    site.stack.send_requests(-50, 0, ms=20, service=ODD_NAME)
    panels = json.loads(DASHBOARD.read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    assert len(queries) > 10
    for query in queries:
        for variable, value in VARIABLES.items():
            query = query.replace(variable, value)
        wait_for(lambda query=query: promql(site, query), 60, 0.5)

    [baseline] = wait_for(
        lambda: promql(site, 'tailwatch_service_baseline_seconds{service!="llm",percentile="p50"}')
    )
    assert float(baseline["value"][1]) == pytest.approx(0.02, rel=0.05)
    name = baseline["metric"]["service"]
    assert name.startswith('a "b"\\ ccc') and len(name) <= 128
