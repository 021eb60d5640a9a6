"""Budgets through a real `tailwatch up`, and through the real analyzer's incidents."""

import json

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tailwatch_analyzer.slo.check import BudgetCheck
from tests.analyzer.made_up import EPOCH_S, Rig, span
from tests.support.processes import run_cli, wait_for
from tests.support.stack import started

CONFIG = """
[[slo]]
service = "fraud"
p50_ms = 2000
p95_ms = 2000

[[slo]]
service = "fraud"
measure = "first_token"
p95_ms = 100

[[slo]]
service = "thin"
p99.9_ms = 1000
"""


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with started(tmp_path_factory.mktemp("slos"), CONFIG) as stack:
        stack.send_requests(-100, 0, 10)
        for minute, ms in ((50, 980), (40, 980), (30, 980), (20, 980), (1, 1020)):
            stack.send_requests(-60 * minute, 1 - 60 * minute, ms, rate=1, service="thin")
        wait_for(lambda: stack.client.slos("thin")[0].objectives[0].budget.requests == 5)
        yield stack


def test_the_api_and_the_command_say_that_there_are_too_few_requests(stack):
    [thin] = stack.client.slos("thin")
    budget = thin.objectives[0].budget
    assert (budget.state, budget.bad, round(budget.left_ratio)) == ("too_few_requests", 1, -199)
    assert stack.client.slo_suggestions() == []
    printed = json.loads(run_cli("slo", "--service", "thin", "--json", cwd=stack.folder).stdout)
    assert printed == [thin.model_dump(mode="json")]
    lines = run_cli("slo", cwd=stack.folder).stdout.splitlines()
    assert any("p99.9" in line and line.endswith("too few requests") for line in lines)


def test_services_and_metrics_have_each_objectives_budget(stack):
    [fraud] = wait_for(lambda: [each for each in stack.client.services() if each.name == "fraud"])
    found = [(each.title, each.budget.left_ratio) for each in fraud.objectives]
    assert found == [("p50", 1), ("p95", 1), ("p95 first token", None)]
    families = text_string_to_metric_families(httpx.get(f"{stack.url}/metrics").text)
    samples = [each for family in families for each in family.samples if "_slo_" in each.name]
    assert len({(each.name, *each.labels.values()) for each in samples}) == len(samples)
    hourly = {
        (each.name, each.labels["percentile"]): each.value
        for each in samples
        if each.labels["slo"] == "fraud" and each.labels.get("window", "1h") == "1h"
    }
    assert hourly["tailwatch_slo_budget_left_ratio", "p95"] == 1
    assert hourly["tailwatch_slo_burn_rate", "p95"] == 0
    assert hourly["tailwatch_slo_burn_threshold", "p50"] == 1.5


def played(tmp_path, minutes, ms_at):
    rig = Rig(tmp_path, slo=[{"service": "fraud", "p99_9_ms": 50, "period_days": 7}])
    analyzer = rig.analyzer
    analyzer.checker.checks = {"budget": BudgetCheck(analyzer.budgets, analyzer.control)}
    for _ in range(minutes // 2):
        rig.play(120, lambda at_ms: [span("predict", at_ms, rig.jitter(ms_at(at_ms / 1000)))], 10)
        analyzer.check(EPOCH_S + rig.now_s)
    return rig


def test_a_latency_incident_is_not_followed_by_a_budget_incident(tmp_path):
    rig = played(tmp_path, 16, lambda at_s: 500 if 150 < at_s < 270 else 10)
    assert [(each.type, each.status) for each in rig.incidents()] == [("latency", "resolved")]
    [status] = rig.analyzer.budgets.statuses(EPOCH_S + rig.now_s)
    assert status.objectives[0].budget.bad == pytest.approx(1200, rel=0.1)
