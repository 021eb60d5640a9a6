"""What each kind of receiver is sent, and how."""

import base64
import json
import logging
import sys
import time
from email.utils import formatdate

import pytest
import standardwebhooks
from pydantic import ValidationError

from tailwatch.api import Severity
from tailwatch.config import Webhook
from tailwatch.errors import NotFound, UserError
from tailwatch_store.control.models import Delivery
from tests.analyzer.on_call import Desk, condition
from tests.analyzer.receivers import ROUTING_KEY, mocked

SECRET = "whsec_" + base64.b64encode(b"s3cret" * 5).decode()
FORMATS = ("alertmanager", "alertmanager_api", "slack", "pagerduty", "apprise")


def test_pagerduty_is_triggered_acknowledged_and_resolved_under_one_key(tmp_path):
    with mocked("pagerduty") as mock:
        desk = Desk(tmp_path, webhook=[mock.table()], public_url="https://tw.example/")
        desk.find(condition(), condition("search", severity=Severity.WARNING))
        (first,) = (each.id for each in desk.incidents() if each.service == "fraud")
        desk.acknowledge(first)
        desk.acknowledge(first)
        desk.find()
        desk.send()
    assert [each["event_action"] for each in mock.bodies] == ["trigger", "acknowledge", "resolve"]
    assert len({each["dedup_key"] for each in mock.bodies}) == 1
    assert mock.bodies[0]["client_url"] == f"https://tw.example/incidents/{first}"


def test_a_rise_in_severity_rings_although_the_warning_was_acknowledged(tmp_path):
    with mocked("pagerduty") as mock:
        desk = Desk(tmp_path, webhook=[mock.table(severities=["critical", "warning"])])
        desk.find(condition(severity=Severity.WARNING))
        desk.acknowledge()
        desk.find(condition())
        assert desk.incidents()[0].acknowledged_by is None
        desk.find()
        desk.send()
    assert [(each["event_action"], each["dedup_key"].split("-")[-1]) for each in mock.bodies] == [
        *(("trigger", "warning"), ("acknowledge", "warning"), ("trigger", "critical")),
        *(("resolve", "warning"), ("resolve", "critical")),
    ]


def test_a_slack_page_says_what_since_when_why_and_where(tmp_path):
    with mocked("slack") as mock:
        desk = Desk(tmp_path, webhook=[mock.table()])
        for seconds, ms in ((60, 10), (20, 50), (20, 10)):
            desk.serve(seconds, ms)
        desk.send()
    firing, resolved = map(json.dumps, mock.bodies)
    for part in (
        "Critical: fraud is slow",
        "Since 2023-11-14 22:14:2",
        "Pattern 1",
        "/incidents/1",
    ):
        assert part in firing
    assert "Resolved: fraud" in resolved


@pytest.mark.parametrize("format", FORMATS)
def test_any_text_fits_and_stays_text_and_no_secret_is_kept(tmp_path, format, caplog):
    caplog.set_level(logging.WARNING)
    text = "<!channel> @everyone *x* & <http://127.0.0.1|y>\n\N{FIRE}" * 2000
    with mocked(format) as mock:
        keys = {} if format == "apprise" else {"secret": SECRET, "token": "s3cret"}
        desk = Desk(tmp_path, webhook=[mock.table(**keys)])
        desk.find(condition(text, summary="&" * 5000, advice=text, environment=text))
        mock.refusal = 404, {}, "Cannot POST /hook/s3cret"
        desk.send()
        mock.refusal = None
        desk.send(later_s=2)
    (delivery,) = desk.rows(Delivery)
    assert (delivery.status, delivery.attempts) == ("delivered", 2)
    assert len(mock.calls[-1].content) < 20_000
    if format in ("slack", "apprise"):
        assert b"<!channel>" not in mock.calls[-1].content
    assert "failed" in caplog.text
    assert "s3cret" not in caplog.text + repr(desk.config)
    assert not any(b"s3cret" in file.read_bytes() for file in tmp_path.glob("control.db*"))


