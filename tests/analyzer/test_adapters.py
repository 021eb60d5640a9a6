"""Each server's traces, in the shape that its source gives them."""

import json
import random

import pyarrow.parquet as pq
import pytest

from tailwatch.config import load_config
from tailwatch.errors import UserError
from tailwatch_analyzer.requests.probes import is_probe
from tests.analyzer.made_up import EPOCH_S, Rig, derived, span, stages, table

ELSEWHERE = {"parent_span_id": "f" * 16}  # A caller that exports to another collector.


def only(*spans, **options):
    (request,), links = derived(*spans, **options)
    assert links == []
    assert sum(stages(request).values()) == pytest.approx(request["duration_ms"])
    return request


def events(**at_ms):
    times_ns = {name: EPOCH_S * 10**9 + round(ms * 1e6) for name, ms in at_ms.items()}
    return json.dumps([{"name": name, "time_ns": ns} for name, ns in times_ns.items()])


def vllm(**latency):
    attributes = {f"gen_ai.latency.{key}": seconds for key, seconds in latency.items()}
    attributes |= {"gen_ai.usage.prompt_tokens": 120, "gen_ai.usage.completion_tokens": 30}
    return span("llm_request", 0, 1000, attributes=attributes, scope="vllm.llm_engine")


def test_vllm():
    times = {"e2e": 1.0, "time_in_queue": 0.2, "time_to_first_token": 0.35}
    times |= {"time_in_model_prefill": 0.1, "time_in_model_decode": 0.6}
    start_up = span("Overall Loading", -9000, 8000, kind="internal")
    others = [
        span("Load model", -8000, 3000, start_up),
        span("Capture graphs", -900, 500, kind="internal", scope="vllm.v1.worker"),
    ]
    for stated in (times, times | {"time_in_model_inference": 0.7}):
        request = only(vllm(**stated), start_up, *others)
        assert stages(request) == pytest.approx({"queue": 200, "model": 700, "other": 100})
        tokens = request["input_tokens"], request["output_tokens"], request["first_token_ms"]
        assert tokens == (120, 30, pytest.approx(350))


@pytest.mark.parametrize("odd", [-1, "NaN", "Infinity", "soon", [1], 1e300, "1e999", "1.2.3"])
def test_stated_times_that_cannot_be_right_never_break_the_sum(odd):
    request = only(vllm(time_in_queue=odd, time_in_model_inference=0.5, time_to_first_token=odd))
    assert min(stages(request).values()) >= 0


def test_stated_times_that_overrun_the_span_are_scaled():
    request = only(vllm(time_in_queue=0.5, time_in_model_inference=1.5))
    assert stages(request) == pytest.approx({"queue": 250, "model": 750})


@pytest.mark.parametrize(("prefix", "caller"), [("", {}), ("decode", ELSEWHERE)])
def test_sglang(prefix, caller):
    attributes = {"gen_ai.response.model": "qwen", "gen_ai.latency.time_in_model_prefill": 0.5}
    attributes |= {"gen_ai.latency.time_to_first_token": 0.5, "gen_ai.usage.prompt_tokens": 9}
    root = span(f"{prefix} Req 3f2a9c01", 0, 1000, kind="internal", attributes=attributes, **caller)
    tokenizer = span("Tokenizer (host:a pid:1)", 0, 1000, root)
    spans = [root, tokenizer, span("tokenize", 0, 20, tokenizer)]
    spans.append(span("api_server_dispatch", 20, 10, tokenizer))
    for rank in (0, 1):
        thread = span(f"Scheduler [TP {rank}] (host:a pid:2)", 30, 950, root, failed=rank == 1)
        decode = span("decode_forward", 500, 470 + 10 * rank, thread)
        spans += [thread, decode, span("decode_loop", 500, 100, decode)]
        spans += [
            span("prefill_waiting", 30, 370, thread),
            span("prefill_forward", 400, 100, thread),
        ]
    request = only(*spans)
    expected = {"preprocess": 20, "routing": 10, "queue": 370, "model": 580, "other": 20}
    assert stages(request) == expected
    assert (request["route"], request["model"]) == (f"{prefix} Req".strip(), "qwen")
    assert (request["first_token_ms"], request["input_tokens"], request["failed"]) == (500, 9, True)


def triton_model(name, parent, at):
    """10 ms: 1 of routing, 3 in the queue, 1 for inputs, 4 in the model and 1 for outputs."""
    attributes = {"triton.model_name": name, "triton.model_version": 3}
    times = events(REQUEST_START=at, QUEUE_START=at + 1, REQUEST_END=at + 10)
    model = span(name, at, 10, parent, kind="server", attributes=attributes, events=times)
    times = {"COMPUTE_START": 4, "COMPUTE_INPUT_END": 5, "COMPUTE_OUTPUT_START": 9}
    times = events(**{key: at + ms for key, ms in (times | {"COMPUTE_END": 10}).items()})
    return [model, span("compute", at + 4, 6, model, kind="server", events=times)]


