"""What the pages say, for states that are hard to bring about in a running product."""

from datetime import UTC, datetime, timedelta, timezone

import pytest

from tailwatch import api
from tailwatch_dashboard import links, words
from tailwatch_dashboard.pages.now.headline import headline

NOW = datetime(2030, 5, 6, 3, 0, tzinfo=UTC)


def service(name, state="healthy", errors=0, met=None):
    return api.Service(
        name=name,
        environment="",
        state=state,
        last_seen=NOW,
        rate_per_s=1,
        recent=api.Latency(requests=100, errors=errors),
        usual=api.Latency(),
        objectives=[api.Objective(percentile=99, limit_ms=20, met=met)],
        incident_id=None,
    )


HEADLINES = {
    "healthy": ([service("a"), service("b", "learning")], "good", "All is well"),
    "no services": ([], "info", "Waiting for the first traces"),
    "only learning": ([service("a", "learning")], "info", "learning what is normal"),
    "a spike": ([service("a", "spiking"), service("b")], "warn", "a is slow"),
    "many spikes": ([service(n, "spiking") for n in "abcde"], "warn", "a, b, c and 2 more are"),
    "a missed SLO": ([service("a", met=False)], "warn", "a is over the SLO"),
    "fast failures": ([service("a", errors=30)], "warn", "a is failing requests"),
    "one silent": ([service("a", "no_data"), service("b")], "warn", "a is sending no traces"),
    "all silent": ([service("a", "no_data")], "warn", "No traces are arriving"),
}


@pytest.mark.parametrize(("services", "tone", "said"), HEADLINES.values(), ids=HEADLINES)
def test_now_leads_with_the_worst_that_is_true(services, tone, said):
    lead = headline(services, firing=[], stale=False)
    assert lead.tone == tone
    assert said in lead.sentence


@pytest.mark.parametrize(("state", "said"), [("healthy", "budget"), ("no_data", "No traces")])
def test_a_spent_budget_is_told_unless_nothing_can_be_judged(state, said):
    budget = api.Budget(state=api.BudgetState.EXHAUSTED)
    objectives = [api.Objective(percentile=99, limit_ms=20, met=None, budget=budget)]
    spent = service("a", state).model_copy(update={"objectives": objectives})
    assert said in headline([spent], firing=[], stale=False).sentence


@pytest.mark.parametrize(("p99_ms", "said"), [(110, "p90 rose"), (400, "p99 rose")])
def test_the_title_names_a_percentile_that_really_rose(p99_ms, said):
    normal, during = api.Latency(p90_ms=10, p99_ms=85), api.Latency(p90_ms=70, p99_ms=p99_ms)
    explanation = api.Explanation(service="a", summary="", causes=[], normal=normal, during=during)
    incident = api.Incident.model_construct(service="a", status="firing", explanation=explanation)
    assert said in words.symptom(incident)


def test_a_stalled_analyzer_is_not_all_well():
    assert headline([service("a")], firing=[], stale=True).sentence.startswith("Cannot tell")


@pytest.mark.parametrize(
    ("value_ms", "shown"),
    [
        (None, words.UNKNOWN),
        (0, "0 ms"),
        (0.0123, "0.012 ms"),
        (1.5, "1.5 ms"),
        (20, "20 ms"),
        (99.99, "100 ms"),
        (250.4, "250 ms"),
        (12_500, "12.5 s"),
    ],
)
def test_durations(value_ms, shown):
    assert words.ms(value_ms) == shown


def test_times_are_in_utc_and_dated_unless_today():
    tokyo = timezone(timedelta(hours=9))
    assert words.when(datetime(2030, 5, 6, 11, 0, tzinfo=tokyo), NOW) == "02:00:00 UTC"
    assert words.when(datetime(2030, 5, 6, 8, 0, tzinfo=tokyo), NOW) == "2030-05-05 23:00:00 UTC"


def test_a_link_to_a_service_survives_any_name():
    name = "a&environment=b #?/ü"
    assert links.service_in(links.service(name, "").removeprefix("/")) == (name, "")
