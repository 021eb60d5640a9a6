"""Comparisons: their error rates, what must not fool them, and the command."""

import json
from collections import Counter
from dataclasses import replace

import httpx
import numpy as np
import pyarrow as pa
import pytest
from starlette.testclient import TestClient

from tailwatch import Client, api
from tailwatch.errors import UserError
from tailwatch_analyzer.api.app import create_app
from tailwatch_analyzer.comparison.stored import compare
from tailwatch_analyzer.comparison.verdict import judge
from tailwatch_analyzer.moments import at_second
from tailwatch_store.folder import Folder
from tailwatch_store.queries import Telemetry
from tests.analyzer import arms
from tests.analyzer.made_up import EPOCH_S, Rig, span, table
from tests.support.processes import run_cli


def judged(requests, **asked):
    return judge(requests, api.ComparisonRequest(**asked))


@pytest.fixture
def random():
    return np.random.default_rng(5)


@pytest.mark.parametrize("together", [True, False], ids=["side by side", "in turn"])
@pytest.mark.parametrize("kind", [arms.wandering, arms.stalling, arms.crowded, arms.remixed])
def test_equal_arms_seldom_differ(random, kind, together):
    trials = [judged(kind(random, 5000, together, 1)) for _ in range(40)]
    missed = [
        any((each.low or 0) > 0 or (each.high or 0) < 0 for each in trial.percentiles)
        for trial in trials
    ]
    assert sum(missed) <= 5  # 5% of 40 is 2.
    assert Counter(trial.verdict for trial in trials)["fail"] <= 3


@pytest.mark.parametrize("kind", [arms.independent, arms.wandering, arms.queued, arms.remixed])
def test_a_tenth_slower_is_found(random, kind):
    verdicts = [judged(kind(random, 10_000, True, 1.1)).verdict for _ in range(10)]
    assert verdicts.count("fail") >= 9


def test_the_tolerance_decides(random):
    requests = arms.independent(random, 20_000, True, 1.1)
    assert judged(requests, max_slowdown=0.2).verdict == "pass"
    assert judged(requests, max_slowdown=0.02).verdict == "fail"
    (median,) = judged(requests, percentiles=[50]).percentiles
    assert median.low < 0.1 < median.high
    assert median.baseline == pytest.approx(np.median(requests.ms[requests.arm == 0]), rel=0.002)


@pytest.mark.parametrize("count", [1, 2, 10, 100])
@pytest.mark.parametrize("together", [True, False])
def test_a_few_requests_prove_nothing(random, count, together):
    assert judged(arms.independent(random, count, together, 1)).verdict == "cannot_tell"


def test_a_slow_tail_alone_fails(random):
    requests = arms.independent(random, 10_000, True, 1)
    hit = (requests.arm == 1) & (random.random(20_000) < 0.02)
    found = judged(replace(requests, ms=requests.ms + 300 * hit))
    assert [each.verdict for each in found.percentiles[::2]] == ["pass", "fail"]


@pytest.mark.parametrize("share", [0.01, 0.3, 1])
def test_failing_fast_does_not_win(random, share):
    requests = arms.remixed(random, 10_000, False, 0.5)
    failed = (requests.arm == 1) & (random.random(20_000) < share)
    ms, size = np.where(failed, 0.1, requests.ms), np.where(failed, np.nan, requests.size)
    found = judged(replace(requests, failed=failed, ms=ms, size=size))
    assert (found.verdict, found.errors.verdict) == ("fail", "fail")
    assert found.errors.change == pytest.approx(share, rel=0.3)


def test_sampling_weights_count(random):
    requests = arms.sampled(random, 20_000, True, 1)
    assert judged(requests).verdict == "pass"
    assert judged(replace(requests, weight=np.ones(len(requests.ms)))).verdict == "fail"


def test_a_changed_mix_is_no_slowdown_and_is_said(random):
    requests = arms.remixed(random, 10_000, True, 1)
    found = judged(requests)
    assert found.verdict == "pass"
    assert "in common" in found.notes[0]
    blind = replace(requests, route=0 * requests.route, size=np.nan * requests.size)
    assert judged(blind).verdict == "fail"


def test_mixes_that_barely_overlap_cannot_be_compared(random):
    requests = arms.independent(random, 10_000, True, 1)
    size = random.lognormal(4 * requests.arm, 1)
    found = judged(replace(requests, size=size, ms=requests.ms * size))
    assert found.verdict == "cannot_tell"
    assert "barely overlap" in found.summary


def test_a_canary_that_grows_with_the_load_is_not_blamed_for_it(random):
    progress = np.linspace(0, 1, 60_000)
    arm = random.random(len(progress)) < 0.03 + 0.6 * progress
    ms = random.lognormal(3 + 0.5 * progress, 0.3)
    assert judged(arms.requests(arm, 600 * progress, ms)).verdict == "pass"


