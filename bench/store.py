"""What a day of spans costs: disk, and the CPU of three questions by each way in.

    python bench/store.py [--spans 30000000] [--data DIR]

The tables are written directly, with traces of six spans of eight attributes each. `--data` keeps
the store, and uses one that is there. Times are CPU-milliseconds over all threads.
"""

import argparse
import json
import resource
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from fastapi import FastAPI
from fastapi.testclient import TestClient

import tailwatch
from tailwatch.config import Config
from tailwatch.conventions import NS_PER_MS, NS_PER_S, Stage
from tailwatch_analyzer.analyzer import Analyzer
from tailwatch_analyzer.api import charts
from tailwatch_analyzer.moments import at_ns
from tailwatch_analyzer.percentiles import latency_by
from tailwatch_store.control.database import Control
from tailwatch_store.folder import Folder
from tailwatch_store.publish import publish
from tailwatch_store.queries import Telemetry, Window, explore
from tailwatch_store.queries.latency import latency_bins, whole_steps

DAY_NS, STEP_NS = 86_400 * NS_PER_S, 600 * NS_PER_S
TRACES_EACH = 25_000  # In a commit.
MEDIAN_MS = {"routing": 0.05, "queue": 2.0, "features": 1.5, "model": 8.0, "serialize": 0.2}
NAMES = [*MEDIAN_MS, "request"]
MODELS = [("fraud-gbm", "14"), ("ranker", "3"), ("ranker", "4"), ("minilm-embed", "2")]
ORIGIN = {"environment": "production", "namespace": "", "service": "inference", "pod": ""}

SQL = {
    "percentiles": "FROM latency_1h",
    "percentiles by minute": "FROM latency_1m",
    "heatmap": """
        SELECT time_bucket(INTERVAL 10 MINUTE, minute), floor(4 * log2(duration_ms)), sum(weight)
        FROM latency_bins_1m WHERE service = 'inference' GROUP BY ALL""",
    "trace": "FROM spans WHERE trace_id = '{trace_id}'",
    "ten minutes of spans": """
        SELECT name, avg(duration_ms) FROM spans
        WHERE start_time BETWEEN '{start}' AND '{start}'::TIMESTAMPTZ + INTERVAL 10 MINUTE
        GROUP BY name""",
    "percentiles of requests": "SELECT quantile_disc(duration_ms, [0.5, 0.99]) FROM requests",
}


