"""Each kind of cause is named on its evidence, and only then."""

from dataclasses import replace

import numpy as np
import pytest

from tailwatch.conventions import Metric as M
from tailwatch_analyzer.diagnosis.causes import find_causes
from tailwatch_analyzer.diagnosis.kinds import KINDS, Kind
from tests.analyzer.scenery import NORMAL_S, generated, served, slower

SLOW_B = {"model_ms": slower(2.2, on="b")}
SLOW = {"model_ms": slower(2.2)}
BURST = {"per_s": 300}
BATCHING = {"most_batch": 16}
BARE = {"staged": False}
RUNS = {(M.REPLICA_CPU, "b"): (0.4, 0.88)}
WAITS = {(M.REPLICA_CPU, "b"): (0.4, 0.4)}
GPU_FULL = {(M.GPU, ""): (0.5, 1.0)}
GPU_ALONE = GPU_FULL | {(M.GPU_PROCESSES, ""): (2, 2), (M.GPU_MEMORY, ""): (0.2, 0.2)}
GPU_SHARED = GPU_FULL | {(M.GPU_PROCESSES, ""): (2, 3)}
POWER_CAP = {(M.GPU_THROTTLED, ""): (0, 1), (M.GPU_CLOCK, ""): (1.98e9, 1.75e9)}
CORE = {(M.REPLICA_RUN_QUEUE, "b"): (0.01, 0.5)}


def warming(replica, at_ms, _):
    return 8 + (25 * np.exp((NORMAL_S - at_ms / 1000) / 2) if replica == "c" else 0)


def rare_path(replica, at_ms, random):
    return 100 if random.random() < 0.05 else 8


# The fault, the gauges and how the server usually runs; then the kind, stage and replica.
CASES = {
    "a hog on one replica's core": ((SLOW_B, WAITS | CORE), "cpu.contention model b"),
    "a hog, with batches that grow": (
        ({"model_ms": slower(4, on="b")}, WAITS | CORE, BATCHING),
        "cpu.contention model b",
    ),
    "a quota that has just been set": (
        (SLOW_B, CORE | {(M.CONTAINER_THROTTLED, "b"): (None, 0.8)}),
        "cpu.limit model b",
    ),
    "a full host": ((SLOW, {(M.HOST_CPU, ""): (0.4, 1)}, BARE), "cpu.saturation other"),
    "a full host that does not touch it": (
        (SLOW, {(M.HOST_CPU, ""): (0.4, 1), (M.REPLICA_RUN_QUEUE, "b"): (0.01, 0.01)}),
        "unknown model",
    ),
    "a streamer": (
        (SLOW, RUNS | {(M.HOST_MEMORY_SPEED, ""): (3e10, 1.4e10)}),
        "memory.bandwidth model",
    ),
    "paging": (
        (SLOW_B, {(M.REPLICA_MAJOR_FAULTS, "b"): (0, 900), (M.REPLICA_DISK_WAIT, "b"): (0, 0.5)}),
        "memory.pressure model b",
    ),
    "a lock": ((SLOW_B, WAITS | {(M.REPLICA_LOCK_WAIT, "b"): (0, 0.5)}), "lock.contention model b"),
    "a slow disk": ((SLOW_B, {(M.REPLICA_DISK_WAIT, "b"): (0, 0.5)}), "disk.io model b"),
    "a slow disk, seen from the host": (
        (SLOW, {(M.HOST_IO_PRESSURE, ""): (0, 0.5)}, BARE),
        "disk.io other",
    ),
    "someone else's slow disk": (
        (SLOW_B, WAITS | {(M.HOST_IO_PRESSURE, ""): (0, 0.5), (M.REPLICA_DISK_WAIT, "b"): (0, 0)}),
        "unknown model b",
    ),
    "a second process on the GPU": ((SLOW, GPU_SHARED), "gpu.contention model"),
    "one that takes it to its power cap": ((SLOW, GPU_SHARED | POWER_CAP), "gpu.contention model"),
    "a neighbour that wakes up": (
        (SLOW, GPU_FULL | {(M.GPU_PROCESSES, ""): (3, 3)}),
        "gpu.contention model",
    ),
    "one that the driver does not count": (
        (
            SLOW,
            {
                (M.GPU, ""): (0.3, 0.8),
                (M.GPU_PROCESSES, ""): (0, 0),
                (M.GPU_MEMORY, ""): (0.1, 0.2),
            },
        ),
        "gpu.contention model",
    ),
    "a thread that sleeps on its busier GPU": (
        (BURST, GPU_ALONE | {(M.REPLICA_LOCK_WAIT, "b"): (0.4, 0.9)}),
        "queue.overload queue",
    ),
    "a GPU full of its own traffic": ((BURST, GPU_ALONE | POWER_CAP), "queue.overload queue"),
    "the same with no stages": ((BURST, GPU_FULL | POWER_CAP, BARE), "queue.overload other"),
    "a slower model alone on its GPU": ((SLOW, GPU_ALONE), "unknown model"),
    "a hot GPU": (
        (SLOW, GPU_ALONE | POWER_CAP | {(M.GPU_CLOCK, ""): (1.98e9, 0.9e9)}),
        "gpu.throttling model",
    ),
    "a delay": (({"network_ms": 20},), "network.delay network"),
    "a hot replica": (
        ({"shares": (1, 12, 1)}, {}, {"shares": (1, 1, 1), "per_s": 150}),
        "replica.hot queue b",
    ),
    "a burst": ((BURST,), "queue.overload queue"),
    "a burst that fills the batches": (({"per_s": 900}, {}, BATCHING), "queue.overload queue"),
    "a burst that makes it wait for cores": (
        (BURST, {(M.REPLICA_CPU, "b"): (0.4, 0.8), (M.REPLICA_RUN_QUEUE, "b"): (0.05, 0.2)}),
        "queue.overload queue",
    ),
    "a batch wait": (({"batch_wait_ms": 40}, {}, BATCHING), "queue.batch_wait queue"),
    "larger inputs": (({"size": 500},), "input.size model"),
    "a few huge inputs": (({"large_share": 0.15}, RUNS), "input.size model"),
    "a slower model among mixed inputs": (
        (SLOW, {}, {"large_share": 0.05, "per_s": 60}),
        "unknown model",
    ),
    "a rare slow path": (
        ({"model_ms": rare_path}, {(M.REPLICA_CPU, "b"): (0.4, 0.63)}),
        "model.path model",
    ),
    "the same time spent asleep": (({"model_ms": rare_path}, WAITS), "unknown model"),
    "a slow store": (({"store_ms": 200},), "features.delay features"),
    "an emptied cache": (
        ({"miss_share": 0.9}, {}, {"store_ms": 20}),
        "features.cache_miss features",
    ),
    "slow encoding": (({"serialize_ms": 20},), "serialization serialize"),
    "a replica that is still cold": (
        ({"shares": (1, 1, 1), "model_ms": warming},),
        "scaling.cold_start model c",
    ),
    "a replica that has gone": (({"shares": (1, 0)}, {}, {"per_s": 120}), "scaling.down queue"),
    "one that is ready but gets nothing": (
        ({"shares": (1, 0)}, {(M.REPLICA_READY, r): (1, 1) for r in "ab"}, {"per_s": 120}),
        "replica.hot queue a",
    ),
    "pauses": (({"pause_ms": 250},), "process.pause queue b"),
    "a stopped process": (
        ({"pause_ms": 250}, {(M.REPLICA_STOPPED, "b"): (0, 0.25)}),
        "process.pause queue b",
    ),
    "a slow canary": ((SLOW_B | {"versions": ("1", "2")},), "deploy.version model b"),
    "a slow release": ((SLOW | {"versions": ("2", "2")},), "deploy.version model"),
    "a release with a rare detour": (
        ({"model_ms": rare_path, "versions": ("2", "2")}, RUNS),
        "deploy.version model",
    ),
    "a canary that is no slower than the rest": (
        (SLOW | {"versions": ("1", "2")},),
        "unknown model",
    ),
    "a fault of no listed kind": (({"postprocess_ms": 10}, WAITS), "unknown postprocess"),
    "failures": (({"failing": (0, 0.4)},), "errors model b"),
}


