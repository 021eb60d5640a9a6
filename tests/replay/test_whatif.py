"""What-if on stored records: finding the record, the API, the command, and a real server."""

import json
from contextlib import suppress

import pytest
from starlette.testclient import TestClient

from tailwatch import Client, api
from tailwatch.errors import NotFound, UserError
from tailwatch.replay_record import SPAN_NAME
from tailwatch_analyzer.api.app import create_app
from tailwatch_analyzer.moments import at_second
from tailwatch_analyzer.replay import stored
from tailwatch_analyzer.replay.answer import answer
from tailwatch_cli import traffic
from tailwatch_cli.commands.whatif import _change
from tailwatch_store.control.models import Incident
from tests.analyzer.made_up import Rig, span, table
from tests.replay.recording import EPOCH_S, Served, one_slow
from tests.server.support import puppet, serving, write_puppet
from tests.support.processes import run_cli, wait_for
from tests.support.stack import started

LEAST = {"routing": "least_outstanding"}
SLOS = [{"service": "fraud", "p99_ms": 40}, {"service": "fraud", "route": "/x", "p99_ms": 1}]


def moment(second):
    return at_second(EPOCH_S + second)


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    rig = Rig(tmp_path_factory.mktemp("data"), slo=SLOS)
    spans = [
        span(SPAN_NAME, 0, 0, kind="internal", attributes=attributes, service=service)
        | {"start_ns": first_us * 1000, "end_ns": last_us * 1000}
        for service, served in (("fraud", Served(service_ms=one_slow)), ("web", Served(seconds=2)))
        for first_us, last_us, attributes in served.chunks(service)
    ]
    rig.analyzer.telemetry.spans.append(table(spans), 1)
    times = dict.fromkeys(("ended_at", "last_data_at", "opened_at"), moment(7))
    texts = dict.fromkeys(("environment", "summary", "advice", "type", "severity"), "")
    about = {"service": "fraud", "services": ["fraud"], "explanation": {}}
    with rig.analyzer.control.write() as records:
        records.add(Incident(started_at=moment(3), **times, **texts, **about))
    return rig


def question(rig, **asked):
    request = api.WhatIfRequest(**{"service": "fraud"} | asked)
    return stored.question(rig.analyzer.telemetry, rig.analyzer.control, rig.config.slo, request)


def test_an_incident_gives_the_service_and_the_times(rig):
    found = answer(*question(rig, service=None, incident_id=1, changes=[LEAST]))
    assert (found.service, found.start) == ("fraud", moment(3))
    assert moment(7.9) < found.end <= moment(8)
    assert found.slo_ms == {99: 40} and found.check.reproduced
    assert (found.unchanged.meets_slo, found.predictions[0].meets_slo) == (False, True)


def test_a_window_says_what_it_lacks(rig, monkeypatch):
    wide = question(rig, start=moment(-60), end=moment(60)).record
    assert [note.split()[4] for note in wide.notes] == ["before", "after"]
    monkeypatch.setattr(stored, "MOST_REQUESTS", 1000)
    cut = question(rig).record
    assert cut.requests == 200 and "Only the last 200" in cut.notes[0]
    with pytest.raises(UserError, match=r"more than 500 requests.*Start at"):
        question(rig, start=moment(0), traffic=2)


MISTAKES = {
    "Name the service: there are 'fraud', 'web'": {"service": None},
    "no replay record of 'frod'. These have one: 'fraud', 'web'": {"service": "frod"},
    "in the environment 'prod'": {"environment": "prod"},
    "Only `tailwatch serve` sends one": {"start": moment(100), "end": moment(200)},
    "start must come before the end": {"start": moment(5), "end": moment(1)},
    "at most an hour": {"start": moment(-7200)},
    "There is no incident 2": {"incident_id": 2},
    "A search needs an SLO": {"service": "web", "search": True},
    "max_queue: Input should be": {"changes": [LEAST, {"max_queue": 0}]},
}


@pytest.mark.parametrize(("message", "asked"), MISTAKES.items())
def test_mistakes(rig, message, asked):
    with pytest.raises(UserError, match=message):
        question(rig, **asked)


def test_the_api_gives_the_same(rig):
    client = Client("http://127.0.0.1", http=TestClient(create_app(rig.analyzer, None)))
    asked = question(rig, changes=[LEAST], search=True, traffic=1.5)
    assert client.whatif(asked.asked) == answer(*asked)
    with pytest.raises(UserError, match="deadline_ms: Input should be greater than 0"):
        client.whatif(api.WhatIfRequest(service="fraud", changes=[{"deadline_ms": -1}]))


SETTINGS = {
    "routing=latency_aware,batching.max_size=8": {
        "routing": "latency_aware",
        "batching": {"max_size": 8},
    },
    "isolated=replica-1,replica-2": {"isolated": ["replica-1", "replica-2"]},
    "versions.weights.1.5=1,versions.shadow=2": {
        "versions": {"weights": {"1.5": 1}, "shadow": "2"}
    },
    "scaling.max_replicas=null": {"scaling": {"max_replicas": None}},
}


@pytest.mark.parametrize(("text", "change"), SETTINGS.items())
def test_settings_as_flags(text, change):
    assert _change([text]) == change


def test_the_command(rig):
    def run(*flags):
        return run_cli("whatif", "fraud", "--data", rig.config.data, *flags)

    done = run("--try", "routing=least_outstanding", "--search", "--p99-ms", 40, "--traffic", 2)
    assert done.returncode == 0, done.stderr
    assert "reproduces what happened" in done.stdout
    for row in ("what happened", "2x traffic, routing=least_outstanding", "2x traffic, cheapest: "):
        assert f"\n{row}" in done.stdout
    for flags, reason in ((("--set", "routing"), "KEY=VALUE"), (("--traffic", 0), "--traffic")):
        refused = run(*flags)
        assert refused.returncode == 1 and reason in refused.stderr


@pytest.mark.slow
def test_a_real_server_is_replayed(tmp_path):
    with (
        started(tmp_path) as stack,
        serving(write_puppet(tmp_path / "puppet"), "--otlp", stack.otlp_url) as server,
    ):
        load = traffic.measure(server.url, [puppet(5)], traffic.poisson(100, 2), timeout_s=30)

        def all_replayed():
            with suppress(NotFound):
                found = stack.client.whatif(api.WhatIfRequest())
                return found.check.observed.requests == len(load.samples)

        wait_for(all_replayed, 60, 1)
    waits = "batching.max_wait_ms=4000,batching.always_wait=true,batching.max_size=4096"
    found = json.loads(run_cli("whatif", "--set", waits, "--json", cwd=tmp_path).stdout)
    assert found["service"] == "puppet" and found["check"]["observed"]["replicas"] == 1
    assert found["check"]["replayed"]["p50_ms"]["value"] > 5
    assert found["predictions"][0]["p99_ms"]["value"] > 3000
