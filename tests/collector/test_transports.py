"""One running collector, spoken to over HTTP and gRPC."""

import asyncio
import gzip
import json
import math
import socket
import time
import uuid
import zlib
from collections import Counter
from concurrent.futures import Future

import grpc
import httpx
import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.grpc import metric_exporter as grpc_metrics
from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as grpc_traces
from opentelemetry.exporter.otlp.proto.http import metric_exporter as http_metrics
from opentelemetry.exporter.otlp.proto.http import trace_exporter as http_traces
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from prometheus_client.parser import text_string_to_metric_families

from tailwatch.access import Gate
from tailwatch.config import Config
from tailwatch.conventions import Metric
from tailwatch_collector.otlp.grpc import start_grpc
from tailwatch_collector.otlp.signals import LOGS, TRACES
from tailwatch_store.vitals import read_vitals
from tests.collector.harness import RunningCollector
from tests.collector.samples import every_metric_type
from tests.support import otlp
from tests.support.processes import free_port, wait_for

MAX_BODY_BYTES = 6 << 20
JSON = {"content-type": "application/json"}
GZIP = otlp.PROTOBUF | {"content-encoding": "gzip"}


@pytest.fixture(scope="module")
def collector(tmp_path_factory):
    data = tmp_path_factory.mktemp("data")
    with RunningCollector(data, max_body_bytes=MAX_BODY_BYTES, sample_host=True) as running:
        yield running


@pytest.fixture
def service():
    return uuid.uuid4().hex


def call_grpc(collector, body, signal=TRACES, **options):
    with grpc.insecure_channel(collector.grpc_address) as channel:
        export = channel.unary_unary(f"/{signal.grpc_service}/Export")
        return signal.response.FromString(export(body, timeout=30, **options))


@pytest.mark.parametrize("transport", ["http", "grpc"])
def test_the_stock_sdk(collector, service, transport):
    if transport == "http":
        spans = http_traces.OTLPSpanExporter(f"{collector.url}/v1/traces")
        points = http_metrics.OTLPMetricExporter(f"{collector.url}/v1/metrics")
    else:
        spans = grpc_traces.OTLPSpanExporter(collector.grpc_address, insecure=True)
        points = grpc_metrics.OTLPMetricExporter(collector.grpc_address, insecure=True)
    resource = Resource.create({"service.name": service})
    tracers = TracerProvider(resource=resource)
    tracers.add_span_processor(BatchSpanProcessor(spans))
    meters = MeterProvider([PeriodicExportingMetricReader(points)], resource)
    tracer = tracers.get_tracer("app")
    with (
        pytest.raises(ValueError, match="private"),
        tracer.start_as_current_span("request"),
        tracer.start_as_current_span("model", attributes={"batch.size": 4}),
    ):
        raise ValueError("private")
    meters.get_meter("app").create_histogram("latency").record(7)
    tracers.shutdown()
    meters.shutdown()

    rows = {row["name"]: row for row in collector.sealed("spans", f"service = '{service}'", 2)}
    model, request = rows["model"], rows["request"]
    assert (model["parent_span_id"], request["parent_span_id"]) == (request["span_id"], None)
    assert (model["kind"], model["failed"], model["scope"]) == ("internal", True, "app")
    assert json.loads(model["attributes"]) == {"batch.size": 4}
    assert json.loads(model["events"])[0]["attributes"]["exception.type"] == "ValueError"
    assert "private" not in str(rows)
    [point] = collector.sealed("metrics", f"service = '{service}' AND name = 'latency'")
    assert (point["count"], point["sum"], sum(point["bucket_counts"])) == (1, 7, 1)


def test_json_in_upper_case_and_protobuf_meet_in_one_trace(collector, service):
    trace_id = "5B8EFFF798038103D269B633813FC60C"
    root = otlp.span(trace_id=bytes.fromhex(trace_id))
    body = json.dumps(otlp.as_json(otlp.traces(root, service=service)) | {"future": 1})
    reply = httpx.post(
        f"{collector.url}/v1/traces", content=body.replace(trace_id.lower(), trace_id), headers=JSON
    )
    assert (reply.status_code, reply.json()) == (200, {})
    reply = otlp.post(collector.url, otlp.traces(otlp.span(parent=root), service=service))
    assert (reply.headers["content-type"], reply.content) == ("application/x-protobuf", b"")
    rows = collector.sealed("spans", f"service = '{service}'", 2)
    assert [row["trace_id"] for row in rows] == [trace_id.lower()] * 2


def test_a_retry_in_any_encoding_is_stored_once(collector, service):
    export = otlp.traces(otlp.span(), service=service)
    body = export.SerializeToString()
    for encoding, packed in (("gzip", gzip.compress(body)), ("deflate", zlib.compress(body))):
        headers = otlp.PROTOBUF | {"content-encoding": encoding}
        httpx.post(f"{collector.url}/v1/traces", content=packed, headers=headers).raise_for_status()
    otlp.post(collector.url, export, json=True).raise_for_status()
    assert call_grpc(collector, body, compression=grpc.Compression.Gzip) == TRACES.response()
    otlp.post(collector.url, otlp.traces(otlp.span("last"), service=service))
    collector.sealed("spans", f"service = '{service}' AND name = 'last'")
    assert len(collector.rows("spans", f"service = '{service}'")) == 2