def named(cause):
    return " ".join(filter(None, [cause.kind, cause.stage, cause.instance]))


@pytest.mark.parametrize(("arguments", "expected"), CASES.values(), ids=CASES)
def test_one_fault_has_one_cause(arguments, expected):
    causes = find_causes(served(*arguments))
    assert [named(cause) for cause in causes] == [expected]
    assert all(np.isfinite(each.during) and each.samples for each in causes[0].evidence)


KV_FULL = {(M.REPLICA_KV_CACHE, "a"): (0.4, 0.99), (M.REPLICA_WAITING, "a"): (0, 12)}
OF_AN_LLM = {
    "a full KV cache": ({"queue_ms": 150}, KV_FULL, "gpu.kv_cache", "KV-cache use is 99%"),
    "longer answers": ({"answer": 200}, {}, "input.size", "Longer answers"),
    "longer prompts": ({"prompt": 3000}, {}, "input.size", "tokens"),
    "more traffic": ({"per_s": 120, "token_ms": 25}, GPU_FULL, "queue.overload", "arrive at 1"),
    "a shared GPU": ({"token_ms": 25}, GPU_SHARED, "gpu.contention", "time per output token"),
    "slow tokens in short answers": ({"token_ms": 25, "answer": 24}, {}, "unknown", "per output"),
}


@pytest.mark.parametrize(("fault", "gauges", "kind", "words"), OF_AN_LLM.values(), ids=OF_AN_LLM)
def test_an_llm_is_judged_by_its_token_times(fault, gauges, kind, words):
    [cause] = find_causes(generated(fault, gauges))
    assert cause.kind == kind
    assert words in cause.summary


PAIRS = [
    (SLOW_B | {"store_ms": 300}, WAITS | CORE, {"cpu.contention", "features.delay"}),
    (SLOW | {"per_s": 200}, GPU_SHARED, {"gpu.contention", "queue.overload"}),
    ({"size": 500, "network_ms": 30}, {}, {"input.size", "network.delay"}),
    ({"pause_ms": 300, "serialize_ms": 20}, {}, {"process.pause", "serialization"}),
    ({"store_ms": 30, "miss_share": 0.6}, {}, {"features.delay", "features.cache_miss"}),
]


