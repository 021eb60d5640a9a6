"""Explanations of stored windows."""

import itertools
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tailwatch.errors import NotFound, UserError
from tailwatch_analyzer.scenes import explained_range, explained_window
from tailwatch_store.folder import Folder
from tailwatch_store.queries import Telemetry, Window
from tailwatch_store.queries.samples import sample
from tailwatch_store.schema import METRICS
from tests.analyzer.made_up import EPOCH_S, Rig, span
from tests.support.processes import run_cli

S = 10**9


def at(seconds):
    return (EPOCH_S + seconds) * S


def traffic(rig, slow):
    """A busy healthy service, and one in which a tenant's requests may be slow."""

    def trace(at_ms):
        tenant = rig.random.choice(["acme", "b", "c", "d"])
        ms = rig.jitter(90 if slow and tenant == "acme" else 8)
        root = span("POST /predict", at_ms, ms + 1, attributes={"request.id": str(at_ms)})
        model = span("model", at_ms, ms, root, attributes={"tenant": tenant})
        return [root, model, *(span("GET /", at_ms, rig.jitter(5), service="web") for _ in "ab")]

    return trace


def counter(name, per_s, **origin):
    totals = np.cumsum([per_s(second) for second in range(180)]).tolist()
    shared = {"seq": 1, "name": name, "type": "sum", "monotonic": True, "unit": "{event}"}
    shared |= {"temporality": "cumulative", "environment": "", "attributes": '{"zone":"x"}'}
    # The process restarts after half a minute.
    return [
        shared | origin | {"time_ns": at(second), "value": total - totals[30] * (second >= 30)}
        for second, total in enumerate(totals)
    ]


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    rig = Rig(tmp_path_factory.mktemp("data"))

    def early(second):
        return 50 if second >= 105 else 2

    points = [
        *counter("cache.evictions", early, service="fraud", instance="a"),
        *counter("node_interrupts", lambda s: 9 if s >= 120 else 3, service="node", host="node"),
        *counter("of.another.service", early, service="web", instance="a", host="node"),
        *counter("node_elsewhere", early, service="node", host="far"),
    ]
    rig.analyzer.telemetry.metrics.append(pa.Table.from_pylist(points, METRICS.columns), 1)
    rig.play(120, traffic(rig, False))
    rig.play(30, traffic(rig, True))
    rig.play(30, traffic(rig, False))
    return rig


def ask(rig, from_s=None, to_s=None, service=None):
    bounds = (None if each is None else at(each) for each in (from_s, to_s))
    return explained_range(rig.analyzer.telemetry, rig.analyzer.control, None, service, *bounds)


def check(found):
    assert (found.causes[0].service, found.causes[0].stage) == ("fraud", "model")
    [apart] = found.attributes
    assert (apart.attribute, apart.condition) == ("tenant", "is acme")
    first, second = found.metrics
    assert (first.name, first.source, first.unit) == ("cache.evictions", "a zone=x", "/s")
    assert (first.normal, first.during, first.lead_s) == pytest.approx((2, 50, 15), abs=3)
    assert (second.name, second.when) == ("node_interrupts", "together")


def test_an_incident_has_the_attributes_and_the_metrics(rig):
    check(rig.incidents()[0].explanation)


def test_the_troubled_service_is_found(rig):
    found = ask(rig, 120, 150)
    check(found)
    stored = pq.read_table(rig.analyzer.telemetry.spans.files())["trace_id"].to_pylist()
    assert found.examples and {each.trace_id for each in found.examples} <= set(stored)


def test_the_period_is_found(rig):
    found = ask(rig)
    check(found)
    ends = [each.timestamp() - EPOCH_S for each in (found.period.start, found.period.end)]
    assert ends == pytest.approx([120, 150], abs=2)


def test_a_known_spike_is_not_taken_for_normal(rig):
    assert ask(rig, 140, 150).normal.p99_ms < 20


@pytest.mark.parametrize("question", [(60, 100), (120, 150, "web"), (None, 100)])
def test_no_cause_is_made_up_for_a_healthy_window(rig, question):
    found = ask(rig, *question)
    assert (found.causes, found.attributes, found.metrics) == ([], [], [])


def test_a_normal_period_can_be_given(rig):
    windows = Window(at(120), at(150)), Window(at(155), at(180))
    found = explained_window(rig.analyzer.telemetry, rig.analyzer.control, "", "fraud", *windows)
    assert found.causes[0].stage == "model"
    assert found.normal.requests == pytest.approx(500, rel=0.1)


MISTAKES = {
    "no such service": ((120, 150, "fruad"), NotFound, "These had: 'fraud', 'web'"),
    "no data then": ((900, 950), NotFound, "There are some from 2023-11-14T22:13:20Z"),
    "backwards": ((150, 120), UserError, "must come before"),
}


