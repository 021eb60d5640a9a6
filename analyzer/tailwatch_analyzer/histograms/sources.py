"""The histograms that count requests, and what their labels say."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tailwatch.config.scrape import Histogram
from tailwatch.conventions import Stage
from tailwatch_analyzer.detection.signals import DURATION, FIRST_TOKEN, PER_TOKEN

MS_PER = {"s": 1e3, "ms": 1.0, "us": 1e-3, "ns": 1e-6}


@dataclass(frozen=True)
class Source:
    unit: str  # Where the point states none.
    protocols: frozenset[str]  # Whose requests it counts.
    measure: str = DURATION


ANY, HTTP, RPC = frozenset({"http", "rpc"}), frozenset({"http"}), frozenset({"rpc"})
TO_FIRST_TOKEN = Source("s", frozenset({FIRST_TOKEN}), FIRST_TOKEN)
BETWEEN_TOKENS = Source("s", frozenset({PER_TOKEN}), PER_TOKEN)

# Best first. Of two that count the same requests of a service, only the better is used.
KNOWN = {
    "vllm:e2e_request_latency_seconds": Source("s", ANY),
    "sglang:e2e_request_latency_seconds": Source("s", ANY),
    "tgi_request_duration": Source("s", ANY),
    "nv_inference_first_response_histogram_ms": Source("ms", ANY),
    "ray_serve_deployment_processing_latency_ms": Source("ms", ANY),
    "gen_ai.server.request.duration": Source("s", ANY),
    "gen_ai_server_request_duration_seconds": Source("s", ANY),
    "http.server.request.duration": Source("s", HTTP),
    "http_server_request_duration_seconds": Source("s", HTTP),
    "http.server.duration": Source("ms", HTTP),
    "http_server_duration_milliseconds": Source("ms", HTTP),
    "http_request_duration_seconds": Source("s", HTTP),
    "rpc.server.call.duration": Source("s", RPC),
    "rpc.server.duration": Source("ms", RPC),
    "rpc_server_duration_milliseconds": Source("ms", RPC),
    "grpc_server_handling_seconds": Source("s", RPC),
    # These are judged, but are no requests.
    "vllm:time_to_first_token_seconds": TO_FIRST_TOKEN,
    "sglang:time_to_first_token_seconds": TO_FIRST_TOKEN,
    "gen_ai.server.time_to_first_token": TO_FIRST_TOKEN,
    "gen_ai_server_time_to_first_token_seconds": TO_FIRST_TOKEN,
    "vllm:inter_token_latency_seconds": BETWEEN_TOKENS,
    "sglang:inter_token_latency_seconds": BETWEEN_TOKENS,
    "gen_ai.server.time_per_output_token": BETWEEN_TOKENS,
    "gen_ai_server_time_per_output_token_seconds": BETWEEN_TOKENS,
}

# For a histogram of whole requests: those of their stages, in the same unit.
STAGES = {
    "vllm:e2e_request_latency_seconds": {
        "vllm:request_queue_time_seconds": Stage.QUEUE,
        "vllm:request_prefill_time_seconds": Stage.MODEL,
        "vllm:request_decode_time_seconds": Stage.MODEL,
    },
    "tgi_request_duration": {
        "tgi_request_validation_duration": Stage.PREPROCESS,
        "tgi_request_queue_duration": Stage.QUEUE,
        "tgi_request_inference_duration": Stage.MODEL,
    },
}

# Labels, with `_` for `.`, as Prometheus spells OpenTelemetry's.
MODEL = ("gen_ai_response_model", "gen_ai_request_model", "model_name", "model", "deployment")
PATH = ("http_route", "route", "handler", "path", "endpoint")
METHOD = ("http_request_method", "http_method", "method")
RPC_PARTS = ("rpc_service", "grpc_service", "rpc_method", "grpc_method")
HTTP_STATUS = ("http_response_status_code", "http_status_code", "status_code", "status", "code")
RPC_STATUS = ("rpc_grpc_status_code", "rpc_response_status_code", "grpc_code")
# Those that are the server's fault, by number and by name.
RPC_FAULTS = frozenset(
    {"2", "4", "8", "12", "13", "14", "15"}
    | {"unknown", "deadlineexceeded", "resourceexhausted", "unimplemented"}
    | {"internal", "unavailable", "dataloss"}
)


def sources(configured: Sequence[Histogram]) -> dict[str, Source]:
    own = {each.name: Source(each.unit, ANY) for each in configured}
    return own | {name: source for name, source in KNOWN.items() if name not in own}


@dataclass(frozen=True)
class Labels:
    route: str
    model: str
    failed: bool
    target: str  # The path that was asked for, where a sender gives that.


def read_labels(attributes: Mapping[str, Any]) -> Labels:
    labels = {key.replace(".", "_"): str(value) for key, value in attributes.items()}

    def first(keys: Sequence[str]) -> str:
        return next(filter(None, map(labels.get, keys)), "")

    model, path, status = first(MODEL), first(PATH), first(HTTP_STATUS)
    if path:
        route = f"{first(METHOD).upper()} {path}".strip()
    else:
        # Each model has its own baseline, as each route has.
        route = "/".join(filter(None, map(labels.get, RPC_PARTS))) or model
    failed = (
        status.startswith("5")
        or status == "429"
        or first(RPC_STATUS).replace("_", "").lower() in RPC_FAULTS
        or bool(labels.get("error_type"))
    )
    return Labels(route, model, failed, labels.get("http_target", ""))
