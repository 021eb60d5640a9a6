"""What is said of a service that has only histograms, when one of its replicas turns slow."""

import pytest

from tailwatch_analyzer.alerting.journal import open_episodes
from tailwatch_analyzer.scenes import explained
from tests.analyzer.made_up import Rig
from tests.prometheus.fleet import Scraped, Store, Vllm, dcgm


def incident(data, stages=True, model_s=0.0, queue_s=0.0, own_gpu=40, other_gpu=40):
    """The arguments say what changes for `llm-1` after two minutes."""
    rig, store, exports = Rig(data), Store(data), []
    pods = [{"pod": f"llm-{i}", "namespace": "ml"} for i in range(3)]
    fleet = [(Scraped("llm", f"10.1.0.{i}:80", pod), Vllm(stages)) for i, pod in enumerate(pods)]
    exporter = Scraped("dcgm", "10.0.0.1:9400")
    for second in range(0, 155, 5):
        faulty = second > 120
        for i, (target, server) in enumerate(fleet):
            extra_s, wait_s = (model_s, queue_s) if faulty and i == 1 else (0, 0)
            page = server.serve(rig.random.lognormal(-1, 0.2, 50) + extra_s, wait_s)
            exports.append(target.export(page, second))
        uses = {
            "llm-0": 40,
            "llm-1": own_gpu if faulty else 40,
            "trainer": other_gpu if faulty else 40,
        }
        lines = (
            dcgm("DEV_GPU_UTIL", use, gpu, pod=pod, namespace="ml")
            for gpu, (pod, use) in enumerate(uses.items())
        )
        exports.append(exporter.export("".join(lines), second))
    store.add(*exports)
    rig.now_s = 150
    rig.step()
    assert len(rig.incidents()) == 1
    with rig.analyzer.control.read() as records:
        [episode] = open_episodes(records)
    return explained(rig.analyzer.telemetry, rig.analyzer.control, episode, ["ml/llm"])


CASES = {
    "a queue": (
        {"queue_s": 3},
        "queue.overload",
        "30 requests are waiting (normally 0; a stand-in for GPU queue depth)",
    ),
    "its GPU": ({"model_s": 3, "own_gpu": 99}, "gpu.contention", "GPU use is 99% (normally 40%)"),
    "its GPU, with no stages": (
        {"model_s": 3, "own_gpu": 99, "stages": False},
        "gpu.contention",
        "GPU use is 99%",
    ),
    "another pod's GPU": ({"model_s": 3, "other_gpu": 99}, "unknown", "Slow model stage"),
    "an impossible reading": ({"model_s": 3, "own_gpu": 4294967295}, "unknown", "Slow model stage"),
    "nothing to go by": (
        {"model_s": 3, "stages": False},
        "unknown",
        "Cannot tell why replica llm-1",
    ),
}


@pytest.mark.parametrize(("fault", "kind", "words"), CASES.values(), ids=CASES)
def test_causes(tmp_path, fault, kind, words):
    found = incident(tmp_path, **fault)
    [cause] = found.causes
    assert (cause.service, cause.instance, cause.kind) == ("ml/llm", "llm-1", kind)
    assert words in found.summary
    assert ("GPU use" in found.summary) == (kind == "gpu.contention")
    assert found.replicas[0].during.p50_ms == pytest.approx(3370, rel=0.2)
    assert not found.examples and "example trace" not in cause.advice
