"""The pages, in a real browser, on a real `tailwatch up` and a real model server.

Every tab fails its test on a console error or a request to another host.
"""

import re

import httpx
import pytest
from playwright.sync_api import expect

from tailwatch.policy import Routing
from tests.dashboard.stage import TOKENS, staged
from tests.server.support import serving, write_model
from tests.support.browser import open_tab
from tests.support.processes import free_port

SERVICE = "lookup"
HOSTILE = '<img src=x onerror="console.error(1)"><b>&amp;'
HOSTILE_REPLICA = "<a href=/x>r</a>"


@pytest.fixture(scope="module")
def server_port():
    return free_port()


@pytest.fixture(scope="module")
def stage(browser, tmp_path_factory, server_port):
    config = f"""
        [[slo]]
        service = "{SERVICE}"
        p99_ms = 40
        [[target]]
        service = "{SERVICE}"
        url = "http://127.0.0.1:{server_port}"
        [[webhook]]
        url = "http://127.0.0.1:{server_port}/takes-no-webhooks"
    """
    with staged(tmp_path_factory.mktemp("up"), config) as running:
        yield running


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory, server_port):
    model = write_model(tmp_path_factory.mktemp("model"), SERVICE)
    with serving(model, "--replicas", 2, port=server_port) as server:
        yield server


@pytest.fixture
def server(shared_server):
    shared_server.set_policy(routing=Routing.ROUND_ROBIN)
    return shared_server


@pytest.fixture(scope="module")
def incident(stage, shared_server):
    return stage.incident(SERVICE)


def signed_in(browser, stage, role):
    credentials = {"username": "anyone", "password": TOKENS[role]}
    return open_tab(browser, base_url=stage.url, http_credentials=credentials)


@pytest.fixture(scope="module")
def operators_tab(browser, stage):
    with signed_in(browser, stage, "operator") as tab:
        yield tab


@pytest.fixture
def tab(operators_tab):
    """One tab serves most tests, since a cold load of Plotly costs seconds."""
    yield operators_tab
    operators_tab.check()


@pytest.fixture
def page(tab):
    return tab.page


def wait_for_refresh(page):
    expect(page.locator("#updated")).not_to_have_text(page.inner_text("#updated"))


def test_an_empty_page_says_how_to_connect_and_lights_up_by_itself(page, stage, request):
    """It comes first, before any other test has sent traces."""
    page.goto("/")
    expect(page.locator("h1")).to_have_text("Waiting for the first traces.")
    expect(page.locator("pre").first).to_contain_text(f"ENDPOINT={stage.otlp_url}")

    incident = request.getfixturevalue("incident")
    expect(page.locator("h1")).to_contain_text(f"{SERVICE} is slow")
    expect(page.locator("#now-services")).to_contain_text("over SLO 40 ms")
    expect(page.locator("#now-chart")).to_contain_text("p99 SLO")
    expect(page.locator("#now-notices")).to_contain_text("could not be delivered")
    page.locator(f'a[href="/incidents/{incident.id}"]').first.click()
    expect(page.locator("#incident-status")).to_have_text("Firing")


def test_the_answer_needs_no_scrolling_and_a_viewer_cannot_apply_it(
    browser, stage, incident, server
):
    with signed_in(browser, stage, "viewer") as tab:
        page = tab.page
        page.goto(f"/incidents/{incident.id}")
        expect(page.locator("#incident-cause")).to_contain_text(re.compile("CPU.*replica-1"))
        expect(page.locator("#incident-pattern")).to_contain_text("seen 1 time")
        for answer in ("#incident-status", "#incident-cause", "#incident-pattern", "#fix-apply"):
            expect(page.locator(answer)).to_be_in_viewport(ratio=1)
        expect(page.locator("#incident-stages .marked")).to_contain_text("model")
        expect(page.locator("#incident-examples code").first).to_have_text(re.compile(r"^\w{32}$"))
        expect(page.locator("#incident-unavailable")).to_contain_text("GPU use")

        page.get_by_role("button", name="Apply fix").click()
        expect(page.locator("#fix-outcome")).to_contain_text("needs the role operator")
        assert server.state().policy.routing == Routing.ROUND_ROBIN


def test_an_operator_applies_the_fix_and_sees_latency_before_it(page, stage, incident, server):
    page.goto(f"/incidents/{incident.id}")
    page.get_by_role("button", name="Apply fix").click()
    expect(page.locator("#incident-results")).to_contain_text("By the-operator")
    assert server.state().policy.routing == Routing.LEAST_OUTSTANDING
    expect(page.get_by_label("Least outstanding")).to_be_checked()
    expect(page.locator("#incident-chart")).to_contain_text("Action 1")

    [action] = stage.client.actions()
    before_ms = page.get_by_test_id("p50-before").get_attribute("data-ms")
    assert float(before_ms) == action.before.p50_ms
    assert page.get_by_test_id("p99-after").get_attribute("data-ms") is None  # No traffic.


