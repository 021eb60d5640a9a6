import json
import re
from datetime import UTC, datetime, timedelta

import httpx
import pytest

from tailwatch import Client
from tailwatch.api import ActionRequest
from tailwatch.errors import Conflict, NotFound, Unavailable, UserError
from tailwatch_cli.demo.model import train
from tests.support import otlp
from tests.support.processes import TAILWATCH, free_port, running, wait_for
from tests.support.stack import started

CONFIG = """
[[slo]]
service = "steady"
p50_ms = 20
p99_ms = 30

[[slo]]
service = "Steady"
p50_ms = 1

[[target]]
service = "digits"
url = "http://127.0.0.1:{port}"

[[target]]
service = "gone"
url = "http://127.0.0.1:{closed_port}"
"""


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("api"), free_port()
    model = train(folder, hidden=(16,))
    with (
        running(TAILWATCH, "serve", model.path, "--port", port),
        started(folder, CONFIG.format(port=port, closed_port=free_port())) as stack,
    ):
        stack.send_requests(-90, 0, 10, service="steady")
        stack.send_requests(-5, 0, 10, rate=2, service="new")
        stack.send_requests(-900, -800, 10, service="silent")
        stack.send_requests(-300, -20, 10, service="slow")
        stack.send_requests(-20, 0, 50, service="slow")
        wait_for(lambda: [each for each in stack.client.incidents() if each.explanation.causes])
        wait_for(lambda: httpx.get(f"http://127.0.0.1:{port}/v2/health/ready").is_success)
        yield stack


def test_services_come_in_order_of_trouble(stack):
    services = {each.name: each for each in stack.client.services()}
    assert [(name, each.state) for name, each in services.items()] == [
        ("slow", "firing"),
        ("silent", "no_data"),
        ("new", "learning"),
        ("steady", "healthy"),
    ]
    steady = services["steady"]
    measured = steady.recent.p99_ms, steady.usual.p50_ms, steady.rate_per_s
    assert measured == pytest.approx((10, 10, 10), rel=0.03)
    assert [(each.percentile, each.met) for each in steady.objectives] == [(50, True), (99, True)]
    assert services["new"].recent.p99_ms is None


def test_an_slo_that_matches_no_service_is_reported(stack):
    assert stack.client.status().unmatched_slos == ["Steady"]


def test_the_api_docs_load_nothing_from_elsewhere(stack):
    page = httpx.get(f"{stack.url}/docs").text
    assert "://" not in page
    assert httpx.get(stack.url + re.search(r'src="(.*?)"', page)[1]).is_success


def test_latency_over_time_keeps_its_gaps(stack):
    points = stack.client.latency("slow").points
    assert sum(point.requests for point in points) == 3000
    assert points[0].p50_ms is None
    assert {round(point.p50_ms) for point in points if point.requests} == {10, 50}


def test_an_incident_is_in_every_list(stack):
    (incident,) = stack.client.incidents("firing")
    assert stack.client.incidents("resolved") == []
    assert {alert.incident_id for alert in stack.client.alerts()} == {incident.id}
    (pattern,) = stack.client.patterns()
    assert [spike.incident_id for spike in stack.client.spikes(pattern_id=pattern.id)] == [1]
    assert "tailwatch_incidents_firing 1.0" in httpx.get(f"{stack.url}/metrics").text
    assert "/api/v1/incidents" in httpx.get(f"{stack.url}/openapi.json").json()["paths"]


def test_odd_numbers_reach_the_caller_as_strict_json_with_their_digits(stack):
    odd = {"nan": float("nan"), "inf": float("inf"), "big": 2**53 + 1}
    root = otlp.span("GET /healthz", attributes=odd)
    otlp.post(stack.otlp_url, otlp.traces(root)).raise_for_status()
    url = f"{stack.url}/api/v1/traces/{root.trace_id.hex()}"
    wait_for(lambda: httpx.get(url).is_success)
    (found,) = json.loads(httpx.get(url).text, parse_constant=pytest.fail)["spans"]
    assert found["attributes"] == {"nan": "NaN", "inf": "Infinity", "big": "9007199254740993"}
    assert stack.client.trace(root.trace_id.hex().upper()).spans[0].name == "GET /healthz"


