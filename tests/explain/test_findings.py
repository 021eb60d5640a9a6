"""What sets requests apart, which metrics moved, and where the trouble is: on rows alone."""

import numpy as np
import pandas as pd
import pytest

from tailwatch_analyzer.diagnosis.attributes import distinctions
from tailwatch_analyzer.diagnosis.movers import movers
from tailwatch_analyzer.diagnosis.scene import Contrast
from tailwatch_analyzer.diagnosis.trouble import troubles, worst_period

S = 10**9


def requests(random, count, ms, from_s=0, **attributes):
    """With attributes that tell nothing. One that is given as a function gets the rows."""
    start_ns = np.sort(random.integers(from_s * S, (from_s + 60) * S, count))
    duration_ms = ms * random.lognormal(0, 0.3, count)
    rows = pd.DataFrame({"weight": 1.0, "start_ns": start_ns, "duration_ms": duration_ms})
    rows["end_ns"] = start_ns + (duration_ms * 1e6).astype(int)
    rows["region"] = random.choice(["east", "west"], count)
    rows["request.id"] = random.integers(2**62, size=count).astype(str)
    rows["bytes"] = random.integers(100, 10_000, count)
    for name, value in attributes.items():
        rows[name] = value(rows) if callable(value) else value
    return rows


def one_of(*values):
    return lambda rows: np.resize(np.array(values, object), len(rows))


def told(slow, others):
    random = np.random.default_rng(0)
    sides = requests(random, 200, 100, 60, **slow), requests(random, 400, 10, **others)
    return distinctions(*sides)


ATTRIBUTES = {
    "a value": ("acme", one_of("acme", "b", "c", "d"), "is acme"),
    "one of many ids": ("u7", one_of(*(f"u{n}" for n in range(300))), "is u7"),
    "large numbers": (one_of(900, 1000, 1100), one_of(*range(1, 500, 7)), "is 900 or more"),
    "small numbers": (one_of(1, 2), one_of(8, 16, 32), "is 2 or less"),
    "numbers as text": (one_of("700", "800"), one_of(*map(str, range(50))), "is 700 or more"),
    "a flag": (True, False, "is true"),
    "a missing one": (None, one_of("a", "b", "c"), "is absent"),
    "mixed types": (one_of("x", "x", 3), one_of(3, 4.5, True), "is x"),
    "a small difference": (one_of(*"aaabb"), one_of(*"ab"), None),
    "the duration in seconds": (*[lambda rows: rows["duration_ms"] / 1000] * 2, None),
    "a timestamp": (*[lambda rows: rows["start_ns"]] * 2, None),
}


@pytest.mark.parametrize(("slow", "others", "condition"), ATTRIBUTES.values(), ids=ATTRIBUTES)
def test_what_sets_requests_apart(slow, others, condition):
    found = [(each.attribute, each.condition) for each in told({"it": slow}, {"it": others})]
    assert found == ([("it", condition)] if condition else [])


def test_tokens_are_a_finding_and_a_time_is_not():
    both = {
        "tokens": lambda rows: (rows["duration_ms"] * 7).round(),
        "upstream.latency": lambda rows: rows["duration_ms"] / 3,
    }
    assert [(each.attribute, each.same_as) for each in told(both, both)] == [("tokens", [])]


def test_attributes_that_restate_each_other_are_told_once():
    others = {
        "replica": one_of(*"abcd"),
        "address": one_of("10.0.0.1", "10.0.0.2", "10.0.0.3", "10.0.0.4"),
        "host": one_of("n1", "n1", "n2", "n2"),
    }
    [found] = told({"replica": "a", "address": "10.0.0.1", "host": "n1"}, others)
    assert (found.attribute, found.same_as) == ("replica", ["address"])
    assert (found.slow_share, found.other_share) == (1, 0.25)


def test_the_id_of_one_slow_batch_is_no_finding():
    random = np.random.default_rng(0)
    slow = requests(random, 16, 100, batch="b0", start_ns=S, end_ns=2 * S)
    assert not distinctions(slow, requests(random, 400, 10, batch=one_of(*map(str, range(50)))))


def test_shares_go_by_weight():
    [found] = told({"it": "a"}, {"it": one_of("a", "b"), "weight": one_of(1.0, 9.0)})
    assert found.other_share == pytest.approx(0.1)


