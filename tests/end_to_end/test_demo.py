import json
import math
import os
import re
import signal
import subprocess

import duckdb
import pytest
from playwright.sync_api import expect

from tests.support.browser import browser_page
from tests.support.processes import TAILWATCH, has_ended, running, wait_for
from tests.support.stack import Stack, started

PATIENCE_MS = 150_000


@pytest.mark.alone
def test_from_the_spike_to_a_fix_that_works(tmp_path):
    output = tmp_path / "output.txt"
    with (
        output.open("w") as file,
        browser_page() as page,
        started(tmp_path, command=(TAILWATCH, "demo"), stdout=file, process_group=0) as stack,
    ):
        page.goto(wait_for(lambda: re.search(r"Dashboard +(\S+)", output.read_text()))[1])
        page.locator('a[href^="/incidents/"]').first.click(timeout=PATIENCE_MS)
        expect(page.locator("#incident-cause")).to_contain_text(re.compile("CPU.*replica-2"))
        expect(page.locator("#incident-pattern")).to_contain_text("CPU contention")

        page.get_by_role("button", name="Apply fix").click()
        wait_for(lambda: [a for a in stack.client.actions() if a.after.requests > 1000])
        before, after = (page.get_by_test_id(f"p99-{when}").first for when in ("before", "after"))
        expect(after).to_have_attribute("data-ms", re.compile(r"\d"))
        assert float(after.get_attribute("data-ms")) < float(before.get_attribute("data-ms")) / 2
        assert stack.client.server("digits").policy.routing == "least_outstanding"

        with duckdb.connect(stack.data / "tailwatch.duckdb", read_only=True) as db:
            query = "SELECT count(DISTINCT instance) FROM requests WHERE model_ms > 0"
            assert db.sql(query).fetchall() == [(2,)]
            assert db.sql("SELECT status FROM actions").fetchall() == [("applied",)]

        page.goto("about:blank")
        family = stack.family()
        os.killpg(stack.process.pid, signal.SIGINT)  # As a terminal does on Ctrl-C.
        assert stack.process.wait(40) == 0
        wait_for(lambda: all(map(has_ended, family)), timeout_s=5)


@pytest.mark.slow
@pytest.mark.parametrize("trial", range(3))
def test_the_scenario_finds_its_fault_and_cures_it(tmp_path, trial):
    command = [TAILWATCH, "demo", "--scenario", "cpu-contention", "--json", *Stack(tmp_path).flags]
    with running(*command, cwd=tmp_path, stdout=subprocess.PIPE) as demo:
        result = json.loads(demo.communicate()[0])
    p99_ms = result["p99_ms"]
    assert (result["cause"], result["answered_ratio"]) == ("cpu.contention", 1)
    during_ms = p99_ms["during"] or math.inf  # None: over 1% got no answer.
    assert during_ms > 3 * max(p99_ms["before"], p99_ms["after"])
