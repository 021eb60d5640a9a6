import json
import socket
import sys
import threading
from collections import Counter, defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import pairwise

import numpy as np
import psutil
import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

import tailwatch
from tailwatch import replay_record
from tailwatch.conventions import Attribute, Metric
from tailwatch.policy import Policy
from tailwatch_cli import traffic
from tests.server.support import lookup, serving, tensor
from tests.support.processes import free_port, wait_for
from tests.support.stack import started

OPTIONAL = {Attribute.CACHE_RESULT, Attribute.FALLBACK, Attribute.HEDGED}


def plain(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}


class Sink(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        if self.path == "/v1/traces":
            for group in ExportTraceServiceRequest.FromString(body).resource_spans:
                resource, stages = plain(group.resource.attributes), defaultdict(list)
                for span in (spans := group.scope_spans[0].spans):
                    stages[span.parent_span_id].append(span)
                servers = [span for span in spans if span.kind == Span.SPAN_KIND_SERVER]
                self.server.requests += [(resource, span, stages[span.span_id]) for span in servers]
        elif self.path == "/v1/metrics":
            for group in ExportMetricsServiceRequest.FromString(body).resource_metrics:
                instance = plain(group.resource.attributes)["service.instance.id"]
                for metric in group.scope_metrics[0].metrics:
                    self.server.gauges[instance, metric.name] = metric.gauge.data_points[
                        0
                    ].as_double
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def collecting(port):
    with HTTPServer(("127.0.0.1", port), Sink) as sink:
        sink.requests, sink.gauges = [], {}
        threading.Thread(target=sink.serve_forever, args=(0.02,)).start()
        try:
            yield sink
        finally:
            sink.shutdown()


@pytest.fixture(scope="module")
def otlp_port():
    return free_port()


@pytest.fixture(scope="module")
def shared_server(lookup_model, otlp_port):
    url = f"http://127.0.0.1:{otlp_port}/v1/traces"
    with serving(lookup_model, "--replicas", 2, "--otlp", url) as server:
        yield server


def test_requests_served_while_the_collector_was_down_arrive_stage_by_stage(server, otlp_port):
    server.set_policy(routing="round_robin")
    trace_id, parent_id = "ab" * 16, "cd" * 8
    server.infer(lookup(), traceparent=f"00-{trace_id}-{parent_id}-01").raise_for_status()
    assert traffic.measure(server.url, [lookup()], traffic.poisson(20, 1.5)).answered_ratio == 1
    server.infer(lookup(), traceparent="nonsense").raise_for_status()
    with collecting(otlp_port) as sink:
        wait_for(lambda: len(sink.requests) == 2 + len(list(traffic.poisson(20, 1.5))))
    instances = {replica.instance for replica in server.state().replicas}
    assert {resource["service.instance.id"] for resource, *_ in sink.requests} == instances
    for resource, span, stages in sink.requests:
        assert (resource["service.name"], resource["host.name"]) == ("lookup", socket.gethostname())
        assert plain(span.attributes).keys() >= set(Attribute) - OPTIONAL
        assert {"routing", "queue", "preprocess", "model", "serialize"} <= {s.name for s in stages}
        edges = [span.start_time_unix_nano, *(stage.end_time_unix_nano for stage in stages)]
        assert edges == sorted(edges) and edges[-1] == span.end_time_unix_nano
        assert [(s.start_time_unix_nano, s.end_time_unix_nano) for s in stages] == list(
            pairwise(edges)
        )
    joined = [span for _, span, _ in sink.requests if span.parent_span_id]
    assert [(s.trace_id.hex(), s.parent_span_id.hex()) for s in joined] == [(trace_id, parent_id)]


def test_a_shed_request_is_an_error_of_the_front(server, otlp_port):
    server.set_policy(max_queue=1, batching={"max_wait_ms": 9000, "always_wait": True})
    with collecting(otlp_port) as sink:
        with server.send(lookup()):
            wait_for(lambda: server.state().waiting)
            server.infer(lookup())
        wait_for(lambda: len(sink.requests) == 2)
    reasons = [plain(span.attributes)["error.type"] for _, span, _ in sink.requests]
    assert sorted(reasons) == ["cancelled", "queue_full"]
    for resource, span, _ in sink.requests:
        assert resource["service.instance.id"].endswith(f":{server.port}/front")
        assert span.status.code == Status.STATUS_CODE_ERROR


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_each_replica_has_gauges(server, otlp_port):
    instances = [replica.instance for replica in server.state().replicas]
    names = (Metric.REPLICA_CPU, Metric.REPLICA_RUN_QUEUE, Metric.REPLICA_WAITING)
    with collecting(otlp_port) as sink:
        wait_for(lambda: sink.gauges.keys() >= {(i, name) for i in instances for name in names})
    assert all(value >= 0 for value in sink.gauges.values())


def test_serving_goes_on_while_the_exporter_is_frozen_and_after_it_is_killed(server, otlp_port):
    children = psutil.Process(server.process.pid).children()
    replicas = {replica.pid for replica in server.state().replicas}
    (exporter,) = [
        child
        for child in children
        if child.pid not in replicas and "spawn_main" in " ".join(child.cmdline())
    ]
    exporter.suspend()
    try:
        assert traffic.measure(server.url, [lookup()], [0] * 2000, 30).answered_ratio == 1
    finally:
        exporter.kill()
    with collecting(otlp_port) as sink:
        wait_for(lambda: server.infer(lookup()).is_success and sink.requests)


SLOW_BY_INPUT = """
import time

class Model:
    inputs = outputs = {"x": ("FP32", [-1])}
    batchable = True

    def predict(self, tensors):
        time.sleep(0.002 + float(tensors["x"].max(initial=0)))
        if (tensors["x"] < 0).any():
            raise RuntimeError("negative")
        return tensors
"""


@pytest.fixture(scope="module")
def flooded(tmp_path_factory):
    """Far more requests than the budget, some slow and some failing, through `tailwatch up`."""
    folder = tmp_path_factory.mktemp("flood")
    (model := folder / "fraud").mkdir()
    (model / "model.py").write_text(SLOW_BY_INPUT)

    def body(x, rows=1, **parameters):
        return json.dumps({"inputs": [tensor("x", "FP32", [x] * rows)], "parameters": parameters})

    texts = [body(0.08), body(-1), body(0, 3, priority=2, timeout=9_000_000), *[body(0)] * 497]
    with started(folder) as stack, serving(model, "--otlp", stack.otlp_url) as server:
        server.set_policy(telemetry={"traces_per_s": 100, "slow_ms": 60})
        bodies = [text.encode() for text in texts]
        load = traffic.measure(server.url, bodies, [i / 1000 for i in range(3000)], 60)
        page = server.http.get("/metrics").text

        def query(sql):
            with tailwatch.connect(stack.data) as connection:
                return connection.execute(sql).fetchall()

        wait_for(lambda: query("SELECT round(sum(weight)) >= 3000 FROM requests")[0][0], 90, 0.5)
        yield load, query, page


def test_weighted_counts_and_percentiles_match_the_clients(flooded):
    load, query, page = flooded
    rows = query("SELECT duration_ms, weight, failed FROM requests")
    durations_ms, weights, failed = map(np.array, zip(*rows, strict=True))
    assert weights.sum() == pytest.approx(3000)
    assert len(rows) < 3000 or np.median(durations_ms) > 60  # On a starved machine all are slow.
    assert weights[failed].tolist() == [1] * 6 == [1 for s in load.samples if s.status != 200]
    assert 'outcome="model_failed",version="1"} 6.0' in page
    assert 'outcome="answered",version="1"} 2994.0' in page

    client_ms = [sample.latency_ms for sample in load.samples]
    recorded_ms = recording(query).arrivals["latency_us"] / 1000
    for point in (50, 90, 99):
        estimate_ms = np.percentile(durations_ms, point, weights=weights, method="inverted_cdf")
        # The unsampled record leaves out reading a request, and the client adds its own delays.
        assert np.percentile(recorded_ms, point - 1) <= estimate_ms
        assert estimate_ms <= np.percentile(client_ms, point + 1)


def recording(query):
    spans = query(f"SELECT attributes FROM spans WHERE name = '{replay_record.SPAN_NAME}'")
    (found,) = replay_record.read(attributes for (attributes,) in spans)
    return found


def test_the_replay_record_comes_back_whole_and_is_no_request(flooded):
    load, query, _ = flooded
    found = recording(query)
    arrivals, batches = found.arrivals, found.batches
    assert found.lost_chunks == 0
    assert Counter(arrivals["outcome"]) == {"answered": 2994, "model_failed": 6}
    kinds = zip(*(arrivals[name] for name in ("rows", "priority", "timeout_us")), strict=True)
    assert Counter(kinds) == {(1, 0, 0): 2994, (3, 2, 9_000_000): 6}
    # None arrived before it was due, or after its reply was read.
    arrived_s = arrivals["unix_us"] / 1e6 - load.started_unix_s
    assert (arrived_s >= np.array([s.scheduled_s for s in load.samples]) - 0.001).all()
    ended_s = sorted(s.scheduled_s + s.latency_ms / 1000 for s in load.samples)
    assert (arrived_s <= np.array(ended_s) + 0.05).all()
    assert batches["rows"].sum() >= 3012 and batches["service_us"].min() >= 2000
    assert (batches["service_us"] >= 80_000).sum() >= 6
    setting = found.settings[-1][1]
    assert Policy.model_validate_json(setting.policy).telemetry.traces_per_s == 100
    assert set(batches["instance"]) == set(setting.replicas)
    assert query("SELECT DISTINCT service, route FROM requests") == [
        ("fraud", "/v2/models/fraud/infer")
    ]
