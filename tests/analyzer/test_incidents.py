"""From stored spans to explained incidents, patterns and queued notices."""

import pytest

from tailwatch.conventions import Metric
from tailwatch.errors import Conflict
from tailwatch_analyzer.moments import at_second
from tailwatch_store.control.models import Action, Delivery, Pattern, Spike
from tests.analyzer.made_up import EPOCH_S, Rig, span

HOOK = [{"url": "http://127.0.0.1:9/never-called"}]


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path, webhook=HOOK)


def served(rig, on=None, share=1, **slow_ms):
    """A model server with three replicas. `slow_ms` replaces stages, on one replica or all."""

    def trace(at_ms):
        instance = rig.random.choice(["a", "b", "c"])
        hit = on in (None, instance) and rig.random.random() < share
        usual = {"queue": 1, "features": 3, "model": 6} | (slow_ms if hit else {})
        parts = {name: rig.jitter(ms) for name, ms in usual.items()}
        spans = [span("POST /predict", at_ms, sum(parts.values()), instance=instance)]
        for name, ms in parts.items():
            spans.append(span(name, at_ms, ms, spans[0]))
            at_ms += ms
        return spans

    return trace


def fanned_out(rig, **slow_ms):
    """`web` calls three services and one that sends no spans. Keys are like `ranker_own`."""

    def trace(at_ms):
        root = span("GET /", at_ms, 0, service="web")
        spans, now_ms = [root], at_ms + rig.jitter(slow_ms.get("web_own", 5))
        for callee in ("ranker", "users", "ads", "untraced"):
            own, gap = (rig.jitter(slow_ms.get(f"{callee}_{p}", 4)) for p in ("own", "gap"))
            spans.append(span("POST", now_ms, own + gap, root, kind="client"))
            if callee != "untraced":
                spans.append(span("POST /x", now_ms + gap / 2, own, spans[-1], service=callee))
            now_ms += own + gap
        root["end_ns"] += round((now_ms - at_ms) * 1e6)
        return spans

    return trace


def the_cause(rig):
    (incident,) = rig.incidents()
    cause = incident.explanation.causes[0]
    assert incident.service == cause.service
    return cause.service, cause.stage, cause.instance, cause.kind


IN_A_SERVER = {
    "the model": ({"model": 60}, ("model", None, "unknown")),
    "the feature store": ({"features": 60}, ("features", None, "features.delay")),
    "the queue": ({"queue": 60}, ("queue", None, "unknown")),
    "one replica": ({"model": 90, "on": "b"}, ("model", "b", "unknown")),
    "the tail alone": ({"features": 400, "share": 0.04}, ("features", None, "features.delay")),
}


@pytest.mark.parametrize(("fault", "expected"), IN_A_SERVER.values(), ids=IN_A_SERVER)
def test_the_stage_and_the_replica_are_named(rig, fault, expected):
    rig.play(60, served(rig), rate=60)
    rig.play(30, served(rig, **fault), rate=60)
    assert the_cause(rig) == ("fraud", *expected)


STARVED = {f"{callee}_gap": 40 for callee in ("ranker", "users", "ads")} | {"web_own": 20}
BETWEEN_SERVICES = {
    "a callee": ({"ranker_own": 90}, ("ranker", "other", None, "unknown")),
    "a link": ({"users_gap": 90}, ("users", "network", None, "network.delay")),
    "the caller": ({"web_own": 120}, ("web", "other", None, "unknown")),
    "all of a caller's links": (STARVED, ("web", "network", None, "network.delay")),
    "something untraced": ({"untraced_own": 150}, ("web", "other", None, "dependency.untraced")),
}


@pytest.mark.parametrize(("fault", "expected"), BETWEEN_SERVICES.values(), ids=BETWEEN_SERVICES)
def test_one_incident_names_the_service_at_fault(rig, fault, expected):
    rig.play(60, fanned_out(rig), rate=10)
    rig.play(20, fanned_out(rig, **fault), rate=10)
    assert the_cause(rig) == expected
    assert rig.notices() == [(1, "firing")]