def test_latencies_that_are_all_the_same(random):
    requests = arms.independent(random, 5000, True, 1)
    assert judged(replace(requests, ms=0 * requests.ms)).verdict == "pass"
    assert judged(replace(requests, ms=2.0 + requests.arm)).verdict == "fail"


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    """`v2` is a third slower. It runs beside `v1` from second 100, and alone from second 200."""
    rig = Rig(tmp_path_factory.mktemp("data"))
    spans = []
    for at_ms in np.sort(rig.random.uniform(0, 300_000, 9000)):
        version = "v2" if rig.random.random() < (at_ms // 100_000) / 2 else "v1"
        arm, zone = rig.random.choice(["control", "treatment"]), rig.random.choice(["a", "b"])
        ms = rig.jitter(40 if version == "v2" else 30)
        gateway = span("GET /", at_ms, ms + 1, service="web", attributes={"test/arm": arm})
        attributes = {"model.version": version, "gen_ai.latency.time_to_first_token": 0.01}
        resource = json.dumps({"cloud.zone": zone, "host.type": f"cpu-{zone}"})
        own = {"service": "fraud", "attributes": attributes, "resource": resource}
        spans += [gateway, span("POST /x", at_ms, ms, gateway, **own)]
    rig.analyzer.telemetry.spans.append(table(spans), 1)
    rig.now_s = 300
    rig.step()
    return rig


def moment(second):
    return at_second(EPOCH_S + second)


def compared(rig, **asked):
    return compare(rig.analyzer.telemetry, api.ComparisonRequest(**{"service": "fraud"} | asked))


CASES = {
    "the two newest versions": ({}, "version v1", "version v2", "fail"),
    "the other way": ({"candidate": {"value": "v1"}}, "version v2", "version v1", "pass"),
    "a token time": ({"measure": "first_token"}, "version v1", "version v2", "pass"),
    "hardware": ({"by": "hardware"}, "hardware cpu-a", "hardware cpu-b", "pass"),
    "a resource's attribute": ({"by": "cloud.zone"}, "cloud.zone a", "cloud.zone b", "pass"),
    "the gateway's attribute": (
        *({"by": "test/arm"}, "test/arm control", "test/arm treatment", "pass"),
    ),
    "time ranges": (
        {"baseline": {"end": moment(100)}, "candidate": {"start": moment(200)}},
        *("all requests", "all requests", "fail"),
    ),
    "a version that has no requests yet": (
        *({"candidate": {"value": "v3"}}, "version v2", "version v3", "cannot_tell"),
    ),
}


@pytest.mark.parametrize(("asked", "baseline", "candidate", "verdict"), CASES.values(), ids=CASES)
def test_stored_requests(rig, asked, baseline, candidate, verdict):
    found = compared(rig, **asked)
    assert (found.baseline.label, found.candidate.label) == (baseline, candidate)
    assert found.verdict == verdict


def test_arms_that_overlap_are_compared_where_they_do(rig):
    found = compared(rig, baseline={"end": moment(220)}, candidate={"end": moment(220)})
    assert found.side_by_side
    assert moment(100) < found.baseline.start < found.candidate.end < moment(201)


def test_many_requests_are_thinned(rig, monkeypatch):
    whole = compared(rig)
    monkeypatch.setattr("tailwatch_analyzer.comparison.arms.MOST_SAMPLES", 2000)
    thinned = compared(rig)
    assert thinned.baseline.samples < whole.baseline.samples / 2
    assert thinned.baseline.requests == pytest.approx(whole.baseline.requests, rel=0.15)


MISTAKES = {
    "Name the service: there are 'fraud', 'web'": {"service": None},
    "These have some: 'fraud', 'web'": {"service": "frod"},
    "There is no environment": {"environment": "prod"},
    "There are 'v1', 'v2'": {"baseline": {"value": "v0' OR 1=1 --"}},
    'has a value of "no\'such"': {"by": "no'such"},
    "The only version": {"baseline": {"end": moment(50)}, "candidate": {"end": moment(50)}},
    "share requests": {"baseline": {"value": "v1"}, "candidate": {"value": "v1"}},
    "must start before": {"baseline": {"start": moment(9), "end": moment(1)}},
    "no per_token time": {"measure": "per_token"},
}


@pytest.mark.parametrize(("message", "asked"), MISTAKES.items())
def test_mistakes(rig, message, asked):
    with pytest.raises(UserError, match=message):
        compared(rig, **asked)


def test_versions_of_different_models_are_not_compared_unasked(tmp_path):
    rig = Rig(tmp_path)

    def trace(at_ms):
        name, version = (("small", "1"), ("large", "7"))[rig.random.integers(2)]
        return [span("POST", at_ms, 5, attributes={"model.name": name, "model.version": version})]

    rig.play(5, trace)
    with pytest.raises(UserError, match="Name the model"):
        compared(rig)
    assert compared(rig, by="model").baseline.label == "model large"


def test_the_api_gives_the_same(rig):
    client = Client("http://127.0.0.1", http=TestClient(create_app(rig.analyzer, None)))
    assert client.compare(api.ComparisonRequest(service="fraud")) == compared(rig)


def test_exit_codes(rig):
    def run(*flags):
        return run_cli("compare", "fraud", "--data", rig.config.data, *flags)

    failed = run("--at", moment(150).isoformat())
    assert failed.returncode == 3
    assert "FAIL. The candidate is worse: p50 +" in failed.stdout
    passed = run("--max-slowdown", "60%", "--json")
    assert (passed.returncode, json.loads(passed.stdout)["verdict"]) == (0, "pass")
    assert run("--candidate", "v3").returncode == 4
    mistaken = run("--max-slowdown", "0.5")
    assert (mistaken.returncode, "as in 5%" in mistaken.stderr) == (1, True)


@pytest.mark.parametrize(("slower", "verdict"), [(1, "pass"), (5, "fail")])
def test_what_follows_a_good_canary_counts(random, slower, verdict):
    at_s = np.linspace(0, 600, 40_000)
    arm = (random.random(len(at_s)) < 0.5) | (at_s > 500)
    ms = random.lognormal(3, 0.3, len(at_s)) * np.where(at_s > 500, slower, 1)
    assert judged(arms.requests(arm, at_s, ms)).verdict == verdict


@pytest.mark.parametrize(("old_route", "verdict"), [(1, "cannot_tell"), (0, "pass")])
def test_a_route_may_be_added_but_not_hide_by_a_new_name(random, old_route, verdict):
    requests = arms.independent(random, 20_000, True, 1)
    route = (random.random(40_000) < 0.3) * np.where(requests.arm, 2, old_route)
    ms = requests.ms * np.where(route == 2, 10, 1)
    assert judged(replace(requests, route=route, ms=ms)).verdict == verdict


LLMS = {
    "longer answers": ({"tokens": 3}, "pass", None),
    "a late first token": ({"first_token": 2}, "fail", "first_token"),
    "slower tokens in shorter answers": ({"per_token": 1.5, "tokens": 0.5}, "fail", "per_token"),
    "slower embeddings beside it": ({"embedding": 2}, "fail", "duration"),
}


@pytest.mark.parametrize(("change", "verdict", "measure"), LLMS.values(), ids=LLMS)
def test_an_llm_is_judged_by_its_token_times(tmp_path, random, change, verdict, measure):
    count, telemetry = 20_000, Telemetry(Folder(tmp_path))
    is_new, is_chat = random.random(count) < 0.5, random.random(count) < 0.7
    usual = {"first_token": 50, "per_token": 20, "tokens": 200, "embedding": 8}
    first_ms, each_ms, tokens, embedding_ms = (
        level * random.lognormal(0, 0.1, count) * np.where(is_new, change.get(name, 1), 1)
        for name, level in usual.items()
    )
    rows = dict.fromkeys(["start_ns", "end_ns"], (EPOCH_S + np.arange(count)) * 10**9) | {
        "seq": np.ones(count, int),
        "environment": pa.repeat("", count),
        "service": pa.repeat("chat", count),
        "route": np.where(is_chat, "/chat", "/embed"),
        "model_version": np.where(is_new, "2", "1"),
        "duration_ms": np.where(is_chat, first_ms + tokens * each_ms, embedding_ms),
        "first_token_ms": pa.array(first_ms, mask=~is_chat),
        "per_token_ms": pa.array(each_ms, mask=~is_chat),
        "weight": np.ones(count),
    }
    telemetry.requests.append(pa.table(rows), 1)
    found = compare(telemetry, api.ComparisonRequest())
    assert found.verdict == verdict
    assert measure in (None, found.measure)


def test_a_mistyped_filter_is_named(rig):
    with pytest.raises(UserError, match="no requests in this range with route '/y'"):
        compared(rig, route="/y")


def test_an_address_that_is_not_ours_is_a_plain_mistake():
    with pytest.raises(UserError, match="is no address"):
        Client("http://127.0.0.1:port").deploys()
    login_page = httpx.MockTransport(lambda _: httpx.Response(200, html="<p>Sign in"))
    with pytest.raises(UserError, match="not tailwatch's"):
        Client(http=httpx.Client(transport=login_page)).deploys()
