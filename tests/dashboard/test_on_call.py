"""Acknowledging, silencing and testing webhooks, through the page, the API and the command."""

import pytest
from playwright.sync_api import expect

from tailwatch import Client, api
from tailwatch.errors import UserError
from tests.analyzer.receivers import ROUTING_KEY, mocked
from tests.dashboard.stage import TOKENS, staged
from tests.support.browser import open_tab
from tests.support.processes import run_cli, wait_for


def test_on_call_acknowledges_silences_and_tests(browser, tmp_path):
    with mocked("pagerduty") as pager:
        table = "".join(f'{key} = "{value}"\n' for key, value in pager.table(name="pd").items())
        with staged(tmp_path, f"[[webhook]]\n{table}") as stage:
            incident = stage.incident("fraud")
            wait_for(lambda: pager.bodies)
            viewer = Client(stage.url, TOKENS["viewer"])
            request = api.SilenceRequest(service="*", reason="Work.", duration_s=60)
            for refused in (
                lambda: viewer.acknowledge(incident.id),
                lambda: viewer.silence(request),
                lambda: viewer.end_silence(1),
                viewer.test_webhooks,
            ):
                with pytest.raises(UserError, match="needs the role operator"):
                    refused()

            credentials = {"username": "anyone", "password": TOKENS["operator"]}
            with open_tab(browser, base_url=stage.url, http_credentials=credentials) as tab:
                tab.page.goto(f"/incidents/{incident.id}")
                _respond(tab.page, stage.client)
            wait_for(lambda: "acknowledge" in [each["event_action"] for each in pager.bodies])

            port = stage.url.rpartition(":")[2]
            tested = run_cli("webhook", "test", "--port", port, cwd=tmp_path)
            assert (tested.returncode, tested.stdout) == (0, "pd: delivered\n")
            shown = f"{viewer.webhooks()} {viewer.deliveries()} {viewer.incident(incident.id)}"
            assert "test" in shown
            assert ROUTING_KEY[:6] not in shown


def _respond(page, client):
    page.get_by_role("button", name="Acknowledge").click()
    expect(page.locator("#incident-facts")).to_contain_text("Acknowledged by the-operator")
    expect(page.get_by_role("button", name="Acknowledge")).to_be_hidden()

    page.locator("#silence-open").click()
    page.get_by_role("button", name="Start silence").click()
    expect(page.locator("#response-outcome")).to_contain_text("Give a reason")
    page.get_by_label("Only its latency incidents").click()
    page.get_by_label("Reason").fill("<b>Moving</b> racks")
    page.get_by_role("button", name="Start silence").click()
    expect(page.locator("#silence-state")).to_contain_text("<b>Moving</b> racks")
    (silence,) = client.silences()
    assert (silence.service, silence.type, silence.author) == ("fraud", "latency", "the-operator")

    page.get_by_role("button", name="End silence").click()
    expect(page.locator("#silence-banner")).to_be_hidden()
    assert [each.ended_by for each in client.silences(ended=True)] == ["the-operator"]

    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Send a test page").click()
    expect(page.locator("#test-outcome")).to_contain_text("pd: Delivered.")