GAUGES = {
    "its replica waits for a core": (Metric.REPLICA_RUN_QUEUE, "b", 0.02, 0.9, "cpu.contention"),
    "another replica does": (Metric.REPLICA_RUN_QUEUE, "a", 0.02, 0.9, "unknown"),
    "it always did": (Metric.REPLICA_RUN_QUEUE, "b", 0.9, 0.9, "unknown"),
    "its container is at the limit": (Metric.CONTAINER_CPU, "b", 0.2, 1.0, "cpu.limit"),
    "the GPU is full": (Metric.GPU, "", 0.4, 1.0, "gpu.contention"),
    "the host is only a little busier": (Metric.HOST_CPU, "", 0.3, 0.7, "unknown"),
}


@pytest.mark.parametrize(("name", "on", "normal", "during", "kind"), GAUGES.values(), ids=GAUGES)
def test_hardware_is_blamed_only_on_evidence(rig, name, on, normal, during, kind):
    rig.play(60, served(rig), gauges={(name, on): normal})
    rig.play(20, served(rig, on="b", model=90), gauges={(name, on): during})
    assert the_cause(rig) == ("fraud", "model", "b", kind)


def test_the_evidence_is_in_numbers(rig):
    rig.play(60, served(rig))
    rig.play(20, served(rig, model=60))
    explanation = rig.incidents()[0].explanation
    model = next(change for change in explanation.stages if change.stage == "model")
    assert (model.normal_ms, model.slow_ms) == pytest.approx((6, 60), rel=0.1)
    assert (explanation.normal.p50_ms, explanation.during.p50_ms) == pytest.approx(
        (10, 64), rel=0.1
    )
    assert {example.stage for example in explanation.examples} == {"model"}


def test_a_fix_that_hides_the_evidence_does_not_change_the_cause(rig):
    waiting = Metric.REPLICA_RUN_QUEUE, "b"
    rig.play(60, served(rig), gauges={waiting: 0.02})
    rig.play(20, served(rig, on="b", model=90), gauges={waiting: 0.9})
    with rig.analyzer.control.write() as records:
        fix = {"service": "fraud", "incident_id": 1, "actor": "local", "summary": "routing"}
        when = {"status": "applied", "applied_at": at_second(EPOCH_S + rig.now_s)}
        records.add(Action(**fix, **when, policy_before={}, policy_after={}))
    rig.play(100, served(rig, queue=40), gauges={waiting: 0.02})
    assert the_cause(rig) == ("fraud", "model", "b", "cpu.contention")


def test_with_no_normal_period_it_cannot_tell(tmp_path):
    rig = Rig(tmp_path, slo=[{"service": "fraud", "p50_ms": 5}])
    rig.play(20, served(rig))
    (incident,) = rig.incidents()
    assert (incident.explanation.causes, incident.pattern) == ([], None)
    assert "no normal period" in incident.summary
    assert "in the model stage" in incident.summary


def test_patterns_follow_the_cause_and_not_the_size(rig):
    for fault in ({"model": 50}, {"features": 50}, {"model": 400}, {"features": 90}, {"model": 70}):
        rig.play(40, served(rig), rate=10)
        rig.play(3, served(rig, **fault), rate=10)
    rig.play(20, served(rig), rate=10)
    assert [spike.pattern_id for spike in rig.rows(Spike)] == [1, 2, 1, 2, 1]
    assert [(pattern.name, pattern.spike_count) for pattern in rig.rows(Pattern)] == [
        ("Slow model stage in fraud", 3),
        ("Slow feature store in fraud", 2),
    ]
    assert rig.incidents() == []


def test_a_crash_at_any_point_gives_one_page_and_one_resolved_notice(rig):
    for seconds, fault in [(60, {}), *[(4, {"model": 60})] * 4, *[(7, {})] * 4]:
        rig.play(seconds, served(rig, **fault))
        rig.restart()
    assert rig.notices() == [(1, "firing"), (1, "resolved")]
    assert len(rig.rows(Spike)) == 1