@pytest.mark.parametrize("slow", [5, 12, 40, 300])
def test_chance_sets_nothing_apart(slow):
    random = np.random.default_rng(slow)
    noise = {f"a{n}": lambda r, n=n: random.integers(n, size=len(r)) for n in range(2, 30)}
    noise |= {f"b{n}": lambda r, n=n: random.integers(n, size=len(r)).astype(str) for n in (2, 9)}
    for _ in range(10):
        sides = requests(random, slow, 100, **noise), requests(random, 100, 10, **noise)
        assert not distinctions(*sides)


def moved(series, step_s=1):
    """Each is a function of the seconds since the onset. The spike lasts a minute."""
    seconds = np.arange(-300, 150, step_s)
    rows = pd.concat(
        pd.DataFrame({"name": name, "time_ns": seconds * S, "value": value(seconds)})
        for name, value in series.items()
    ).assign(unit="", labels="{}", place="a")
    return movers(Contrast(rows[rows["time_ns"] < 0], rows[rows["time_ns"] >= 0]), 0, 60 * S)


def test_metrics_that_moved_are_ranked_with_their_lead():
    random = np.random.default_rng(0)

    def step(at_s, to):
        return lambda s: np.where(s >= at_s, to, 10) + random.normal(0, 1, len(s))

    found = moved(
        {
            "with": step(0, 30),
            "before": step(-20, 30),
            "falls": step(0, 2),
            "steady": step(0, 10),
            "far later": step(50, 90),
            "blip": lambda s: 500.0 * (s == 3),
            "uptime": lambda s: s + 300.0,
            "http.server.request.duration.sum": step(0, 90),
        }
    )
    assert [(m.name, m.lead_s) for m in found] == [("before", 20), ("with", 0), ("falls", 0)]
    assert (found[0].normal, found[0].during) == pytest.approx((10, 30), abs=0.5)


def test_a_metric_that_is_read_once_a_minute_claims_no_lead():
    [found] = moved({"cpu": lambda s: np.where(s >= 0, 99, 5)}, step_s=55)
    assert (found.normal, found.during, found.lead_s) == (5, 99, 0)


@pytest.mark.parametrize("step_s", [1, 15])
def test_metrics_that_wander_by_chance_have_not_moved(step_s):
    random = np.random.default_rng(step_s)
    kinds = (
        lambda s: random.normal(0, 1, len(s)).cumsum(),
        lambda s: random.lognormal(0, 1, len(s)),
        lambda s: random.poisson(0.05, len(s)),
        lambda s: 1 + np.sin(s / random.uniform(5, 40)),
    )
    assert not moved({f"m{n}": kinds[n % 4] for n in range(400)}, step_s)


def cells(random, rate, slowdown=lambda s: 1, spread=0.5):
    seconds = np.sort(random.uniform(0, 200, 200 * rate))
    ms = 20 * random.lognormal(0, spread, len(seconds)) * slowdown(seconds)
    rows = pd.DataFrame({"from_ns": (seconds * S).astype(int), "ms": ms, "failed": False})
    return rows.assign(environment="", service="s", route="/", weight=1.0, samples=1.0)


PERIODS = {
    "to the end": (lambda s: 1 + (s > 120), (120, 200)),
    "in the middle": (lambda s: 1 + 4 * ((s > 50) & (s < 70)), (50, 70)),
    "most of it": (lambda s: 1 + 2 * (s > 20), (20, 200)),
    "from the start": (lambda s: 1 + 2 * (s < 40), (0, 40)),
    "the tail alone": (lambda s: 1 + 50 * ((s > 150) & (s % 1 < 0.03)), (150, 200)),
}


@pytest.mark.parametrize(("slowdown", "expected_s"), PERIODS.values(), ids=PERIODS)
def test_the_period_of_the_trouble_is_found(slowdown, expected_s):
    found = worst_period(cells(np.random.default_rng(0), 50, slowdown), S, 0)
    assert np.divide(found, S) == pytest.approx(expected_s, abs=3)


@pytest.mark.parametrize(("rate", "spread"), [(1, 0.5), (1, 1.2), (30, 0.1), (30, 1.2)])
def test_healthy_traffic_has_no_trouble(rate, spread):
    random = np.random.default_rng(0)
    for _ in range(15):
        one, other = (cells(random, rate, spread=spread) for _ in range(2))
        assert worst_period(one, S, 0) is None
        assert not troubles(Contrast(one, other))
