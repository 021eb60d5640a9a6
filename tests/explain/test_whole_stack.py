"""The API, the command and the Incident page, on a running `tailwatch up`."""

import json
import random
import time

import pytest
from playwright.sync_api import expect

from tailwatch.conventions import NS_PER_S
from tailwatch.errors import NotFound
from tests.support import otlp
from tests.support.browser import browser_page
from tests.support.processes import run_cli, wait_for
from tests.support.stack import started

HOSTILE = '<img src=x onerror="console.error(1)">'


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    """In the last half minute, one tenant's requests are slow."""
    with started(tmp_path_factory.mktemp("up")) as stack:
        end_ns, jitter, spans = time.time_ns(), random.Random(0), []
        for left in range(1500, 0, -1):
            tenant = jitter.choice([HOSTILE, "b", "c"])
            ms = jitter.uniform(8, 12) * (9 if left <= 300 and tenant == HOSTILE else 1)
            start_ns = end_ns - (left + 2) * NS_PER_S // 10
            root = otlp.span("/predict", start_ns=start_ns, duration_ms=ms + 1)
            inner = {"parent": root, "kind": "internal", "attributes": {"tenant": tenant}}
            spans += [root, otlp.span("model", duration_ms=ms, **inner)]
        gauge = otlp.gauge("pool.<b>connections", *[4] * 110, *[64] * 40, time_ns=end_ns)
        origin = {"service": "fraud", "instance": "replica-0"}
        for export in (otlp.metrics(gauge, **origin), otlp.traces(*spans, **origin)):
            otlp.post(stack.otlp_url, export).raise_for_status()
        wait_for(lambda: any(each.explanation.metrics for each in stack.client.incidents()), 90)
        yield stack


def test_the_api_and_the_command_agree(stack):
    found = stack.client.explain()
    assert (found.causes[0].service, found.causes[0].stage) == ("fraud", "model")
    assert found.attributes[0].condition == f"is {HOSTILE}"
    assert stack.client.trace(found.examples[0].trace_id).spans
    printed = json.loads(run_cli("explain", "--data", stack.data, "--json").stdout)
    assert printed["summary"] == found.summary
    with pytest.raises(NotFound, match="These had: 'fraud'"):
        stack.client.explain("ads", found.period.start, found.period.end)


def test_the_page_shows_them_as_text(stack):
    with browser_page() as page:
        page.goto(f"{stack.url}/incidents/{stack.client.incidents()[0].id}")
        expect(page.locator("#incident-attributes")).to_contain_text(f"tenant is {HOSTILE}")
        expect(page.locator("#incident-metrics")).to_contain_text("pool.<b>connections")
        expect(page.locator("#incident-metrics")).to_contain_text("s before")