def test_a_page_has_the_shape_of_alertmanagers(rig):
    rig.play(60, served(rig))
    rig.play(20, served(rig, model=60))
    rig.play(20, served(rig))
    firing, resolved = (delivery.body for delivery in rig.rows(Delivery))
    (first,), (last,) = firing["alerts"], resolved["alerts"]
    assert (firing["version"], first["status"], last["status"]) == ("4", "firing", "resolved")
    assert (first["labels"], first["fingerprint"]) == (last["labels"], last["fingerprint"])
    assert first["labels"]["service"] == "fraud"
    assert first["generatorURL"] == "http://127.0.0.1:8400/incidents/1"
    assert "model stage" in first["annotations"]["summary"]
    assert (first["startsAt"], last["endsAt"][:18]) == (
        "2023-11-14T22:14:20Z",
        "2023-11-14T22:14:4",
    )


def blamed(rig):
    return [(each.service, each.status) for each in rig.incidents()]


def test_a_second_fault_during_an_incident_is_an_incident_of_its_own(rig):
    rig.play(60, fanned_out(rig), rate=10)
    rig.play(120, fanned_out(rig, ranker_own=200), rate=10)
    rig.play(20, fanned_out(rig, ranker_own=200, users_own=60), rate=10)
    rig.restart()
    rig.play(10, fanned_out(rig, ranker_own=200, users_own=60), rate=10)
    assert blamed(rig) == [("ranker", "firing"), ("users", "firing")]
    rig.play(30, fanned_out(rig, ranker_own=200), rate=10)
    assert rig.notices() == [(1, "firing"), (2, "firing"), (2, "resolved")]


def test_an_slo_that_is_never_met_does_not_mute_its_neighbours(tmp_path):
    rig = Rig(tmp_path, slo=[{"service": "web", "p50_ms": 20}], webhook=HOOK)
    rig.play(120, fanned_out(rig), rate=10)
    rig.play(20, fanned_out(rig, ranker_own=2000), rate=10)
    assert blamed(rig) == [("web", "firing"), ("ranker", "firing")]
    assert rig.notices() == [(1, "firing"), (2, "firing")]


def test_an_incident_that_gets_far_worse_pages_again(rig):
    rig.play(60, served(rig))
    rig.play(90, served(rig, model=40))
    rig.play(60, served(rig, model=70))
    assert rig.notices() == [(1, "firing")]
    rig.play(20, served(rig, model=70, features=3000))
    assert [each.explanation.causes[0].stage for each in rig.incidents()] == ["model", "features"]
    rig.play(40, served(rig))
    assert {each.status for each in rig.incidents()} == {"resolved"}


def test_a_late_effect_joins_its_incident(rig):
    def rare(ms):
        def trace(at_ms):
            root = span("POST /explain", at_ms, ms)
            return [root, span("model", at_ms, ms, root)]

        return trace

    rig.play(60, served(rig))
    rig.play(30, rare(6), rate=1)
    rig.play(90, served(rig, model=60))
    rig.play(10, rare(60), rate=1)
    (incident,) = rig.incidents()
    assert {alert.subject for alert in incident.alerts} == {"POST /predict", "POST /explain"}
    assert (rig.notices(), len(rig.rows(Spike))) == ([(1, "firing")], 1)


def test_a_slow_route_with_little_traffic_is_explained(rig):
    def mixed(rare_ms):
        def trace(at_ms):
            if rig.random.random() > 0.01:
                return [span("POST /predict", at_ms, rig.jitter(10))]
            root = span("POST /rerank", at_ms, rare_ms)
            return [root, span("model", at_ms, rare_ms, root)]

        return trace

    rig.play(60, mixed(10), rate=100)
    rig.play(20, mixed(300), rate=100)
    assert the_cause(rig) == ("fraud", "model", None, "unknown")
    assert rig.incidents()[0].explanation.during.p50_ms == 300


@pytest.mark.parametrize("ahead_s", [30, 7200])
def test_a_clock_that_is_ahead_delays_no_page_and_spoils_no_cause(rig, ahead_s):
    rig.play(60, served(rig), delay_s=-ahead_s)
    rig.play(7, served(rig, model=60), delay_s=-ahead_s)
    assert (rig.notices(), the_cause(rig)[1]) == ([(1, "firing")], "model")