@pytest.mark.parametrize(("fault", "gauges", "kinds"), PAIRS)
def test_two_faults_have_two_causes(fault, gauges, kinds):
    assert {cause.kind for cause in find_causes(served(fault, gauges))} == kinds


@pytest.mark.parametrize("seed", range(5))
def test_healthy_traffic_has_no_cause_whatever_the_gauges_do(seed):
    assert find_causes(served({}, CORE | GPU_SHARED, seed=seed)) == []
    assert find_causes(generated({}, KV_FULL, seed=seed)) == []


def test_jitter_is_called_jitter():
    titles = [find_causes(served({key: 30}))[0].title for key in ("network_ms", "jitter_ms")]
    assert titles == ["Network delay in fraud", "Network jitter in fraud"]


def test_shed_requests_are_put_down_to_the_overload():
    causes = find_causes(served({"per_s": 400, "longest_wait_ms": 100}))
    assert [named(cause) for cause in causes] == ["queue.overload queue", "errors queue"]
    rate = causes[0].evidence[0]
    assert (rate.normal, rate.during) == pytest.approx((100, 400), rel=0.1)


def test_failures_name_their_share_and_version():
    [cause] = find_causes(served({"failing": (0, 1), "versions": ("1", "2")}))
    assert cause.evidence[0].during == pytest.approx(50, abs=5)
    assert "100% on version 2, against 0% elsewhere" in cause.summary


def test_a_replica_that_has_come_back_was_still_missing():
    scene = served({"shares": (1, 0)}, usual={"per_s": 120})
    during = scene.requests.during
    back = during["start_ns"] > during["start_ns"].quantile(0.95)
    during = during.assign(instance=during["instance"].mask(back, "b"))
    causes = find_causes(replace(scene, requests=replace(scene.requests, during=during)))
    assert [cause.kind for cause in causes] == ["scaling.down"]


def test_a_host_that_gets_too_much_is_an_imbalance():
    scene = served({"shares": (8, 8, 1)}, usual={"shares": (1, 1, 1), "per_s": 260})
    hosts = {"a": "east", "b": "east", "c": "west"}
    requests = scene.requests.map(lambda rows: rows.assign(host=rows["instance"].map(hosts)))
    [cause] = find_causes(replace(scene, requests=requests))
    assert (cause.kind, cause.title) == ("replica.hot", "Node imbalance in fraud")


@pytest.mark.parametrize("fault", [BURST, SLOW_B, {"size": 500}])
def test_sampling_changes_no_cause(fault):
    """Slow requests are kept, and one in five of the others."""

    def sampled(rows):
        weight = np.where(rows["duration_ms"] > 40, 1, 5)
        return rows.assign(weight=weight)[np.arange(len(rows)) % weight == 0]

    scene = served(fault)
    thinned = replace(scene, requests=scene.requests.map(sampled))
    assert list(map(named, find_causes(thinned))) == list(map(named, find_causes(scene)))


@pytest.mark.parametrize("rows", [0, 1, 2, 7])
def test_a_handful_of_requests_on_either_side_is_no_error(rows):
    scene = served(SLOW | {"failing": (0.5, 0.5), "versions": ("1", "2")}, RUNS | CORE | GPU_FULL)
    for side in ("normal", "during"):
        few = replace(scene.requests, **{side: getattr(scene.requests, side)[:rows]})
        assert all(np.isfinite(each.score) for each in find_causes(replace(scene, requests=few)))


ODDITIES = {
    "instance": (None, "", "z"),
    "host": (None, ""),
    "route": (None, "/new"),
    "trace_id": ("",),
    "failed": (True,),
    "weight": (1e-3, 1e6),
    "start_ns": (0,),
    "end_ns": (0,),
    "batch_size": (np.nan, 0, 2**53),
    "input_size": (np.nan, 0, 2**53),
    "model_version": (None, "9"),
    "cache_result": (None, "miss"),
    **dict.fromkeys(("duration_ms", "own_time_ms", "model_ms", "queue_ms"), (0.0, 1e9)),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(15))
def test_odd_telemetry_costs_no_page(seed):
    random = np.random.default_rng(seed)

    def spoiled(rows):
        rows = rows[-random.choice([3, 30, 300]) :]
        for column in random.choice([name for name in ODDITIES if name in rows], 3):
            odd = ODDITIES[column][random.integers(len(ODDITIES[column]))]
            kept = random.random(len(rows)) < random.choice([0, 0.5])
            rows = rows.assign(**{column: rows[column].where(kept, odd)})
        return rows

    arguments, _ = list(CASES.values())[random.integers(len(CASES))]
    scene = served(*arguments)
    for cause in find_causes(replace(scene, requests=scene.requests.map(spoiled))):
        assert np.isfinite([cause.score, *(each.during for each in cause.evidence)]).all()
        assert "nan" not in cause.summary


def test_every_kind_has_its_words():
    assert set(KINDS) == set(Kind)
