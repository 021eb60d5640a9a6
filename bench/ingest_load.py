"""The ingest benchmark's load: exports encoded beforehand, and the senders of them."""

import base64
import http.client
import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import grpc
from google.protobuf.json_format import MessageToDict

from tailwatch_collector.otlp.signals import TRACES

NAMES = ("routing", "queue", "features", "model", "serialize", "POST /predict")
FIELDS = {str: "string_value", int: "int_value", float: "double_value"}
PATIENCE_S = 120


@dataclass(frozen=True)
class Load:
    transport: str  # http, grpc or json.
    batch: int  # Spans in each export.
    spans: int
    connections: int = 4
    kubernetes: bool = False  # Resources as the Collector's Kubernetes processor leaves them.

    @property
    def traces(self):
        return max(self.spans // len(NAMES), 1)


def pairs(values):
    return [{"key": key, "value": {FIELDS[type(value)]: value}} for key, value in values.items()]


def encode(load):
    """Traces of six spans with eight attributes each, one of them different in every span."""
    rng = random.Random(1)
    spans = _spans(rng, load)
    resources = [{"attributes": pairs(_resource(rng, at, load.kubernetes))} for at in range(8)]
    bodies = []
    while batch := [span for _, span in zip(range(load.batch), spans, strict=False)]:
        resource = resources[len(bodies) % len(resources)]
        export = TRACES.request(
            resource_spans=[{"resource": resource, "scope_spans": [{"spans": batch}]}]
        )
        if load.transport == "json":
            tree = MessageToDict(export, use_integers_for_enums=True)
            bodies.append(json.dumps(tree, separators=(",", ":")).encode())
        else:
            bodies.append(export.SerializeToString())
    return bodies


def _spans(rng, load):
    ids = random.Random()  # New on each run, or a second run would be all repeats.

    def new_id(size_bytes):
        # protobuf prints bytes as base64, so these bytes print as the hex that OTLP/JSON wants.
        raw = ids.randbytes(size_bytes)
        return base64.b64decode(raw.hex()) if load.transport == "json" else raw

    began_ns = time.time_ns() - load.traces * 40_000
    for _ in range(load.traces):
        began_ns += rng.randrange(40_000)
        trace_id, root_id = new_id(16), new_id(8)
        shared = pairs(
            {
                "model.name": "fraud",
                "model.version": rng.choice(["7", "8"]),
                "http.route": "/predict",
                "route.policy": "least_outstanding",
                "tenant": f"tenant-{rng.randrange(50)}",
                "batch.size": rng.randint(1, 32),
                "queue.depth": rng.randrange(100),
            }
        )
        end_ns = began_ns
        for name in NAMES:
            root = name == NAMES[-1]
            start_ns = began_ns if root else end_ns
            end_ns += int(rng.lognormvariate(14, 0.5))
            yield {
                "trace_id": trace_id,
                "span_id": root_id if root else new_id(8),
                "parent_span_id": b"" if root else root_id,
                "name": name,
                "kind": 2 if root else 1,
                "start_time_unix_nano": start_ns,
                "end_time_unix_nano": end_ns,
                "attributes": shared + pairs({"cpu.ms": round(rng.random() * 10, 4)}),
            }


def _resource(rng, replica, kubernetes):
    found = {"service.name": "fraud", "service.instance.id": f"replica-{replica}"}
    if kubernetes:
        found |= {"k8s.namespace.name": "serving", "k8s.pod.name": f"fraud-7d9f8b6c5-{replica}"}
        for kind in ("k8s.pod.label", "k8s.node.label", "container", "cloud", "process"):
            found |= {f"{kind}.detail{at}": rng.randbytes(12).hex() for at in range(6)}
    return found


def send(load, bodies, port, headers=None):
    """Each connection sends its next export once the last is acknowledged, and retries as told."""
    left, lock = iter(bodies), threading.Lock()

    def take():
        with lock:
            return next(left, None)

    sender = _over_grpc if load.transport == "grpc" else _over_http
    with ThreadPoolExecutor(load.connections) as pool:
        jobs = [
            pool.submit(sender, load, iter(take, None), port, headers or {})
            for _ in range(load.connections)
        ]
        for job in jobs:
            job.result()


def _over_http(load, bodies, port, headers):
    media = "json" if load.transport == "json" else "x-protobuf"
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_S)
    for body in bodies:
        for _ in range(PATIENCE_S):
            connection.request(
                "POST", "/v1/traces", body, headers | {"content-type": f"application/{media}"}
            )
            reply = connection.getresponse()
            answer = reply.read()
            if reply.status not in (429, 503):
                break
            time.sleep(1)
        if reply.status != 200:
            raise SystemExit(f"An export got {reply.status}: {answer[:200]}")
    connection.close()


def _over_grpc(load, bodies, port, headers):
    with grpc.insecure_channel(f"127.0.0.1:{port}") as channel:
        export = channel.unary_unary(f"/{TRACES.grpc_service}/Export")
        for body in bodies:
            for attempt in reversed(range(PATIENCE_S)):
                try:
                    export(body, timeout=PATIENCE_S)
                    break
                except grpc.RpcError as error:
                    if error.code() != grpc.StatusCode.UNAVAILABLE or not attempt:
                        raise
                    time.sleep(1)