def test_a_clock_that_is_hours_behind_still_pages(rig):
    for seconds, fault in ((60, {}), *[(10, {"model": 60})] * 5):
        rig.play(seconds, served(rig, **fault), delay_s=7200)
    assert rig.notices() == [(1, "firing")]


def test_environments_and_namespaces_never_mix(tmp_path):
    rig = Rig(tmp_path, slo=[{"service": "fraud", "p50_ms": 100}])
    places = [("prod", "eu"), ("prod", "us"), ("staging", "eu")]

    def everywhere(*ms):
        return lambda at_ms: [
            span("POST /", at_ms, rig.jitter(each), environment=environment, namespace=namespace)
            for (environment, namespace), each in zip(places, ms, strict=True)
        ]

    rig.play(60, everywhere(10, 60, 60))
    rig.play(20, everywhere(150, 60, 60))
    (incident,) = rig.incidents()
    assert (incident.environment, incident.service) == ("prod", "eu/fraud")
    assert {alert.rule for alert in incident.alerts} == {"baseline", "slo"}
    assert incident.explanation.normal.p50_ms == pytest.approx(10, rel=0.1)


def test_a_webhook_that_is_corrected_during_an_incident_gets_the_page(rig):
    rig.play(60, served(rig))
    rig.play(20, served(rig, model=60))
    for _ in range(2):
        rig.restart(webhook=[{"url": "http://127.0.0.1:10/corrected"}])
    sent = [(each.receiver, each.notice) for each in rig.rows(Delivery)]
    assert sent == [("127.0.0.1:9", "firing"), ("127.0.0.1:10", "firing")]


def test_the_incident_of_a_service_that_is_gone_can_be_closed(tmp_path):
    rig = Rig(tmp_path, slo=[{"service": "fraud", "p50_ms": 5}], webhook=HOOK)
    rig.play(20, served(rig))
    rig.analyzer.monitor.accept(1, "ada", EPOCH_S + 600)
    annotations = rig.rows(Delivery)[-1].body["commonAnnotations"]
    assert annotations["resolution"] == "ada accepted this latency as normal."


@pytest.mark.parametrize("delay_s", [120, 86400])
def test_history_fills_in_without_paging_for_what_is_over(rig, delay_s):
    for seconds, fault in ((60, {}), (20, {"model": 60}), (20, {})):
        rig.play(seconds, served(rig, **fault), delay_s=delay_s + 100 - rig.now_s - seconds)
    assert [incident.status for incident in rig.incidents()] == ["resolved"]
    assert rig.notices() == []


def test_late_data_that_is_still_slow_pages(rig):
    rig.play(60, served(rig), delay_s=120)
    rig.play(20, served(rig, model=60), delay_s=100)
    rig.step(delay_s=106)
    assert rig.notices() == [(1, "firing")]


def test_accepting_makes_the_new_level_normal(rig):
    rig.play(60, served(rig))
    rig.play(20, served(rig, model=60))
    rig.analyzer.monitor.accept(1, "ada", EPOCH_S + rig.now_s)
    rig.play(60, served(rig, model=60))
    assert rig.notices() == [(1, "firing"), (1, "resolved")]
    with pytest.raises(Conflict, match="already resolved"):
        rig.analyzer.monitor.accept(1, "ada", EPOCH_S + rig.now_s)
    rig.play(20, served(rig, model=400))
    assert rig.notices()[-1] == (2, "firing")


def test_an_slo_cannot_be_accepted_away_but_can_be_changed(tmp_path):
    rig = Rig(tmp_path, slo=[{"service": "fraud", "p50_ms": 5}], webhook=HOOK)
    rig.play(20, served(rig))
    with pytest.raises(Conflict, match="change it in the config"):
        rig.analyzer.monitor.accept(1, "ada", EPOCH_S + rig.now_s)
    rig.restart(slo=[{"service": "fraud", "p50_ms": 50}])
    rig.step()
    assert rig.notices() == [(1, "firing"), (1, "resolved")]