def test_spans_with_impossible_times_are_rejected_and_the_rest_kept(collector, service):
    now_ns = time.time_ns()
    odd = [
        otlp.span(start_ns=now_ns, end_time_unix_nano=now_ns - 1),
        otlp.span(end_time_unix_nano=0),
        otlp.span(start_time_unix_nano=now_ns // 10**9),
    ]
    export = otlp.traces(*[otlp.span(duration_ms=10) for _ in range(99)], *odd, service=service)
    partial = call_grpc(collector, export.SerializeToString()).partial_success
    assert partial.rejected_spans == 3
    assert "1 rejected: the end is before the start" in partial.error_message
    rows = collector.sealed("spans", f"service = '{service}'", 99)
    assert [row["end_ns"] - row["start_ns"] for row in rows] == [10**7] * 99


def test_base64_ids_in_json_are_named_as_the_fault(collector):
    body = otlp.as_json(otlp.traces(otlp.span()))
    body["resourceSpans"][0]["scopeSpans"][0]["spans"][0]["traceId"] = "W47/95gDgQPSabYzgT/GDA=="
    partial = httpx.post(f"{collector.url}/v1/traces", json=body).json()["partialSuccess"]
    assert partial["rejectedSpans"] == "1"
    assert "hex" in partial["errorMessage"]


def test_every_type_of_metric_is_stored(collector, service):
    export = otlp.merged(
        every_metric_type(service=service),
        otlp.metrics(otlp.gauge("load", 40.0, math.nan, 60.0), service=service),
    )
    assert otlp.post(collector.url, export, json=True).json() == {}
    rows = collector.sealed("metrics", f"service = '{service}'", 8)
    assert [row["value"] for row in rows if row["name"] == "load"] == [40, None, 60]
    expected = {
        "depth": {"type": "gauge", "value": 0, "attributes": '{"queue":"high"}'},
        "served": {"type": "sum", "value": 60, "temporality": "delta", "monotonic": True},
        "latency": {"bounds": [1], "bucket_counts": [2, 4], "sum": 6.5, "min": None, "max": 2},
        "fine": {"scale": 2, "zero_count": 1, "positive_offset": -1, "positive_counts": [2, 3]},
        "old": {"type": "summary", "count": 6, "quantiles": [0.99], "quantile_values": [1.4]},
    }
    by_name = {row["name"]: row for row in rows}
    for name, columns in expected.items():
        assert {column: by_name[name][column] for column in columns} == columns
    assert json.loads(by_name["latency"]["exemplars"])[0]["trace_id"] == "ab" * 16


def test_logs_are_answered_as_not_kept(collector):
    export = LOGS.request(resource_logs=[{"scope_logs": [{"log_records": [{}, {}]}]}])
    partial = call_grpc(collector, export.SerializeToString(), LOGS).partial_success
    assert partial.rejected_log_records == 2
    assert "does not store logs" in partial.error_message


def test_an_empty_export_succeeds(collector):
    assert otlp.post(collector.url, TRACES.request()).status_code == 200
    assert otlp.post(collector.url, TRACES.request(), json=True).json() == {}


NESTED = '{"arrayValue":{"values":[' * 150 + "]}}" * 150
REFUSED = {
    "damaged protobuf": (otlp.PROTOBUF, b"\x0a\xff\xff\xff\xff\x7f", 400, "damaged"),
    "damaged JSON": (JSON, b'{"resourceSpans": [', 400, "not OTLP/JSON"),
    "wrong JSON type": (JSON, b'{"resourceSpans": [{"scopeSpans": 1}]}', 400, "scopeSpans"),
    "deep JSON": (
        JSON,
        b'{"resourceSpans":[{"resource":{"attributes":[{"value":%b}]}}]}' % NESTED.encode(),
        400,
        "nested",
    ),
    "cut gzip": (GZIP, gzip.compress(bytes(999))[:-9], 400, "gzip"),
    "too large": (otlp.PROTOBUF, bytes(MAX_BODY_BYTES + 1), 413, "max_body_bytes"),
    "too large inflated": (GZIP, gzip.compress(bytes(MAX_BODY_BYTES + 1)), 413, "max_body_bytes"),
    "too large as rows": (
        otlp.PROTOBUF,
        otlp.traces(*[{}] * 1000, resource={"big": "x" * 2**20}).SerializeToString(),
        413,
        "smaller batches",
    ),
    "content type": ({"content-type": "text/plain"}, b"", 415, "Content-Type"),
    "content encoding": (JSON | {"content-encoding": "br"}, b"", 415, "gzip"),
    "web page": (JSON | {"origin": "https://other.example"}, b"{}", 403, "origin"),
}


@pytest.mark.parametrize(("headers", "body", "status", "words"), REFUSED.values(), ids=REFUSED)
def test_a_refusal_is_a_status_that_names_the_cause(collector, headers, body, status, words):
    reply = httpx.post(f"{collector.url}/v1/traces", content=body, headers=headers)
    assert reply.status_code == status
    if headers["content-type"] == otlp.PROTOBUF["content-type"]:
        assert words in Status.FromString(reply.content).message
    else:
        assert words in reply.json()["message"]


def test_wrong_path_and_method(collector):
    assert "/v1/traces" in httpx.post(collector.url, json={}).json()["message"]
    assert httpx.get(f"{collector.url}/v1/traces").status_code == 405


def test_grpc_limits(collector):
    large = otlp.traces(otlp.span(attributes={"gen_ai.prompt": "x" * (5 << 20)}))
    assert call_grpc(collector, large.SerializeToString()) == TRACES.response()
    for body, code in (
        (b"\x0a\xff", grpc.StatusCode.INVALID_ARGUMENT),
        (bytes(MAX_BODY_BYTES + 1), grpc.StatusCode.RESOURCE_EXHAUSTED),
    ):
        with pytest.raises(grpc.RpcError) as refused:
            call_grpc(collector, body, compression=grpc.Compression.Gzip)
        assert refused.value.code() == code


def test_the_host_is_sampled(collector):
    for metric in (Metric.HOST_CPU, Metric.HOST_MEMORY):
        row = collector.sealed("metrics", f"name = '{metric}'")[0]
        assert row["host"] == socket.gethostname()
        assert 0 <= row["value"] <= 1


def test_it_counts_what_it_accepts_and_refuses(collector, service):
    def read(text):
        return {
            (
                sample.name.removeprefix("tailwatch_collector_"),
                *sample.labels.values(),
            ): sample.value
            for family in text_string_to_metric_families(text)
            for sample in family.samples
        }

    before = read(httpx.get(f"{collector.url}/metrics").text)
    assert before["refused_exports_total", "bug"] == 0
    assert before["queue_bytes", "commit"] < before["queue_capacity_bytes", "commit"]
    span = otlp.span()
    otlp.post(collector.url, otlp.traces(span, span, otlp.span(span_id=b""), service=service))
    httpx.post(f"{collector.url}/v1/traces", content=b"{", headers=JSON)
    expected = {
        ("accepted_items_total", "traces"): 2,
        ("duplicate_items_total", "traces"): 1,
        ("rejected_items_total", "invalid", "traces"): 1,
        ("refused_exports_total", "malformed"): 1,
    }

    def counted():
        now = read(read_vitals(collector.folder))
        return now and all(now[key] - before[key] >= more for key, more in expected.items())

    wait_for(counted)


def test_grpc_pushes_back_when_too_many_bodies_are_held():
    class Stuck:
        def __init__(self):
            self.taken = []

        def submit(self, export):
            self.taken.append(Future())
            return self.taken[-1]

    async def crowd():
        limits = {"max_body_bytes": 2000, "max_queue_bytes": 2000}
        config, sink = Config(otlp_grpc_port=free_port(), collector=limits), Stuck()
        server = await start_grpc(sink, Gate(config.host), config)
        body = otlp.traces(otlp.span("x" * 1800)).SerializeToString()
        async with grpc.aio.insecure_channel(f"127.0.0.1:{config.otlp_grpc_port}") as channel:
            export = channel.unary_unary(f"/{TRACES.grpc_service}/Export")
            calls = [asyncio.ensure_future(export(body).code()) for _ in range(5)]
            await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
            for outcome in sink.taken:
                outcome.set_result(Counter())
            codes = [code.name for code in await asyncio.gather(*calls)]
        await server.stop(0)
        return sorted(codes)

    assert asyncio.run(crowd()) == ["OK"] * 4 + ["UNAVAILABLE"]


def test_tokens_guard_both_transports(tmp_path):
    tokens = [{"name": role, "role": role, "secret": role * 4} for role in ("ingest", "viewer")]
    export = otlp.traces(otlp.span())
    with RunningCollector(tmp_path, tokens) as guarded:
        for secret, status in (("wrong", 401), ("viewer" * 4, 403), ("ingest" * 4, 200)):
            reply = otlp.post(guarded.url, export, headers={"authorization": f"Bearer {secret}"})
            assert reply.status_code == status
        with pytest.raises(grpc.RpcError) as refused:
            call_grpc(guarded, export.SerializeToString())
        assert refused.value.code() == grpc.StatusCode.UNAUTHENTICATED
        token = [("authorization", "Bearer " + "ingest" * 4)]
        assert call_grpc(guarded, export.SerializeToString(), metadata=token) == TRACES.response()