def triton_root(ms):
    times = events(HTTP_RECV_START=0, HTTP_RECV_END=2, HTTP_SEND_START=ms - 1, HTTP_SEND_END=ms)
    return span("InferRequest", 0, ms, events=times, **ELSEWHERE)


def test_triton():
    root = triton_root(14)
    request = only(root, *triton_model("feature_ranker", root, 2))
    parts = {"routing": 1, "queue": 3, "preprocess": 1, "model": 4, "serialize": 1}
    assert stages(request) == parts | {"network": 3, "other": 1}
    assert (request["route"], request["model"]) == ("feature_ranker", "feature_ranker")
    assert request["model_version"] == "3"


def test_a_triton_ensemble_is_one_request_with_named_steps():
    root = triton_root(23)
    attributes = {"triton.model_name": "pipeline"}
    ensemble = span("pipeline", 2, 20, root, kind="server", attributes=attributes)
    steps = triton_model("image_preprocess", ensemble, 2) + triton_model("resnet", ensemble, 12)
    request = only(*steps, ensemble, root)
    assert request["model"] == "pipeline"
    assert (request["preprocess_ms"], request["model_ms"], request["queue_ms"]) == (6, 4, 6)


def test_tritons_inner_spans_are_no_requests_while_their_root_is_on_its_way():
    root = triton_root(14)
    model, compute = triton_model("resnet", root, 2)
    assert list(derived(compute)) == list(derived(compute, model)) == [[], []]


@pytest.mark.parametrize("wrapped", [False, True])
def test_tgi(wrapped):
    times = {"total_time": "1.5s", "validation_time": "450µs", "queue_time": "12.3ms"}
    times |= {"inference_time": "1.4s", "time_per_token": "80ns"}
    outer = [span("POST /generate", 0, 1500)] if wrapped else []
    handler = span("generate", 0, 1500, *outer, kind="internal", attributes=times)
    batch = span("batch", 20, 30, kind="internal")
    steps = [span("infer", at, 30, handler) for at in (20, 60)]
    request = only(*outer, handler, span("queued", 1, 12, handler), *steps, batch)
    expected = {"preprocess": 0.45, "queue": 12.3, "model": 1400, "other": 87.25}
    assert stages(request) == pytest.approx(expected)


@pytest.mark.parametrize("routing_ms", [5, 95])
def test_ray_serve(routing_ms):
    """The router's span may end when it has chosen a replica, or when that has answered."""
    attributes = {"http.route": "/rank/user-17", "deployment": "Ranker"}
    proxy = span("proxy_http_request Ranker POST /rank", 0, 100, attributes=attributes)
    about = {"route": "/rank", "multiplexed_model_id": ""}
    router = span("route_to_replica Ranker __call__", 2, routing_ms, proxy, kind="server")
    replica = span("replica_handle_request Ranker __call__", 7, 90, router, kind="server")
    replica |= {"instance": "worker", "attributes": json.dumps(about | {"replica_id": "x7k2"})}
    request = only(proxy, router, replica, span("predict", 10, 80, replica))
    assert stages(request) == {"routing": 5, "model": 80, "other": 15}
    assert (request["route"], request["instance"], request["model"]) == ("/rank", "x7k2", "Ranker")


def test_ray_serves_replica_is_waited_for(tmp_path):
    rig = Rig(tmp_path)
    proxy = span("proxy_http_request Ranker POST /rank", 0, 100)
    router = span("route_to_replica Ranker __call__", 2, 5, proxy, kind="server")
    replica = span("replica_handle_request Ranker __call__", 7, 90, router, kind="server", seq=2)
    exports = {0: [proxy, router], 4: [replica, span("predict", 10, 80, replica)]}
    for second in range(8):
        if spans := exports.get(second):
            rig.analyzer.telemetry.spans.append(table(spans), spans[0]["seq"])
        rig.analyzer.monitor.step(EPOCH_S + second)
    (file,) = rig.analyzer.telemetry.requests.files()
    assert pq.read_table(file)["model_ms"].to_pylist() == [80]


def configured(tmp_path, text):
    (tmp_path / "tailwatch.toml").write_text(text)
    return load_config(tmp_path / "tailwatch.toml").adapter


