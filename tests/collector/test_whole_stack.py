"""One `tailwatch up` behind TLS and tokens: every port, its own calls, and awkward values."""

import json
import math
import ssl
import subprocess

import grpc
import httpx
import pytest
import trustme

import tailwatch
from tailwatch_collector.otlp.signals import TRACES
from tests.support import otlp
from tests.support.processes import TAILWATCH, run_cli, running, wait_for
from tests.support.stack import Stack

SECRETS = {role: role * 4 for role in ("ingest", "viewer")}
CONFIG = '[tls]\ncert = "cert.pem"\nkey = "key.pem"\n' + "".join(
    f'[[token]]\nname = "{role}"\nrole = "{role}"\nsecret = "{secret}"\n'
    for role, secret in SECRETS.items()
)


def bearer(role):
    return {"authorization": f"Bearer {SECRETS[role]}"}


def certify(folder):
    """The certificate is not for 127.0.0.1, where tailwatch calls itself."""
    authority = trustme.CA()
    issued = authority.issue_cert("localhost")
    authority.cert_pem.write_to_path(folder / "ca.pem")
    issued.cert_chain_pems[0].write_to_path(folder / "cert.pem")
    issued.private_key_pem.write_to_path(folder / "key.pem")
    (folder / "tailwatch.toml").write_text(CONFIG)


@pytest.fixture(scope="module")
def up(tmp_path_factory):
    stack = Stack(tmp_path_factory.mktemp("tls"))
    certify(stack.folder)
    options = {"cwd": stack.folder, "stdout": subprocess.PIPE, "text": True}
    with running(TAILWATCH, "up", *stack.flags, **options) as stack.process:
        stack.printed = stack.process.stdout.readline() + stack.process.stdout.readline()
        yield stack
    stack.process.stdout.close()


@pytest.fixture
def https(up):
    trust = ssl.create_default_context(cafile=up.folder / "ca.pem")
    with httpx.Client(verify=trust, timeout=30) as client:
        yield client


def sql(up, query):
    with tailwatch.connect(up.data) as db:
        return db.sql(query).fetchall()


def test_the_printed_addresses_use_the_name_in_the_certificate(up):
    for port in (up.port, up.otlp_port, up.grpc_port):
        assert f"https://localhost:{port}" in up.printed
    with pytest.raises(httpx.TransportError):
        httpx.get(f"{up.otlp_url}/readyz")


def test_an_export_sent_on_both_ports_counts_once_in_sql_and_percentiles(up, https):
    export = otlp.traces(*[otlp.span() for _ in range(100)], service="twice")
    url = f"https://localhost:{up.otlp_port}"
    otlp.post(url, export, headers=bearer("ingest"), client=https).raise_for_status()
    trust = grpc.ssl_channel_credentials((up.folder / "ca.pem").read_bytes())
    export.MergeFrom(otlp.traces(otlp.span(), service="marker"))
    with grpc.secure_channel(f"localhost:{up.grpc_port}", trust) as channel:
        call = channel.unary_unary(f"/{TRACES.grpc_service}/Export")
        assert call(export.SerializeToString(), 30, tuple(bearer("ingest").items())) == b""
    wait_for(lambda: sql(up, "FROM latency_1m WHERE service = 'marker'"), every_s=0.5)
    assert sql(up, "SELECT count(*) FROM requests WHERE service = 'twice'") == [(100,)]
    assert sql(up, "SELECT sum(\"count\") FROM latency_1m WHERE service = 'twice'") == [(100,)]
    assert https.get(f"{url}/metrics").status_code == 401
    assert "duplicate_items" in https.get(f"{url}/metrics", headers=bearer("viewer")).text


def test_the_dashboard_reaches_its_own_api(up, https):
    navigation = {
        "output": "page.children",
        "outputs": {"id": "page", "property": "children"},
        "inputs": [{"id": "url", "property": "pathname", "value": "/incidents/999"}],
    }
    url = f"https://localhost:{up.port}"
    page = https.post(f"{url}/_dash-update-component", json=navigation, headers=bearer("viewer"))
    assert "999" in page.text
    assert "No answer" not in page.text
    with tailwatch.Client(url, SECRETS["viewer"], ca_file=str(up.folder / "ca.pem")) as client:
        assert client.incidents() == []


def test_numbers_that_json_cannot_hold_keep_their_meaning(up, https):
    awkward = {"nan": math.nan, "inf": math.inf, "big": 9007199254740993}
    for export in (
        otlp.traces(otlp.span(attributes=awkward), service="awkward"),
        otlp.metrics(otlp.gauge("awkward", 40, math.nan, 60, math.inf)),
    ):
        url = f"https://localhost:{up.otlp_port}"
        otlp.post(url, export, json=True, headers=bearer("ingest"), client=https).raise_for_status()
    mean = "SELECT avg(value) FROM metrics WHERE name = 'awkward'"
    wait_for(lambda: sql(up, mean) != [(None,)], every_s=0.5)
    assert sql(up, mean) == [(50,)]
    query = "SELECT attributes, attributes->>'big' FROM spans WHERE service = 'awkward'"
    [(attributes, big)] = wait_for(lambda: sql(up, query), every_s=0.5)
    assert big == "9007199254740993"
    assert json.loads(attributes, parse_constant=pytest.fail)["inf"] == "Infinity"


def test_a_key_of_another_certificate_is_refused_at_the_start(tmp_path):
    certify(tmp_path)
    trustme.CA().private_key_pem.write_to_path(tmp_path / "key.pem")
    done = run_cli("up", *Stack(tmp_path).flags, cwd=tmp_path)
    assert done.returncode == 1
    assert "Set tls.cert to" in done.stderr
    assert "Traceback" not in done.stderr
