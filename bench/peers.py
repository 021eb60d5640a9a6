"""Another trace store under the ingest benchmark's load. `ingest.py --peers` runs this.

Each peer is installed in an environment of its own, and runs in a network namespace that has only
loopback, since Phoenix opens its gRPC port on every interface. That needs Linux.
"""

import json
import os
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from ingest_load import NAMES, Load, encode, send
from ingest_meter import answers, metered, wait_until


@dataclass(frozen=True)
class Peer:
    packages: tuple[str, ...]
    command: str
    variables: dict[str, str]
    port: int
    health_path: str
    database: str
    load: Load
    headers: dict[str, str] = field(default_factory=dict)


PEERS = {
    "mlflow": Peer(
        ("mlflow==3.19.0",),
        "mlflow server --host 127.0.0.1 --port 5000 --workers 1 "
        "--backend-store-uri sqlite:///mlflow.db",
        {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
        5000,
        "/health",
        "mlflow.db",
        Load("http", 512, 12_000, connections=1),
        {"x-mlflow-experiment-id": "0"},
    ),
    "phoenix": Peer(
        ("arize-phoenix==20.26.1", "opentelemetry-sdk<1.45"),
        "phoenix serve",
        {
            "PHOENIX_HOST": "127.0.0.1",
            "PHOENIX_WORKING_DIR": ".",
            "PHOENIX_TELEMETRY_ENABLED": "false",
            "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
            "PHOENIX_DISABLE_AGENT_ASSISTANT": "true",
            "PHOENIX_ENABLE_MCP_SERVER": "false",
        },
        6006,
        "/healthz",
        "phoenix.db",
        Load("http", 512, 3000, connections=2),
    ),
}


def measure(name, environments):
    """Install the peer unless it is there, and give its row."""
    home = environments.resolve() / name
    if not (home / "bin" / name).exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run([home / "bin/pip", "install", "--quiet", *PEERS[name].packages], check=True)
    isolated = ["unshare", "--map-root-user", "--net", sys.executable, __file__, name, home]
    return json.loads(subprocess.run(isolated, check=True, stdout=subprocess.PIPE).stdout)


def _measure_here(peer, home):
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    bodies, spans = encode(peer.load), peer.load.traces * len(NAMES)
    variables = os.environ | peer.variables | {"PATH": f"{home}/bin:{os.environ['PATH']}"}
    with (
        tempfile.TemporaryDirectory() as folder,
        (home / "last-run.log").open("w") as log,
        metered(peer.command.split(), cwd=folder, env=variables, stdout=log, stderr=log) as meter,
    ):
        database = Path(folder, peer.database)

        def stored():
            with closing(sqlite3.connect(database, timeout=60)) as db:
                return db.execute("SELECT count(*) FROM spans").fetchone()[0]

        url = f"http://127.0.0.1:{peer.port}{peer.health_path}"
        wait_until(lambda: answers(url), f"{url} (see {log.name})", every_s=1)
        wait_until(lambda: meter.cores(1) < 0.1, "its start-up work to end")
        before_s = meter.cpu_s()
        with meter.watching_memory():
            send(peer.load, bodies, peer.port, peer.headers)
            wait_until(lambda: stored() == spans, "the spans to be stored", every_s=0.5)
        cpu_s = meter.cpu_s() - before_s
        return {"spans": spans, "spans_per_cpu_s": round(spans / cpu_s), "peak_mb": meter.peak_mb}


if __name__ == "__main__":
    print(json.dumps(_measure_here(PEERS[sys.argv[1]], Path(sys.argv[2]))))