def test_a_user_can_add_an_adapter(tmp_path):
    adapters = configured(
        tmp_path,
        """
        [[adapter]]
        name = "house"
        request = { service = "^fraud$", attribute = "house.waited" }
        ignore = [{ name = "^warm-up" }]
        unit = "ms"
        durations.queue = ["house.waited"]
        durations.model = ["house.ran"]
        columns.first_token = ["house.first"]
        model = "gbm"
        """,
    )
    attributes = {"house.waited": 3, "house.ran": "4000us", "house.first": 5}
    spans = span("score", 0, 10, attributes=attributes), span("warm-up", 0, 500)
    request = only(*spans, adapters=adapters)
    assert stages(request) == {"queue": 3, "model": 4, "other": 3}
    assert (request["model"], request["first_token_ms"]) == ("gbm", 5)


def test_a_user_can_change_one_key_of_a_built_in_adapter(tmp_path):
    adapters = configured(tmp_path, '[[adapter]]\nname = "vllm"\nmodel = "llama"')
    request = only(vllm(time_in_queue=0.25), adapters=adapters)
    assert (request["model"], request["queue_ms"]) == ("llama", 250)


MISTAKES = {
    'request = { name = "(" }': "adapter[0].request.name",
    "request = {}": "at least one of",
    'request = { nam = "a" }': "did you mean name",
    'request = { name = "a" }\nspans.gpu = "b"': "'queue'",
    "request = { name = \"a\" }\nroute = '\\2'": "route does not fit",
    'spans.model = "b"': "which span is the request",
}


@pytest.mark.parametrize(("text", "expected"), MISTAKES.items(), ids=MISTAKES.values())
def test_a_mistake_in_an_adapter_is_named(tmp_path, text, expected):
    with pytest.raises(UserError) as error:
        configured(tmp_path, f'[[adapter]]\nname = "house"\n{text}')
    assert expected in str(error.value)


PROBES = ["/health", "GET /healthz", "/v2/health/ready", "/-/healthy", "/v2/models/m/ready"]
PROBES += ["/metrics", "/ping", "grpc.health.v1.Health/Check", "/actuator/health/liveness"]


def test_probes_are_left_out():
    real = ["/predict", "/v1/patients/health", "/health-risk/score", "/metrics/query", "ready"]
    assert not any(map(is_probe, real))
    unrouted = span("GET", 0, 1, attributes={"url.path": "/readyz"})
    requests, _ = derived(unrouted, *(span(name, 0, 1) for name in PROBES + real))
    assert [request["route"] for request in requests] == real


def test_the_model_comes_from_the_span_that_ran_it_or_else_the_resource():
    resource = json.dumps({"model.name": "default", "service.version": "7"})
    first, second = (span("POST /", 0, 9, resource=resource) for _ in range(2))
    ran = span("predict", 1, 5, first, attributes={"model.name": "gbm", "batch.size": 4})
    called = span("chat", 1, 5, second, kind="client", attributes={"gen_ai.request.model": "gpt"})
    requests, _ = derived(first, second, ran, called)
    found = [(each["model"], each["model_version"], each["batch_size"]) for each in requests]
    assert found == [("gbm", "7", 4), ("default", "7", None)]


@pytest.mark.parametrize("seed", range(25))
def test_damaged_traces_of_every_server_still_add_up(seed):
    rng = random.Random(seed)
    names = ["llm_request", " Req 1", "InferRequest", "generate", "proxy_http_request", "compute"]
    names += ["route_to_replica", "prefill_forward", "tokenize", "batch"]
    keys = ["total_time", "queue_time", "gen_ai.latency.time_in_queue", "triton.model_name"]
    keys += ["gen_ai.usage.input_tokens", "gen_ai.latency.time_to_first_token", "route"]
    values = [0, -5, 0.003, 2**63 - 1, 1e308, "", "3ms", "x", None, [], {"a": 1}, True]
    moments = ["QUEUE_START", "COMPUTE_START", "COMPUTE_INPUT_END", "REQUEST_START"]
    spans = []
    for _ in range(60):
        parent = rng.choice(spans) if spans and rng.random() < 0.7 else None
        one = span(rng.choice(names), rng.uniform(0, 50), rng.uniform(0, 50), parent)
        attributes = {key: rng.choice(values) for key in rng.sample(keys, 3)}
        times = events(**{name: rng.uniform(-20, 120) for name in rng.sample(moments, 3)})
        kind = rng.choice(["server", "internal", "client"])
        spans.append(one | {"attributes": json.dumps(attributes), "events": times, "kind": kind})
    requests, _ = derived(*spans)
    assert requests
    for request in requests:
        assert min(stages(request).values()) >= 0
        assert sum(stages(request).values()) == pytest.approx(request["duration_ms"])
