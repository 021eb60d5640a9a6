"""`tailwatch agent` as a process, and its buffer."""

import json
import logging
import os
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
import httpx
import pytest
import trustme

from tailwatch.config import Config
from tailwatch.config.agent import Agent
from tailwatch.errors import Unavailable, UserError
from tailwatch_collector.agent import backlog, ports
from tailwatch_collector.agent.upstream import Upstream
from tailwatch_collector.otlp.signals import METRICS, TRACES
from tests.support import otlp
from tests.support.processes import TAILWATCH, free_port, run_cli, running, wait_for
from tests.support.stack import Stack

SECRET = "a-token-of-some-length"


def test_the_agent_samples_and_relays_and_outlives_the_collector(tmp_path):
    (tmp_path / "tailwatch.toml").write_text(
        f"[collector]\nsample_host = false\nmax_body_bytes = 100000\n"
        f'[[token]]\nname = "edge"\nrole = "ingest"\nsecret = "{SECRET}"\n'
    )
    (edge := tmp_path / "edge").mkdir()
    centre, http_port, grpc_port = Stack(tmp_path), free_port(), free_port()
    url = f"http://127.0.0.1:{http_port}"
    command = [TAILWATCH, "agent", "--otlp", centre.otlp_url, "--host-name", "edge-1"]
    command += [
        "--environment",
        "prod",
        "--otlp-http-port",
        http_port,
        "--otlp-grpc-port",
        grpc_port,
    ]
    env = os.environ | {"TAILWATCH_AGENT__OTLP_TOKEN": SECRET}

    def sql(query):
        return json.loads(run_cli("sql", query, "--format", "json", cwd=tmp_path).stdout or "[]")

    with (
        (log := edge / "log").open("w") as stderr,
        running(*command, cwd=edge, env=env, stderr=stderr) as agent,
        grpc.insecure_channel(f"127.0.0.1:{grpc_port}", [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        export = channel.unary_unary(f"/{TRACES.grpc_service}/Export")
        wait_for(lambda: httpx.get(f"{url}/readyz").is_success, 90)
        wait_for(lambda: "does not answer" in log.read_text())  # It has samples to keep.
        refused = otlp.post(url, otlp.traces(otlp.span("refused")))
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        with pytest.raises(grpc.RpcError) as error:
            export(otlp.traces(otlp.span("refused")).SerializeToString())
        assert error.value.code() == grpc.StatusCode.UNAVAILABLE
        before_ns = otlp.span().end_time_unix_nano

        with running(TAILWATCH, "up", *centre.flags, cwd=tmp_path):
            wait_for(lambda: httpx.get(f"{centre.otlp_url}/readyz").is_success, 90)
            mixed = otlp.traces(otlp.span("by http"), otlp.span(duration_ms=-1))
            direct = otlp.post(
                centre.otlp_url, mixed, headers={"authorization": f"Bearer {SECRET}"}
            )
            assert otlp.post(url, mixed).content == direct.content != b""
            named = otlp.traces(otlp.span("by json"), host="its own")
            assert otlp.post(url, named, json=True).is_success
            assert export(otlp.traces(otlp.span("by grpc")).SerializeToString()) == b""
            assert otlp.post(url, otlp.traces(otlp.span("x" * 200_000))).status_code == 413
            kept = (
                f"SELECT DISTINCT host, environment FROM metrics WHERE time_ns < {before_ns} "
                "AND (SELECT count(*) FROM spans) >= 3"
            )
            assert wait_for(lambda: sql(kept), 90, 1) == [{"host": "edge-1", "environment": "prod"}]
            names = sql("SELECT name FROM spans ORDER BY name")
            assert [row["name"] for row in names] == ["by grpc", "by http", "by json"]
            hosts = sql("SELECT name, host FROM spans WHERE name <> 'by http' ORDER BY name")
            assert [row["host"] for row in hosts] == ["edge-1", "its own"]
        agent.terminate()
        assert agent.wait(30) == 0
    assert SECRET not in log.read_text()
    assert "Traceback" not in log.read_text()


def test_the_agent_loads_no_heavy_library():
    code = "import sys, tailwatch_cli.main, tailwatch_collector.agent.service; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"pyarrow", "numpy", "pandas", "duckdb", "deltalake"} & set(loaded.stdout.split())


def test_a_full_backlog_drops_the_oldest_and_sends_the_rest_in_order(monkeypatch):
    monkeypatch.setattr(backlog, "RETRY_S", 0.01)
    tried, is_up, taken = threading.Event(), threading.Event(), []

    def post(body):
        tried.set()
        if not is_up.is_set():
            raise Unavailable
        taken.append(body)
        return {}

    with closing(backlog.Backlog(post, capacity_bytes=3)) as samples:
        samples.offer(b"a")
        assert tried.wait(30)
        for letter in b"bcdefg":
            samples.offer(bytes([letter]))
        is_up.set()
        wait_for(lambda: b"".join(taken) == b"aefg")


@contextmanager
def answering(status, body=b"", media="text/html", certificate=None):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response(status if self.path == "/v1/metrics" else 418)
            self.send_header("content-type", media)
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            certificate.configure_cert(context)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http{'s' * bool(certificate)}://127.0.0.1:{server.server_port}"
        server.shutdown()


ANSWERS = {
    "a login page": (200, b"<html>", "not in OTLP"),
    "the dashboard's port": (404, b"Not found", "4318"),
    "a redirect": (302, b"", "answers 302"),
    "a wrong token": (401, b"", "TAILWATCH_AGENT__OTLP_TOKEN"),
    "a proxy's fault": (502, b"<html>", "answers 502"),
}


@pytest.mark.parametrize(("status", "body", "said"), ANSWERS.values(), ids=ANSWERS)
def test_only_the_collectors_own_yes_is_an_acknowledgement(status, body, said):
    with answering(status, body) as url, pytest.raises(UserError, match=said):
        Upstream(Agent(otlp=f"{url}/v1/traces")).post(METRICS, b"")


def test_a_private_certificate_needs_its_signer(tmp_path):
    signer = trustme.CA()
    signer.cert_pem.write_to_path(pem := tmp_path / "ca.pem")
    with answering(200, certificate=signer.issue_cert("127.0.0.1")) as url:
        assert Upstream(Agent(otlp=url, ca_file=pem)).post(METRICS, b"") == {}
        with pytest.raises(Unavailable, match="--ca-file"):
            Upstream(Agent(otlp=url)).post(METRICS, b"")
        with pytest.raises(UserError, match="Cannot use"):
            Upstream(Agent(otlp=url, ca_file=tmp_path / "absent.pem"))


@pytest.fixture
def config(monkeypatch):
    """With free ports as the default ones."""
    numbers = {ports.HTTP: free_port(), ports.GRPC: free_port()}
    for setting, number in numbers.items():
        monkeypatch.setattr(Config.model_fields[setting], "default", number)
    return Config(**numbers)


def test_a_busy_default_port_is_done_without_and_a_chosen_one_is_an_error(config, caplog):
    elsewhere = httpx.URL(f"http://127.0.0.1:{free_port()}")
    with socket.create_server(("127.0.0.1", config.otlp_http_port)):
        with caplog.at_level(logging.WARNING):
            [(setting, listener)] = ports.open_ports(config, elsewhere, set()).items()
        listener.close()
        assert setting == ports.GRPC
        assert "--otlp-http-port" in caplog.text
        with pytest.raises(UserError, match=r"in use.*--no-relay"):
            ports.open_ports(config, elsewhere, {ports.HTTP})


def test_the_agent_never_takes_the_place_of_its_collector(config):
    itself = httpx.URL(f"http://localhost:{config.otlp_http_port}")
    assert ports.open_ports(config, itself, set()) == {}
    with pytest.raises(UserError, match="left to the collector"):
        ports.open_ports(config, itself, {ports.HTTP})


def test_the_relay_is_not_opened_to_the_network_without_a_token(config):
    with pytest.raises(UserError, match=r"\[\[token\]\]"):
        ports.open_ports(config.model_copy(update={"host": "0.0.0.0"}), httpx.URL(""), set())