def ids(rng, count, digits):
    text = pa.py_buffer(rng.bytes(count * digits // 2).hex().encode())
    return pa.Array.from_buffers(pa.binary(digits), count, [None, text]).cast(pa.string())


def table(columns):
    count = len(columns["trace_id"])
    return pa.table(
        {
            name: pa.repeat(each, count) if np.isscalar(each) else each
            for name, each in columns.items()
        }
    )


def traces(rng, seq, starts_ns):
    count = len(starts_ns)
    stages_ms = np.array(list(MEDIAN_MS.values())) * rng.lognormal(0, 0.35, (count, 5))
    stages_ms[rng.random(stages_ms.shape) < 0.002] *= 20
    edges = np.c_[starts_ns, starts_ns[:, None] + (stages_ms * NS_PER_MS).cumsum(1).astype(int)]
    span_ids = ids(rng, count * 6, 16)
    model, version = (pa.array(each) for each in np.array(MODELS)[rng.integers(4, size=count)].T)
    replica = pa.array([f"replica-{at}" for at in range(4)]).take(np.arange(count) // 85 % 4)
    durations_ms = (edges[:, -1] - starts_ns) / NS_PER_MS
    batch_sizes = 2 ** rng.integers(6, size=count)
    shared = {"seq": seq, **ORIGIN, "host": "node-0", "weight": 1.0}
    requests = table(
        shared
        | {"trace_id": ids(rng, count, 32), "span_id": span_ids[5::6], "instance": replica}
        | {"route": "/predict", "model": model, "model_version": version}
        | {"start_ns": starts_ns, "end_ns": edges[:, -1], "failed": rng.random(count) < 0.005}
        | {"duration_ms": durations_ms, "own_time_ms": durations_ms, "batch_size": batch_sizes}
        | {f"{stage}_ms": 0.0 for stage in Stage}
        | {
            f"{name}_ms": ns / NS_PER_MS
            for name, ns in zip(MEDIAN_MS, np.diff(edges).T, strict=True)
        }
    )

    of, place = np.divmod(np.arange(count * 6), 6)
    names, root = pa.array(NAMES).take(place), place == 5

    def numbers(values):
        return pa.array(values).cast(pa.string())

    attributes = pc.binary_join_element_wise(
        *('{"model.name":"', model.take(of), '","model.version":"', version.take(of)),
        *('","batch.size":', numbers(batch_sizes[of]), ',"request.priority":"normal","', names),
        *('.policy":"least_outstanding","stage.retried":false,"stage.level":',),
        numbers(rng.integers(np.array([12, 240, 10**7, 10**4, 600, 2])[place])),
        *(',"input.size":', numbers(rng.lognormal(7.5, 0.9, count).astype(int)[of]), "}", ""),
    )
    spans = table(
        shared
        | {name: requests[name].take(of) for name in ("trace_id", "instance", "failed")}
        | {"span_id": span_ids, "name": names, "attributes": attributes}
        | {"parent_span_id": span_ids.take(pa.array(of * 6 + 5, mask=root))}
        | {"kind": pc.if_else(root, "server", "internal")}
        | {"start_ns": edges[:, [0, 1, 2, 3, 4, 0]].ravel()}
        | {"end_ns": edges[:, [1, 2, 3, 4, 5, 5]].ravel()}
        | {"resource": '{"service.name":"inference"}', "events": "[]", "links": "[]"}
    )
    return spans, requests


def build(telemetry, spans):
    rng, count, from_ns = np.random.default_rng(1), spans // 6, time.time_ns() - DAY_NS
    for seq, first in enumerate(range(0, count, TRACES_EACH), 1):
        gaps = np.arange(first, min(first + TRACES_EACH, count))
        starts_ns = from_ns + ((gaps + rng.random(len(gaps))) * (DAY_NS / count)).astype(int)
        made = traces(rng, seq, starts_ns)
        for target, rows in zip((telemetry.spans, telemetry.requests), made, strict=True):
            target.append(rows, seq)
        for rollup in telemetry.rollups:
            rollup.feed()
        for each in telemetry.tables.values():
            each.maintain()


def cpu_ms(work):
    """The first run, and the median of five more."""
    runs = []
    for _ in range(6):
        began = time.process_time()
        work()
        runs.append(round((time.process_time() - began) * 1000))
    return {"first": runs[0], "median": statistics.median(runs[1:])}


def measure(root):
    analyzer = Analyzer(Config(data=root))
    analyzer.publish()
    telemetry, db = analyzer.telemetry, tailwatch.connect(root)
    [(spans, *day)] = db.sql("SELECT count(*), min(end_ns), max(end_ns) FROM spans").fetchall()
    start = at_ns(sum(day) // 2).isoformat()
    [(trace_id,)] = db.sql(
        f"SELECT trace_id FROM spans WHERE start_time > '{start}' LIMIT 1"
    ).fetchall()
    window = whole_steps(Window(*day), STEP_NS)

    app = FastAPI(telemetry={"tracing": False, "metrics": False, "logs": False})
    app.state.analyzer = analyzer
    app.include_router(charts.router)
    asked = {"service": "inference", "start": at_ns(day[0]), "end": at_ns(day[1])}
    with TestClient(app) as http:
        questions = {
            "store: percentiles": lambda: latency_by(
                latency_bins(telemetry, window, STEP_NS, "inference").to_pandas(), "step"
            ),
            "store: heatmap": lambda: explore.heatmap(telemetry, window, STEP_NS, "inference"),
            "store: trace": lambda: explore.trace(telemetry, trace_id, 10_000),
            "api: percentiles": lambda: http.get("/latency", params=asked).raise_for_status(),
            "api: heatmap": lambda: http.get("/heatmap", params=asked).raise_for_status(),
            "api: trace": lambda: http.get(f"/traces/{trace_id}").raise_for_status(),
        }
        for name, query in SQL.items():
            text = query.format(trace_id=trace_id, start=start)
            questions[f"sql: {name}"] = lambda text=text: db.execute(text).df()
        questions["publishing"] = lambda: publish(analyzer.folder, telemetry, {})
        times = {name: cpu_ms(work) for name, work in questions.items()}
    sizes = {
        name: sum(file.size_bytes for file in snapshot.files) / spans
        for name, snapshot in telemetry.snapshots().items()
    }
    sizes["all"] = sum(sizes.values())
    return {
        "spans": spans,
        "files": sum(len(each.files()) for each in telemetry.tables.values()),
        "bytes_a_span": {name: round(size, 2) for name, size in sizes.items() if size},
        "cpu_ms": times,
        "peak_rss_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--spans", type=int, default=30_000_000)
    parser.add_argument("--data", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Folder(options.data or Path(scratch))
        with folder.claim():
            Control(folder).migrate()
            if not (telemetry := Telemetry(folder)).spans.position():
                build(telemetry, options.spans)
            for name, value in measure(folder.root).items():
                for key, each in value.items() if name == "cpu_ms" else [(name, value)]:
                    print(f"{key:30}{json.dumps(each)}")


if __name__ == "__main__":
    main()