def test_edits_outlast_refreshes_and_cannot_undo_an_unseen_change(page, incident, server):
    page.goto(f"/incidents/{incident.id}")
    size, outcome = page.get_by_label("Max batch size"), page.locator("#controls-outcome")
    apply = page.get_by_role("button", name="Apply changes")
    expect(size).to_have_value("32")
    size.fill("0")
    apply.click()
    expect(outcome).to_contain_text("Max batch size: Input should be greater")

    size.fill("8")
    server.set_policy(batching={"max_size": 64})
    expect(page.locator("#controls-conflict")).to_contain_text("changed on the server")
    expect(size).to_have_value("8")
    apply.click()
    expect(outcome).to_contain_text("have changed meanwhile")
    assert server.state().policy.batching.max_size == 64

    page.get_by_role("button", name="Discard").click()
    expect(size).to_have_value("64")
    page.get_by_label("Max wait, ms").fill("1.5")
    apply.click()
    expect(outcome).to_contain_text("Applied")
    batching = server.state().policy.batching
    assert (batching.max_size, batching.max_wait_ms) == (64, 1.5)


def test_hostile_names_stay_text_and_accepting_asks_first(page, stage):
    incident = stage.incident(HOSTILE, slow_replica=HOSTILE_REPLICA, route=HOSTILE)
    page.goto("/")
    page.locator("#now-services").get_by_role("link", name=HOSTILE).click()
    expect(page.locator("#now-chart-title")).to_have_text(HOSTILE)
    assert page.locator("main img, main b").count() == 0

    page.locator(f'a[href="/incidents/{incident.id}"]').first.click()
    expect(page.locator("#incident-cause")).to_contain_text(HOSTILE)
    expect(page.locator("#incident-chart")).to_contain_text(HOSTILE_REPLICA)
    assert page.locator("main img, main b, main svg a").count() == 0
    expect(page.locator("#fix-text")).to_contain_text(incident.explanation.causes[0].advice)
    expect(page.locator("#controls")).to_be_hidden()

    with page.expect_event("dialog") as asked:
        page.get_by_role("button", name="Accept as normal").evaluate(
            "button => { setTimeout(() => button.click()) }"  # A dialog blocks a plain click.
        )
    assert stage.client.incident(incident.id).status == "firing"
    asked.value.accept()
    expect(page.locator("#incident-status")).to_have_text("Resolved")


def test_a_zoom_outlasts_refreshes_and_an_outage_is_shown_and_survived(page, tab, incident):
    shown_range = "chart => chart.layout.xaxis.autorange ? null : chart.layout.xaxis.range"
    page.clock.install()
    page.goto(f"/incidents/{incident.id}")
    chart = page.locator("#incident-chart .js-plotly-plot")
    expect(chart).to_contain_text("Latency")
    plot = chart.locator(".nsewdrag").first
    ends = {"source_position": {"x": 200, "y": 50}, "target_position": {"x": 400, "y": 50}}
    plot.drag_to(plot, **ends, force=True, steps=3)
    page.wait_for_function(shown_range, arg=chart.element_handle())
    zoomed = chart.evaluate(shown_range)

    page.context.set_offline(True)
    page.wait_for_event("requestfailed")
    page.clock.fast_forward(10_000)
    expect(page.locator("#lost")).to_contain_text("tailwatch does not answer")
    page.context.set_offline(False)
    expect(page.locator("#lost")).to_be_hidden()
    wait_for_refresh(page)
    assert chart.evaluate(shown_range) == zoomed
    assert all(re.search("DISCONNECTED|did not respond", line) for line in tab.console_errors)
    tab.console_errors.clear()


def test_an_unknown_incident_has_a_page_that_leads_back(page):
    page.goto("/incidents/999")
    expect(page.locator("h1")).to_have_text("There is no incident 999.")
    page.get_by_role("link", name="See what is happening now").click()
    expect(page.locator("#now-headline h1")).to_be_visible()


def test_responses_forbid_other_hosts_and_let_assets_be_cached(stage):
    with httpx.Client(base_url=stage.url, auth=("", TOKENS["viewer"])) as http:
        page = http.get("/incidents/1")
        assert "default-src 'self'" in page.headers["content-security-policy"]
        assert http.get("/incidents/x", headers={"accept": "text/html"}).status_code == 404
        files = re.findall(r'(?:src|href)="([^"]+\.(?:js|css)[^"]*)"', page.text)
        assert {http.get(file).headers["cache-control"].count("max-age") for file in files} == {1}