def test_a_retry_keeps_its_id_and_is_signed_again(tmp_path):
    with mocked() as mock:
        desk = Desk(tmp_path, webhook=[mock.table(secret=SECRET)])
        desk.find(condition("caf\N{LATIN SMALL LETTER E WITH ACUTE}"))
        mock.refusal = 500, {}, ""
        desk.send()
        desk.restart()
        desk.send()
    assert [call.headers["webhook-id"] for call in mock.calls] == [
        mock.calls[0].headers["webhook-id"]
    ] * 2
    for call in mock.calls:
        assert standardwebhooks.Webhook(SECRET).verify(call.content, call.headers)["version"] == "4"


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_holds_the_whole_webhook_across_a_restart(tmp_path, as_date):
    with mocked("slack") as mock:
        desk = Desk(tmp_path, webhook=[mock.table()])
        desk.find(condition(), condition("search"))
        wait = formatdate(time.time() + 600, usegmt=True) if as_date else "600"
        mock.refusal = 429, {"Retry-After": wait}, "rate_limited"
        desk.send()
        mock.refusal = None
        desk.restart()
        with desk.analyzer.control.read() as records:
            next(iter(desk.analyzer.outbox.senders.values())).load(records)
        desk.send(later_s=400)
        assert [each.error for each in desk.rows(Delivery)] == [
            "It answered 429 (rate_limited).",
            None,
        ]
        desk.send(later_s=601)
    assert len(mock.bodies) == 2


def test_the_page_of_an_open_incident_is_never_given_up(tmp_path):
    with mocked() as mock:
        desk = Desk(tmp_path, webhook=[mock.table()])  # Its clock is years behind.
        desk.find(condition(), condition("search"))
        desk.find(condition())
        mock.refusal = 503, {}, ""
        for round in range(25):
            desk.send(later_s=round * 60)
    statuses = {each.id: each.status for each in desk.incidents()}
    assert {(statuses[each.incident_id], each.status) for each in desk.rows(Delivery)} == {
        ("firing", "pending"),
        ("resolved", "abandoned"),
    }


ROUTES = {
    "any service": ({}, condition("eu/fraud"), True),
    "a name holds in each namespace": ({"services": "fraud"}, condition("eu/fraud"), True),
    "a star": ({"services": ["eu/*"]}, condition("eu/fraud"), True),
    "brackets are text": ({"services": ["f[r]aud"]}, condition(), False),
    "another service": ({"services": ["search"]}, condition(), False),
    "another environment": ({"environments": ["prod"]}, condition(environment="dev"), False),
    "another severity": ({"severities": ["warning"]}, condition(), False),
    "nobody else takes our own": ({"services": "a"}, condition("tailwatch", "tailwatch"), True),
}


@pytest.mark.parametrize(("route", "found", "told"), ROUTES.values(), ids=ROUTES)
def test_routes(tmp_path, route, found, told):
    desk = Desk(tmp_path, webhook=[{"url": "http://127.0.0.1:9/never-started", **route}])
    desk.find(found)
    assert desk.notices() == [(1, "firing")] * told


def test_a_test_page_is_logged_and_resolved_later(tmp_path, monkeypatch):
    with mocked("pagerduty") as good, mocked() as bad:
        desk = Desk(tmp_path, webhook=[good.table(name="pager"), bad.table(name="chat")])
        bad.refusal = 403, {}, ""
        results = [(each.receiver, each.error) for each in desk.analyzer.outbox.test(None)]
        assert results == [("pager", None), ("chat", "It answered 403.")]
        desk.send()
        assert len(good.bodies) == 1
        later_s = time.time() + 61
        monkeypatch.setattr(time, "time", lambda: later_s)
        desk.send()
    assert [each["event_action"] for each in good.bodies] == ["trigger", "resolve"]
    assert len(bad.calls) == 1
    with pytest.raises(NotFound, match="There are: pager, chat"):
        desk.analyzer.outbox.test("pagr")


def test_a_missing_apprise_or_a_url_that_it_cannot_use_stops_the_start(tmp_path, monkeypatch):
    desk = Desk(tmp_path, webhook=[{"url": "nosuch://127.0.0.1/s3cret", "format": "apprise"}])
    with pytest.raises(UserError, match="cannot use the url of the webhook 'nosuch'"):
        desk.analyzer.outbox.start()
    monkeypatch.setitem(sys.modules, "apprise", None)
    with pytest.raises(UserError, match=r"pip install 'tailwatch\[apprise\]'"):
        desk.analyzer.outbox.start()


@pytest.mark.parametrize(
    ("table", "cure"),
    [
        ({"format": "pagerduty"}, "routing_key go together"),
        ({"routing_key": ROUTING_KEY}, "routing_key go together"),
        ({"secret": "s3cret"}, "openssl rand"),
        ({"url": "json://127.0.0.1/s3cret"}, 'format = "apprise"'),
        ({"services": []}, "at least 1"),
    ],
)
def test_a_mistaken_table_names_its_cure(table, cure):
    with pytest.raises(ValidationError) as caught:
        Webhook(**{"url": "http://127.0.0.1:9/s3cret"} | table)
    (problem,) = caught.value.errors()
    assert cure in problem["msg"]
    assert "s3cret" not in problem["msg"]
