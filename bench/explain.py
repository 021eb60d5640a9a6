"""CPU time of an explanation, of a stored window and of a file.

    python bench/explain.py                     # A million requests, stored.
    python bench/explain.py --file --requests 100000

Each request has three spans. One tenant's turn slow halfway, and the explanation must say so. A
stored window has `--requests` in it, and as many before it. A file has `--requests` in all.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tailwatch.conventions import NS_PER_MS, NS_PER_S, Stage
from tailwatch_analyzer.scenes import explained_window
from tailwatch_store.control.database import Control
from tailwatch_store.folder import Folder
from tailwatch_store.queries import Telemetry, Window

ONSET_NS = 1_710_000_000 * NS_PER_S
HALF_NS = 500 * NS_PER_S
PART = 100_000


def text(*pieces):
    pieces = [pa.array(p).cast(pa.string()) if isinstance(p, np.ndarray) else p for p in pieces]
    return pc.binary_join_element_wise(*pieces, "")


def ids(random, rows, size):
    return pa.array(np.frombuffer(random.bytes(rows * size).hex().encode(), f"S{2 * size}")).cast(
        pa.string()
    )


def made_up(requests, services):
    """Parts of requests, each with its spans."""
    random = np.random.default_rng(0)
    for first in range(0, requests, PART):
        rows = min(PART, requests - first)
        start_ns = ONSET_NS - HALF_NS + (first + np.arange(rows)) * (2 * HALF_NS // requests)
        tenant, service = random.integers(10, size=rows), random.integers(services, size=rows)
        is_slow = (start_ns >= ONSET_NS) & (tenant == 3) & (service == 0)
        stages_ms = {
            "queue": random.exponential(1, rows),
            "model": random.lognormal(2, 0.2, rows) + 80 * is_slow,
        }
        duration_ms = sum(stages_ms.values())
        shared = {
            "trace_id": ids(random, rows, 16),
            "service": text("service-", service),
            "instance": text("replica-", random.integers(8, size=rows)),
            **{name: pa.repeat("", rows) for name in ("environment", "namespace", "pod")},
            "host": pa.repeat("node", rows),
            "weight": np.ones(rows),
            "failed": np.zeros(rows, bool),
        }
        entry = {
            "span_id": ids(random, rows, 8),
            "start_ns": start_ns,
            "end_ns": start_ns + (duration_ms * NS_PER_MS).astype(int),
        }
        route = text("/v", random.integers(3, size=rows))
        attributes = text('{"tenant":"t', tenant, '","request.id":"', ids(random, rows, 8), '"}')
        root = {"parent_span_id": pa.nulls(rows, pa.string()), "name": route}
        spans = [shared | entry | root | {"attributes": attributes}]
        for stage, ms in stages_ms.items():
            end_ns = start_ns + (ms * NS_PER_MS).astype(int)
            child = {"span_id": ids(random, rows, 8), "start_ns": start_ns, "end_ns": end_ns}
            child |= {"parent_span_id": entry["span_id"], "name": pa.repeat(stage, rows)}
            spans.append(shared | child | {"attributes": pa.repeat("{}", rows)})
            start_ns = end_ns
        times = {f"{stage}_ms": stages_ms.get(stage, np.zeros(rows)) for stage in Stage}
        times |= {"duration_ms": duration_ms, "own_time_ms": duration_ms, "route": route}
        yield (
            pa.table(shared | entry | times),
            pa.concat_tables(map(pa.table, spans)).sort_by("start_ns"),
        )


def command(*arguments):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    onset = datetime.fromtimestamp(ONSET_NS / NS_PER_S, UTC).isoformat()
    program = Path(sys.executable).with_name("tailwatch")
    printed = subprocess.check_output([program, "explain", *arguments, "--from", onset, "--json"])
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_s = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    show("tailwatch explain, with its start-up", cpu_s, json.loads(printed))
    print(f"  At most {after.ru_maxrss / 1024:.0f} MB")


def show(what, cpu_s, found):
    cause, apart = found["causes"][0], found["attributes"][0]
    assert (cause["service"], cause["stage"]) == ("service-0", "model"), cause
    assert (apart["attribute"], apart["condition"]) == ("tenant", "is t3"), apart
    print(f"{what}: {cpu_s:.2f} CPU-s")


def stored(root, requests, services):
    telemetry, control = Telemetry(Folder(root)), Control(Folder(root))
    control.migrate()
    for seq, parts in enumerate(made_up(2 * requests, services), 1):
        for table, rows in zip((telemetry.requests, telemetry.spans), parts, strict=True):
            table.append(rows.append_column("seq", pa.repeat(seq, len(rows))), seq)
    for service in ("service-0", "service-0", None):
        began_s = time.process_time()
        during = Window(ONSET_NS, ONSET_NS + HALF_NS)
        found = explained_window(telemetry, control, None, service, during)
        show(
            f"Stored, {service or 'any service'}", time.process_time() - began_s, found.model_dump()
        )
    command("--data", root)


def of_file(root, requests, services):
    path, writer = root / "spans.parquet", None
    for _, spans in made_up(requests, services):
        writer = writer or pq.ParquetWriter(path, spans.schema)
        writer.write_table(spans)
    writer.close()
    command(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=1_000_000)
    parser.add_argument("--services", type=int, default=1)
    parser.add_argument("--file", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        run = of_file if arguments.file else stored
        run(Path(root), arguments.requests, arguments.services)


if __name__ == "__main__":
    main()
