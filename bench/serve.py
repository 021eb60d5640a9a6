"""Latency at light load, and the highest rate within a p99, of `tailwatch serve`.

    .venv/bin/python bench/serve.py [--replicas N] [--otlp URL]

Load is open-loop, and a request that is shed or fails counts as slow. On Linux the generator has
one core and the server has the others.
"""

import argparse
import math
import os
import tempfile
import time
from pathlib import Path

import httpx

from tailwatch.children import start_child, stop_children
from tailwatch.config import Config, Serve
from tailwatch.control import STATE_PATH
from tailwatch.network import listen, local_url
from tailwatch_cli import traffic
from tailwatch_server.service import run

MODELS = {"small": (256, 256), "large": (2048, 2048, 2048)}  # Widths of the hidden layers.
LIGHT_RATE_PER_S = 200
P99_LIMIT_MS = 20
PRECISION = 1.07


def highest_rate(measure):
    """Double the rate until it fails, then bisect. A rate must fail twice: machines pause."""
    low, high = 0, math.inf
    rate = 4 * LIGHT_RATE_PER_S
    while high > low * PRECISION and rate >= LIGHT_RATE_PER_S:
        if any(measure(rate).percentile_ms(99) <= P99_LIMIT_MS for _ in range(2)):
            low = rate
        else:
            high = rate
        rate = 2 * low if high == math.inf else (low + high) / 2
    return low


def bench(model, options):
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()
    config = Config(serve=Serve(replicas=options.replicas, otlp=options.otlp))
    with listen("127.0.0.1", 0, "") as listener:
        base = local_url(*listener.getsockname())
        if len(cores) > 1:
            os.sched_setaffinity(0, cores - {min(cores)})
        server = start_child("server", run, config, model.path, listener)
    try:
        if len(cores) > 1:
            os.sched_setaffinity(0, {min(cores)})
        while not all(
            r["ready"] for r in httpx.get(base + STATE_PATH, timeout=60).json()["replicas"]
        ):
            time.sleep(0.1)

        def measure(rate):
            url = f"{base}/v2/models/{model.path.stem}/infer"
            return traffic.measure(url, model.bodies, traffic.poisson(rate, options.seconds), 1)

        return measure(LIGHT_RATE_PER_S).percentile_ms(50), highest_rate(measure)
    finally:
        stop_children([server])
        if cores:
            os.sched_setaffinity(0, cores)


def main():
    # Imported here so that the server's processes, which import this file, do not load it.
    from tailwatch_cli.demo.model import train

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--replicas", type=int, default=1)
    parser.add_argument("--otlp", help="a collector, to include the cost of telemetry")
    parser.add_argument("--seconds", type=float, default=2, help="of each step")
    options = parser.parse_args()
    for name, hidden in MODELS.items():
        with tempfile.TemporaryDirectory() as folder:
            median_ms, rate = bench(train(Path(folder), hidden), options)
        print(
            f"{name} model: median {median_ms:.2f} ms at {LIGHT_RATE_PER_S}/s; "
            f"{rate:,.0f}/s with p99 within {P99_LIMIT_MS} ms",
            flush=True,
        )


if __name__ == "__main__":
    main()
