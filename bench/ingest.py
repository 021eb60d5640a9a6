"""Spans stored per CPU-second, by the collector alone and by all of `tailwatch up`.

    python bench/ingest.py                  # Every row.
    python bench/ingest.py grpc json        # Some of them.
    python bench/ingest.py --peers          # With MLflow and Phoenix, and the ratios to them.

Each row starts a fresh `tailwatch up` on loopback and sends exports that were encoded beforehand.
The meter stops once every request is in the analysts' file and compaction is idle. The collector's
figure counts that process, sealing and compaction included; the other counts all processes.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import peers
from ingest_load import NAMES, Load, encode, send
from ingest_meter import Meter, answers, free_ports, metered, wait_until

import tailwatch
from tailwatch_collector.upkeep import MAINTAIN_EVERY_S
from tailwatch_store.folder import Folder
from tailwatch_store.schema import SPANS
from tailwatch_store.table import Table

ROWS = {
    "http": Load("http", 512, 600_000),
    "grpc": Load("grpc", 512, 600_000),
    "kubernetes": Load("grpc", 512, 600_000, kubernetes=True),
    "http-8": Load("http", 8, 90_000, connections=64),
    "grpc-8": Load("grpc", 8, 90_000, connections=64),
    "json": Load("json", 512, 180_000),
    "ten-times": Load("http", 512, 6_000_000),  # For memory, beside the first row.
}
PROBES = 10
IDLE_S = 30


@dataclass(frozen=True)
class Running:
    data: Path
    http_port: int
    grpc_port: int
    everything: Meter
    collector: Meter

    def count(self, view):
        with tailwatch.connect(self.data) as db:
            return db.sql(f"SELECT count(*) FROM {view}").fetchall()[0][0]


@contextmanager
def tailwatch_up():
    port, http_port, grpc_port = free_ports(3)
    command = [Path(sys.executable).with_name("tailwatch"), "up", "--data", "data", "--port", port]
    command += ["--otlp-http-port", http_port, "--otlp-grpc-port", grpc_port]
    with (
        tempfile.TemporaryDirectory() as folder,
        metered(command, cwd=folder, stdout=subprocess.DEVNULL) as everything,
    ):
        for each in (port, http_port):
            wait_until(lambda at=each: answers(f"http://127.0.0.1:{at}/readyz"), "tailwatch up")
        collector = next(
            member
            for member in everything.family()
            if any(socket.laddr.port == grpc_port for socket in member.net_connections())
        )
        wait_until(lambda: everything.cores(1) < 0.1, "start-up work to end")
        yield Running(Path(folder, "data"), http_port, grpc_port, everything, Meter(collector.pid))


def throughput(load):
    bodies, spans = encode(load), load.traces * len(NAMES)
    with tailwatch_up() as up, up.everything.watching_memory(), up.collector.watching_memory():
        collector_s, all_s, began_s = up.collector.cpu_s(), up.everything.cpu_s(), time.monotonic()
        send(load, bodies, up.grpc_port if load.transport == "grpc" else up.http_port)
        acknowledged_s = time.monotonic()
        wait_until(lambda: up.count("requests") >= load.traces, "the analysts' file", every_s=0.5)
        drain_s = time.monotonic() - acknowledged_s
        time.sleep(max(MAINTAIN_EVERY_S + 1 - drain_s, 0))
        wait_until(lambda: up.everything.cores(1) < 0.1, "compaction to end")
        collector_s, all_s = up.collector.cpu_s() - collector_s, up.everything.cpu_s() - all_s
        if (stored := (up.count("spans"), up.count("requests"))) != (spans, load.traces):
            raise SystemExit(f"Sent {spans} spans of {load.traces} requests; stored {stored}.")
        disk_bytes = sum(Path(f).stat().st_size for f in Table(Folder(up.data), SPANS).files())
    return {
        "spans": spans,
        "spans_per_cpu_s": round(spans / collector_s),
        "all_spans_per_cpu_s": round(spans / all_s),
        "spans_per_s": round(spans / (acknowledged_s - began_s)),
        "drain_s": round(drain_s, 1),  # From the last acknowledgement to the analysts' file.
        "disk_bytes_per_span": round(disk_bytes / spans, 1),
        "peak_mb": up.collector.peak_mb,
        "all_peak_mb": up.everything.peak_mb,
    }


def at_rest():
    """The time from an acknowledgement to the analysts' file, and the cost of doing nothing."""
    load, waits_s = Load("http", 512, 510, connections=1), []
    with tailwatch_up() as up:
        for probe in range(1, PROBES + 1):
            time.sleep(probe / PROBES)  # Meets the periodic jobs at different phases.
            send(load, encode(load), up.http_port)
            acknowledged_s = time.monotonic()
            wait_until(lambda n=probe: up.count("requests") == n * load.traces, "a request")
            waits_s.append(time.monotonic() - acknowledged_s)
        time.sleep(MAINTAIN_EVERY_S + 1)
        idle_cores = up.everything.cores(IDLE_S)
    return {
        "to_analysts_median_s": round(sorted(waits_s)[PROBES // 2], 1),
        "to_analysts_max_s": round(max(waits_s), 1),
        "idle_core_percent": round(100 * idle_cores, 1),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(ROWS)}, rest")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the spans of each row")
    parser.add_argument("--peers", action="store_true", help="also run MLflow and Phoenix")
    parser.add_argument("--peers-folder", type=Path, default=Path.home() / ".cache/tailwatch-bench")
    options = parser.parse_args()
    if unknown := set(options.rows) - {*ROWS, "rest"}:
        parser.error(f"no such row: {', '.join(unknown)}")

    references = {}
    for name in peers.PEERS if options.peers else ():
        row = peers.measure(name, options.peers_folder)
        references[name] = row["spans_per_cpu_s"]
        print(json.dumps({"row": name} | row), flush=True)
    for name in options.rows or [*ROWS, "rest"]:
        if name == "rest":
            row = at_rest()
        else:
            row = throughput(replace(ROWS[name], spans=round(ROWS[name].spans * options.scale)))
            rate = row["spans_per_cpu_s"]
            row |= {f"times_{other}": round(rate / its, 2) for other, its in references.items()}
            if name == "http":
                references[name] = rate
        print(json.dumps({"row": name} | row), flush=True)


if __name__ == "__main__":
    main()
