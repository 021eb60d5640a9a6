"""What the Now page shows of objectives."""

from tailwatch import api
from tailwatch_dashboard.figures.latency import latency_panel
from tailwatch_dashboard.pages.now.services import service_table
from tests.dashboard.test_figures import WINDOW
from tests.dashboard.test_wording import NOW, service

BURNING = api.Budget(state="fast_burn", requests=100, left_ratio=0.25)
OBJECTIVES = [
    api.Objective(percentile=99, limit_ms=300, met=False, measure="first_token", budget=BURNING),
    api.Objective(percentile=99, limit_ms=5, met=True, route="GET /"),
    api.Objective(percentile=99.9, limit_ms=50, met=None),
]


def test_the_chart_draws_only_the_limits_of_the_whole_services_duration():
    series = api.LatencySeries(step_s=10, points=[])
    traces = latency_panel(series, api.Latency(), OBJECTIVES, WINDOW, 100).traces
    assert [(each["name"], each["y"][0]) for each in traces] == [("p99.9 SLO", 50)]


def test_the_table_leads_with_the_worst_budget():
    chat = service("chat").model_copy(update={"objectives": OBJECTIVES})
    text = str(service_table([chat], chat, "", NOW))
    assert text.index("25% left, burning fast") < text.index("p99 of GET / within 5 ms")
    assert "SLO 300 ms" not in text
