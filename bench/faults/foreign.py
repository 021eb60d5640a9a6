"""MLServer with its own tracing, as a service that faults can be done to.

Its spans name no host. They go through `tailwatch agent`, which adds that.
"""

import json
import os
import sys
from contextlib import contextmanager
from pathlib import Path
from subprocess import DEVNULL

import httpx

from tailwatch_cli.demo.lab import workload
from tailwatch_cli.demo.lab.neighbours import FeatureStore
from tailwatch_cli.demo.lab.service import Costs, Profile, Service, called, write_model
from tests.support.processes import free_port, running, wait_for

PROFILE = Profile(
    "mlserver",
    Costs(work_ms=1, weights_bytes=8 << 20, reads=14),
    usual_ms=5,
    rate_per_s=12,
    replicas=1,
    batch_size=1,
    proxied=True,
)
# The others need a control API, several replicas or a feature store, or are told from each other
# only by gauges of the process, which MLServer does not send.
FAULTS = (
    "cpu.contention",
    "cpu.limit",
    "memory.pressure",
    "disk.io",
    "network.delay",
    "input.size",
    "unlisted.model_sleep",
)
PYTHON = Path.home() / ".cache/tailwatch-bench/mlserver/bin/python"


@contextmanager
def served(name, folder, otlp, seed):
    home, port, relay_port = folder / name, free_port(), free_port()
    write_model(home, PROFILE.costs)
    ports = ["--otlp-grpc-port", relay_port, "--otlp-http-port", free_port()]
    setting = {"name": name, "home": str(home), "port": port, "otlp": f"127.0.0.1:{relay_port}"}
    app = Path(__file__).with_name("on_mlserver.py")
    variables = os.environ | {
        "PYTHONPATH": str(Path(workload.__file__).parent),
        "BENCH_SETTING": json.dumps(setting),
        "OPENBLAS_NUM_THREADS": "1",
    }
    url = f"http://127.0.0.1:{port}"
    agent = Path(sys.executable).with_name("tailwatch"), "agent", "--otlp", otlp, *ports
    with (
        (folder / "mlserver.log").open("w") as log,
        tied(*agent, cwd=home, stderr=DEVNULL),
        tied(PYTHON, app, cwd=home, env=variables, stdout=log, stderr=log) as server,
    ):
        wait_for(lambda: httpx.get(f"{url}/v2/models/{name}/ready").is_success, timeout_s=120)
        with called(name, PROFILE, port, seed) as (caller, proxy):
            store = FeatureStore(0)
            yield Service(name, PROFILE, home, url, caller, proxy, store, lambda: {"": server.pid})


def tied(*command, **options):
    """Run a command that is killed when this process ends, even by `kill -9`."""
    return running("setpriv", "--pdeathsig", "KILL", *command, stdin=DEVNULL, **options)
