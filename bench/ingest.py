"""Spans stored per CPU-second of the collector.

    python bench/ingest.py --transport grpc --batch 512

It starts a collector on free ports and a temporary folder, sends exports that were encoded
beforehand, and stops the meter when every span is in the Delta table and compaction is idle.
"""

import argparse
import base64
import json
import random
import socket
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import grpc
import httpx
import psutil
import pyarrow.parquet as pq
from google.protobuf.json_format import MessageToDict

from tailwatch.children import start_child, stop_children
from tailwatch.config import Config
from tailwatch_collector.otlp.signals import TRACES
from tailwatch_collector.service import run
from tailwatch_collector.upkeep import MAINTAIN_EVERY_S
from tailwatch_store.folder import Folder
from tailwatch_store.schema import SPANS
from tailwatch_store.table import Table

NAMES = ("POST /predict", "routing", "queue", "features", "model", "serialize")
FIELDS = {str: "string_value", int: "int_value", float: "double_value"}


def pairs(values):
    return [{"key": key, "value": {FIELDS[type(value)]: value}} for key, value in values.items()]


def generate_spans(rng, id_as):
    """Traces of six spans with eight attributes each, one of them different in every span."""
    start_ns = time.time_ns() - 60 * 10**9
    while True:
        start_ns += rng.randrange(40_000)
        trace_id, root_id = id_as(rng.randbytes(16)), id_as(rng.randbytes(8))
        shared = {
            "model.name": "fraud",
            "model.version": rng.choice(["7", "8"]),
            "http.route": "/predict",
            "route.policy": "least_outstanding",
            "tenant": f"tenant-{rng.randrange(50)}",
            "batch.size": rng.randint(1, 32),
            "queue.depth": rng.randrange(100),
        }
        for at, name in enumerate(NAMES):
            yield {
                "trace_id": trace_id,
                "span_id": id_as(rng.randbytes(8)) if at else root_id,
                "parent_span_id": root_id if at else b"",
                "name": name,
                "kind": 1 if at else 2,
                "start_time_unix_nano": start_ns + at * 1000,
                "end_time_unix_nano": start_ns + at * 1000 + int(rng.lognormvariate(14, 0.5)),
                "attributes": pairs(shared | {"cpu.ms": round(rng.random() * 10, 4)}),
            }


def encode(count, batch, as_json):
    # protobuf prints bytes as base64, so these bytes print as the hex that OTLP/JSON wants.
    id_as = (lambda raw: base64.b64decode(raw.hex())) if as_json else bytes
    spans = generate_spans(random.Random(1), id_as)
    for at in range(count):
        origin = pairs({"service.name": "fraud", "service.instance.id": f"replica-{at % 4}"})
        scope = {"spans": [next(spans) for _ in range(batch)]}
        export = TRACES.request(
            resource_spans=[{"resource": {"attributes": origin}, "scope_spans": [scope]}]
        )
        if as_json:
            yield json.dumps(MessageToDict(export, use_integers_for_enums=True)).encode()
        else:
            yield export.SerializeToString()


def start_collector(cleanup):
    data = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
    with socket.create_server(("127.0.0.1", 0)) as http:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            grpc_port = probe.getsockname()[1]
        config = Config(data=data, otlp_http_port=http.getsockname()[1], otlp_grpc_port=grpc_port)
        child = start_child("collector", run, config, http)
    cleanup.callback(stop_children, [child])
    return config, psutil.Process(child.pid)


def make_sender(transport, config, cleanup):
    url = f"http://127.0.0.1:{config.otlp_http_port}"
    client = cleanup.enter_context(httpx.Client(base_url=url, timeout=60))
    client.get("/readyz").raise_for_status()
    if transport == "grpc":
        channel = cleanup.enter_context(grpc.insecure_channel(f"127.0.0.1:{config.otlp_grpc_port}"))
        return channel.unary_unary(f"/{TRACES.grpc_service}/Export")
    headers = {"content-type": f"application/{'json' if transport == 'json' else 'x-protobuf'}"}
    return lambda body: client.post("/v1/traces", content=body, headers=headers).raise_for_status()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--transport", choices=["http", "json", "grpc"], default="http")
    parser.add_argument("--spans", type=int, default=300_000)
    parser.add_argument("--batch", type=int, default=512, help="spans in each export")
    parser.add_argument("--connections", type=int, default=4)
    options = parser.parse_args()
    count = max(options.spans // options.batch, 1)
    bodies = list(encode(count, options.batch, options.transport == "json"))

    with ExitStack() as cleanup:
        config, collector = start_collector(cleanup)
        send = make_sender(options.transport, config, cleanup)
        cpu_before_s, began_s = sum(collector.cpu_times()[:2]), time.monotonic()
        with ThreadPoolExecutor(options.connections) as pool:
            list(pool.map(send, bodies))
        wall_s = time.monotonic() - began_s
        time.sleep(MAINTAIN_EVERY_S + 1)
        while collector.cpu_percent(0.5) > 10:
            pass
        cpu_s = sum(collector.cpu_times()[:2]) - cpu_before_s
        files = Table(Folder(config.data), SPANS).files()
        stored = sum(pq.read_metadata(file).num_rows for file in files)
        if stored != count * options.batch:
            raise SystemExit(f"{count * options.batch} spans were sent, but {stored} are stored.")
        measured = {
            "spans": stored,
            "spans_per_s": round(stored / wall_s),
            "spans_per_cpu_s": round(stored / cpu_s),
            "disk_bytes_per_span": round(sum(Path(f).stat().st_size for f in files) / stored, 1),
            "rss_mb": collector.memory_info().rss >> 20,
        }
    print(json.dumps(vars(options) | measured))


if __name__ == "__main__":
    main()
