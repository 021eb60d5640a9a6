"""Rows imported per CPU-second, for each format.

    python bench/imports.py                 # Every format.
    python bench/imports.py log-csv --rows 3000000

"Read" is parsing and checking alone. "Whole" is `tailwatch import` into an empty folder, from its
start until the requests are in the analysts' file. A log's row becomes three spans.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path

START_NS = 1_710_000_000 * 10**9
NAMES = ("POST /predict", "queue", "features", "model")


def log(rows):
    import numpy as np
    import pyarrow as pa

    rng = np.random.default_rng(0)
    queue_ms, model_ms = rng.exponential(2, rows).round(3), rng.lognormal(2, 0.3, rows).round(3)
    return pa.table(
        {
            "timestamp": pa.array(
                START_NS // 10**6 + np.arange(rows) * 2, pa.timestamp("ms", "UTC")
            ),
            "service": np.full(rows, "fraud"),
            "replica": rng.choice(list("abcd"), rows),
            "status": np.full(rows, 200),
            "latency_ms": (queue_ms + model_ms + 1).round(3),
            "queue_ms": queue_ms,
            "model_ms": model_ms,
        }
    )


def spans(rows):
    for at in range(rows):
        trace, place = divmod(at, len(NAMES))
        start_ns = START_NS + trace * 2_000_000 + place * 3_000_000
        yield {
            "trace_id": f"{(trace + 1) * 0x9E3779B97F4A7C15 % 2**128:032x}",
            "span_id": f"{at + 1:016x}",
            "parent_span_id": f"{at - place + 1:016x}" if place else "",
            "service": "fraud",
            "name": NAMES[place],
            "start_ns": start_ns,
            "end_ns": start_ns + (2_000_000 if place else 12_000_000),
            "attributes": {"model.name": "xgb", "region": "eu", "tier": f"t{at % 7}"},
        }


def batches(rows, size):
    every = spans(rows)
    while batch := [span for _, span in zip(range(size), every, strict=False)]:
        yield batch


def otlp_lines(rows):
    def pairs(values):
        return [{"key": key, "value": {"stringValue": text}} for key, text in values.items()]

    for batch in batches(rows, 512):
        items = [
            {
                "traceId": span["trace_id"],
                "spanId": span["span_id"],
                "parentSpanId": span["parent_span_id"],
                "name": span["name"],
                "startTimeUnixNano": str(span["start_ns"]),
                "endTimeUnixNano": str(span["end_ns"]),
                "attributes": pairs(span["attributes"]),
            }
            for span in batch
        ]
        resource = {"attributes": pairs({"service.name": "fraud"})}
        export = {"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": items}]}]}
        yield json.dumps(export).encode() + b"\n"


def jaeger(rows):
    yield b'{"data":['
    for number, trace in enumerate(batches(rows, len(NAMES))):
        root = {
            "refType": "CHILD_OF",
            "traceID": trace[0]["trace_id"],
            "spanID": trace[0]["span_id"],
        }
        items = [
            {
                "traceID": span["trace_id"],
                "spanID": span["span_id"],
                "references": [root] if span["parent_span_id"] else [],
                "operationName": span["name"],
                "startTime": span["start_ns"] // 1000,
                "duration": (span["end_ns"] - span["start_ns"]) // 1000,
                "tags": [{"key": key, "value": text} for key, text in span["attributes"].items()],
                "processID": "p1",
            }
            for span in trace
        ]
        found = {"spans": items, "processes": {"p1": {"serviceName": "fraud"}}}
        yield b"," * bool(number) + json.dumps(found).encode()
    yield b"]}"


def protobuf(rows):
    from tailwatch_collector.otlp.json_encoding import json_to_protobuf
    from tailwatch_collector.otlp.signals import TRACES

    for line in otlp_lines(rows):
        body = json_to_protobuf(line, TRACES.request)
        yield len(body).to_bytes(4) + body


STREAMS = {"otlp-protobuf": protobuf, "otlp-json": otlp_lines, "jaeger": jaeger}
FORMATS = [*STREAMS, "spans-parquet", "spans-csv", "log-parquet", "log-csv"]


def write(name, rows, path):
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet

    if name in STREAMS:
        with path.open("wb") as file:
            file.writelines(STREAMS[name](rows))
        return
    flat = (span | {"attributes": json.dumps(span["attributes"])} for span in spans(rows))
    table = log(rows) if name.startswith("log") else pa.Table.from_pylist(list(flat))
    (pyarrow.csv.write_csv if name.endswith("csv") else pyarrow.parquet.write_table)(table, path)


def read_cpu_s(path):
    import pandas  # noqa: F401 (Arrow loads it on first use, which is no part of reading.)

    from tailwatch.config import Collector
    from tailwatch_collector.files.source import Options, Source
    from tailwatch_collector.files.staging import Staging

    with closing(Staging(path.parent, Collector())) as staging:
        before_s = time.process_time()
        rejections = staging.add(Source(path, Options(), Collector().max_body_bytes), lambda: None)
        assert not rejections, rejections
        return time.process_time() - before_s


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("formats", nargs="*", metavar="FORMAT", help=", ".join(FORMATS))
    parser.add_argument("--rows", type=int, default=500_000)
    options = parser.parse_args()
    print(f"{'format':<14} {'read, rows/CPU-s':>17} {'whole, rows/CPU-s':>18} {'peak MB':>8}")
    for name in options.formats or FORMATS:
        # This process stays small, since a child's peak memory starts at its parent's.
        helper = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        with tempfile.TemporaryDirectory() as folder, helper:
            path = Path(folder) / name
            helper.submit(write, name, options.rows, path).result()
            read_s = helper.submit(read_cpu_s, path).result()
            command = [Path(sys.executable).with_name("tailwatch"), "import", name]
            child = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(child.pid, 0)
            assert status == 0
        whole_s = usage.ru_utime + usage.ru_stime
        peak_mb = usage.ru_maxrss >> (20 if sys.platform == "darwin" else 10)
        rates = (options.rows / read_s, options.rows / whole_s)
        print(f"{name:<14} {rates[0]:>17,.0f} {rates[1]:>18,.0f} {peak_mb:>8}", flush=True)


if __name__ == "__main__":
    main()
