import random
from collections import Counter

import pytest

from tailwatch.conventions import Stage
from tailwatch_analyzer.requests.stages import stage_of
from tests.analyzer.made_up import derived, span, stages

NAMES = {
    "queue": "queue",
    "model.predict": "model",
    "model.preprocess": "preprocess",
    "POST /predict http send": "network",
    "fastapi.serialization": "serialize",
    "fetch_features": "features",
    "remodel": None,
    "handler": None,
}


@pytest.mark.parametrize(("name", "stage"), NAMES.items())
def test_a_name_gives_a_stage(name, stage):
    assert stage_of(name) == stage


def test_stages_follow_the_critical_path():
    root = span("POST /predict", 0, 100, attributes={"http.route": "/predict", "batch.size": 8})
    model = span("model", 40, 50, root)
    children = [
        span("queue", 0, 10, root),
        span("features", 10, 50, root),  # Its last 20 ms overlap the model.
        span("matmul", 45, 20, model),
        span("serialize", 70, 5000, root),  # A background task.
    ]
    (request,), _ = derived(root, model, *children)
    assert stages(request) == {"queue": 10, "features": 30, "model": 50, "other": 10}
    assert (request["route"], request["batch_size"], request["own_time_ms"]) == ("/predict", 8, 100)


def test_a_link_is_a_difference_of_durations_whatever_the_clocks_say():
    root = span("GET /", 0, 110)
    call = span("POST", 5, 100, root, kind="client")
    callee = span("POST /score", -2000, 80, call, service="ranker")
    requests, (link,) = derived(root, call, callee)
    assert {each["service"]: each["own_time_ms"] for each in requests} == {
        "fraud": 10,
        "ranker": 80,
    }
    assert (link["caller"], link["callee"], link["gap_ms"]) == ("fraud", "ranker", 20)


def test_a_call_with_no_client_span_has_no_gap():
    root = span("GET /", 0, 110)
    (caller, _), (link,) = derived(root, span("POST /score", 5, 80, root, service="ranker"))
    assert (caller["own_time_ms"], link["gap_ms"]) == (30, None)


def test_a_database_query_is_the_own_time_of_its_caller():
    root = span("GET /", 0, 30)
    query = span("SELECT", 5, 20, root, kind="client", attributes={"db.system.name": "postgresql"})
    (request,), _ = derived(root, query)
    assert (stages(request), request["own_time_ms"]) == ({"features": 20, "other": 10}, 30)


def test_a_server_span_inside_another_is_no_second_request():
    root = span("InferRequest", 0, 30)
    requests, links = derived(root, span("ensemble", 5, 20, root, kind="server"))
    assert (len(requests), links) == (1, [])


@pytest.mark.parametrize("stored_seq", [1, 2])
def test_nested_server_spans_are_one_request_even_if_an_export_splits_them(stored_seq):
    outer = span("POST /v1/completions", 0, 30, seq=2)
    inner = span("llm_request", 5, 20, outer, kind="server", seq=1)
    first, _ = derived(*[inner, outer][:stored_seq], upto=1)
    second, links = derived(inner, outer, after=1, upto=2)
    assert ([each["route"] for each in first + second], links) == (["llm_request"], [])


def test_a_request_counts_once_whether_or_not_its_caller_reports():
    call = span("POST", 0, 100, kind="client", service="gateway", seq=2)
    callee = span("POST /score", 5, 80, call, service="fraud", seq=1)
    alone, no_links = derived(callee, upto=1)
    later, links = derived(callee, call, after=1, upto=2)
    assert [each["service"] for each in alone + later] == ["fraud", "gateway"]
    assert (len(no_links), len(links)) == (0, 1)


@pytest.mark.parametrize(
    ("status", "failed"), [(200, False), (404, False), (429, True), (503, True)]
)
def test_shed_requests_are_failures(status, failed):
    (request,), _ = derived(span("GET /", 0, 1, attributes={"http.response.status_code": status}))
    assert request["failed"] is failed


def test_ids_in_a_span_name_do_not_make_routes():
    names = ["GET /item/12/tag/3", "GET /item/0b9e8c1a-55aa-4c1e-9d11-3f6b2e7a9c44", "GET /v2/x"]
    requests, _ = derived(*(span(name, 0, 1) for name in names))
    routes = [request["route"] for request in requests]
    assert routes == ["GET /item/{id}/tag/{id}", "GET /item/{id}", "GET /v2/x"]


def test_attributes_of_the_wrong_type_do_no_harm():
    odd = {"batch.size": "many", "http.status_code": [1], "model.name": 7}
    (request,), _ = derived(span("GET /", 0, 1, attributes=odd))
    assert (request["batch_size"], request["failed"], request["model"]) == (None, False, "7")


def test_parents_in_a_circle_make_no_request():
    first = span("a", 0, 5, kind="internal")
    second = span("b", 0, 5, first)
    assert list(derived(first | {"parent_span_id": second["span_id"]}, second)) == [[], []]


def random_traces(rng):
    spans = []
    for _ in range(8):
        trace = [span("root", 0, rng.uniform(0, 100))]
        for _ in range(rng.randrange(25)):
            elsewhere = {"service": f"callee-{len(trace)}"} if rng.random() < 0.2 else {}
            kind = rng.choice([None, None, "client"]) if not elsewhere else None
            times = rng.uniform(-10, 90), rng.choice([0, rng.uniform(0, 60)])
            trace.append(span(rng.choice(list(Stage)), *times, rng.choice(trace), kind=kind))
            trace[-1] |= elsewhere
        spans += trace
    return spans


@pytest.mark.parametrize("seed", range(30))
def test_stages_are_never_negative_and_add_up(seed):
    requests, _ = derived(*random_traces(random.Random(seed)))
    assert requests
    for request in requests:
        assert min(stages(request).values(), default=0) >= 0
        assert sum(stages(request).values()) == pytest.approx(request["duration_ms"])
        assert 0 <= request["own_time_ms"] <= request["duration_ms"]


@pytest.mark.parametrize("seed", range(30))
def test_any_order_of_arrival_and_any_repeats_give_each_row_once(seed):
    rng = random.Random(seed)
    spans = random_traces(rng)
    expected = [Counter(row["span_id"] for row in rows) for rows in derived(*spans)]
    sent = [each | {"seq": rng.randint(1, 4)} for each in spans + rng.sample(spans, 10)]
    found = [Counter(), Counter()]
    for seq in range(1, 5):
        stored_seq = seq + rng.randrange(2)  # The collector may be ahead.
        known = [each for each in sent if each["seq"] <= stored_seq]
        for counter, rows in zip(found, derived(*known, after=seq - 1, upto=seq), strict=True):
            counter.update(row["span_id"] for row in rows)
    assert found == expected