def test_the_heatmap_holds_every_request(stack):
    assert sum(map(sum, stack.client.heatmap("slow").requests)) == 3000


def test_an_action_changes_only_what_it_names(stack):
    server = stack.client.server("digits")
    change = {"batching": {"max_wait_ms": 2}}
    request = ActionRequest(service="digits", change=change, revision=server.revision)
    action = stack.client.act(request)
    assert (action.status, action.summary) == ("applied", "batching.max_wait_ms: 0 to 2")
    batching = stack.client.server("digits").policy.batching
    assert (batching.max_size, batching.max_wait_ms) == (server.policy.batching.max_size, 2)
    with pytest.raises(Conflict, match="changed meanwhile"):
        stack.client.act(request)
    with pytest.raises(Conflict, match="already has"):
        stack.client.act(ActionRequest(service="digits", change=change))
    with pytest.raises(UserError, match=r"batching\.max_size"):
        stack.client.act(ActionRequest(service="digits", change={"batching": {"max_size": 0}}))
    assert len(stack.client.actions("digits")) == 1


def test_an_action_that_cannot_be_delivered_is_recorded(stack):
    change = {"routing": "round_robin"}
    with pytest.raises(Unavailable, match="does not answer"):
        stack.client.act(ActionRequest(service="gone", change=change))
    assert [action.status for action in stack.client.actions("gone")] == ["failed"]
    with pytest.raises(NotFound, match=r"\[\[target\]\]"):
        stack.client.act(ActionRequest(service="steady", change=change))


FUTURE = (datetime.now(UTC) + timedelta(days=1)).strftime("%FT%TZ")
REFUSED = {
    "/incidents/99": (404, "no incident 99"),
    f"/incidents/{10**30}": (404, "no incident"),
    "/incidents/one": (422, "incident_id"),
    "/incidents?limit=0": (422, "limit"),
    "/latency": (422, "service"),
    f"/latency?service=a&start={FUTURE}": (400, "start must come before end"),
    "/latency?service=a&start=1990-01-01": (400, "longer than"),
    "/resources?service=a&end=9999-01-01": (400, "2262"),
    "/nothing": (404, "/docs"),
}


@pytest.mark.parametrize(("path", "expected"), REFUSED.items(), ids=range(len(REFUSED)))
def test_bad_calls_name_their_cause(stack, path, expected):
    reply = httpx.get(f"{stack.url}/api/v1{path}")
    assert reply.status_code == expected[0]
    assert expected[1] in reply.json()["detail"]


@pytest.mark.parametrize("headers", [{"origin": "http://evil.example"}, {"host": "evil.example"}])
@pytest.mark.parametrize("path", ["/", "/api/v1/incidents"])
def test_a_page_of_another_origin_is_refused(stack, path, headers):
    assert httpx.get(stack.url + path, headers=headers).status_code == 403


def test_a_huge_body_is_refused(stack):
    assert httpx.post(f"{stack.url}/api/v1/actions", content=b" " * 2**21).status_code == 413


def test_off_loopback_tokens_are_made_and_needed(tmp_path):
    with started(tmp_path, command=(TAILWATCH, "up", "--host", "0.0.0.0")) as stack:
        file = stack.data / "tokens.json"
        secrets = {token["role"]: token["secret"] for token in json.loads(file.read_text())}
        assert file.stat().st_mode & 0o077 == 0
        assert otlp.post(stack.otlp_url, otlp.traces(otlp.span())).status_code == 401
        for token in (None, secrets["ingest"]):
            with pytest.raises(UserError, match="viewer"):
                Client(stack.url, token).services()
        viewer = Client(stack.url, secrets["viewer"])
        assert viewer.services() == []
        with pytest.raises(UserError, match="operator"):
            viewer.accept(1)