@pytest.mark.parametrize(("question", "error", "words"), MISTAKES.values(), ids=MISTAKES)
def test_mistakes(rig, question, error, words):
    with pytest.raises(error, match=words):
        ask(rig, *question)


def test_the_command_needs_no_running_tailwatch(rig):
    times = "--from", "2023-11-14T23:15:20+01:00", "--to", "2023-11-14 22:15:50"
    cause = json.loads(run_cli("explain", "--data", rig.config.data, *times, "--json").stdout)
    assert {"service": "fraud", "stage": "model"}.items() <= cause["causes"][0].items()


def test_thinning_keeps_a_rare_tail_and_a_small_route(tmp_path):
    count, telemetry = 200_000, Telemetry(Folder(tmp_path))
    number = np.arange(count)
    rows = {
        "seq": np.ones(count, int),
        "trace_id": number,
        "environment": pa.repeat("", count),
        "service": pa.repeat("fraud", count),
        "route": np.where(number < 20, "/small", "/large"),
        "start_ns": at(0) + number,
        "end_ns": at(1) + number,
        "duration_ms": np.where(number >= count - 7, 900, 10),
        "weight": np.ones(count),
    }
    telemetry.requests.append(pa.table(rows), 1)
    kept = sample(telemetry, telemetry.requests, "", ["fraud"], Window(0, at(2))).to_pandas()
    assert len(kept) < count / 8
    assert kept["weight"].sum() == pytest.approx(count, rel=0.03)
    assert kept[kept["duration_ms"] > 10]["weight"].tolist() == [1] * 7
    assert kept[kept["route"] == "/small"]["weight"].tolist() == [1] * 20


def test_a_small_slow_route_is_explained(tmp_path):
    rig = Rig(tmp_path)

    def trace(slow_ms):
        def spans(at_ms):
            is_small = rig.random.random() < 0.01
            ms = rig.jitter(slow_ms if is_small else 8)
            root = span("/small" if is_small else "/large", at_ms, ms + 1)
            return [root, span("postprocess", at_ms, ms, root)]

        return spans

    rig.play(60, trace(8), rate=60)
    rig.play(30, trace(200), rate=60)
    found = ask(rig, 60)
    assert found.causes[0].stage == "postprocess"
    assert {each.route for each in found.examples} == {"/small"}


def test_a_rare_tail_is_explained(tmp_path):
    rig, number = Rig(tmp_path), itertools.count()

    def trace(at_ms):
        is_slow = at_ms > 60_000 and next(number) % 250 == 0
        ms = rig.jitter(900 if is_slow else 8)
        root = span("/predict", at_ms, ms + 1, attributes={"cold": bool(is_slow)})
        return [root, span("features", at_ms, ms, root)]

    rig.play(120, trace, rate=100)
    found = ask(rig, 60)
    assert found.causes[0].stage == "features"
    assert [(each.attribute, each.condition) for each in found.attributes] == [("cold", "is true")]
    assert min(each.duration_ms for each in found.examples) > 500


@pytest.fixture(scope="module")
def llms(tmp_path_factory):
    """`writer` gives long answers from second 40 to 70. From 100, `chat` is late for one tenant."""
    rig = Rig(tmp_path_factory.mktemp("data"))

    def request(at_ms, service):
        tenant = rig.random.choice(["acme", "b"])
        is_late = service == "chat" and tenant == "acme" and at_ms > 100_000
        is_long = service == "writer" and 40_000 < at_ms < 70_000
        first_ms = rig.jitter(200 if is_late else 20)
        tokens = round(rig.random.uniform(10, 190) * (8 if is_long else 1))
        attributes = {
            "tenant": tenant,
            "gen_ai.latency.time_to_first_token": first_ms / 1000,
            "gen_ai.usage.output_tokens": tokens,
        }
        ms = first_ms + tokens * rig.jitter(10)
        return span("POST /chat", at_ms - ms, ms, service=service, attributes=attributes)

    rig.play(130, lambda at_ms: [request(at_ms, name) for name in ("chat", "writer")], rate=10)
    return rig


@pytest.mark.parametrize("question", [(), (100, 130), (40, 130)])
def test_long_answers_do_not_hide_a_late_first_token(llms, question):
    found = ask(llms, *question)
    assert found.causes[0].service == "chat"
    assert "first token" in found.summary
    assert found.period.start.timestamp() - EPOCH_S == pytest.approx((*question, 100)[0], abs=3)
    assert ("tenant", "is acme") in [(each.attribute, each.condition) for each in found.attributes]


def test_long_answers_are_told_where_nothing_else_is_wrong(llms):
    found = ask(llms, None, 95)
    assert found.causes[0].service == "writer"
    assert found.period.start.timestamp() - EPOCH_S == pytest.approx(40, abs=3)
