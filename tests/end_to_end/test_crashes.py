import random
import time

import httpx
import pytest

from tests.support.processes import has_ended, run_cli, wait_for
from tests.support.receiver import receiving
from tests.support.stack import started


def count(stack, view):
    done = run_cli("sql", f"SELECT count(*) FROM {view}", "--data", stack.data, "--format", "csv")
    return int(done.stdout.split()[-1])


@pytest.mark.parametrize("kills", [1, pytest.param(25, marks=pytest.mark.slow)])
def test_killing_the_analyzer_loses_no_request_and_no_page(tmp_path, kills):
    rng = random.Random(kills)
    with receiving() as hook, started(tmp_path, f'[[webhook]]\nurl = "{hook.url}"') as stack:
        hook.status = 503
        for number in range(kills):
            stack.send_requests(-90, -20, 10, service=f"service-{number}")
            stack.send_requests(-20, 0, 50, service=f"service-{number}")
            time.sleep(rng.uniform(1, 3.5))
            analyzer = stack.part(stack.port)
            analyzer.kill()
            wait_for(lambda analyzer=analyzer: has_ended(analyzer))
            wait_for(lambda: httpx.get(f"{stack.url}/readyz").is_success, timeout_s=60)
        hook.status = 200
        wait_for(lambda: len(hook.notices) >= kills, timeout_s=60)
        paged = sorted(notice["commonLabels"]["service"] for notice in hook.notices)
        assert paged == sorted(f"service-{number}" for number in range(kills))
        stack.send_requests(-1, 0, 10)  # Stopping at once must not leave these out.
    assert count(stack, "requests") == count(stack, "spans") == 900 * kills + 10
    assert count(stack, "incidents") == kills


def test_no_child_outlives_a_killed_supervisor(tmp_path):
    with started(tmp_path) as stack:
        family = stack.family()
        stack.process.kill()
        wait_for(lambda: all(map(has_ended, family)))
