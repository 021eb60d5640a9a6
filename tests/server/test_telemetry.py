import socket
import sys
import threading
from collections import defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import pairwise

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from tailwatch.conventions import Attribute, Metric
from tailwatch_cli import traffic
from tests.server.support import lookup, serving
from tests.support.processes import free_port, wait_for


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
        assert plain(span.attributes).keys() >= set(Attribute)
        assert [stage.name for stage in stages][-4:] == [
            "queue",
            "preprocess",
            "model",
            "serialize",
        ]
        edges = [span.start_time_unix_nano, *(stage.end_time_unix_nano for stage in stages)]
        assert edges == sorted(edges) and edges[-1] == span.end_time_unix_nano
        assert [(s.start_time_unix_nano, s.end_time_unix_nano) for s in stages] == list(
            pairwise(edges)
        )
    joined = [span for _, span, _ in sink.requests if span.parent_span_id]
    assert [(s.trace_id.hex(), s.parent_span_id.hex()) for s in joined] == [(trace_id, parent_id)]


def test_a_shed_request_is_an_error_of_the_front(server, otlp_port):
    server.set_policy(max_queue=1, batching={"max_wait_ms": 9000})
    with collecting(otlp_port) as sink:
        with server.send(lookup()):
            wait_for(lambda: server.state().waiting)
            server.infer(lookup())
        wait_for(lambda: len(sink.requests) == 2)
    reasons = [plain(span.attributes)["error.type"] for _, span, _ in sink.requests]
    assert reasons == ["queue_full", "cancelled"]
    for resource, span, _ in sink.requests:
        assert resource["service.instance.id"].endswith(f":{server.port}/front")
        assert span.status.code == Status.STATUS_CODE_ERROR


def test_a_flood_is_sampled_and_its_weights_restore_the_count(server, otlp_port):
    def weight(span):
        threshold = int(span.trace_state.removeprefix("ot=th:").ljust(14, "0"), 16)
        return 2**56 / (2**56 - threshold)

    with collecting(otlp_port) as sink:
        assert traffic.measure(server.url, [lookup()], [0] * 4000, timeout_s=30).answered_ratio == 1
        wait_for(lambda: round(sum(weight(span) for _, span, _ in sink.requests)) == 4000)
    assert len(sink.requests) < 4000


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_each_replica_has_gauges(server, otlp_port):
    instances = [replica.instance for replica in server.state().replicas]
    names = (Metric.REPLICA_CPU, Metric.REPLICA_RUN_QUEUE)
    with collecting(otlp_port) as sink:
        wait_for(lambda: sink.gauges.keys() == {(i, name) for i in instances for name in names})
    assert all(value >= 0 for value in sink.gauges.values())
