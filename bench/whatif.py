"""How fast a what-if replay is, and how right.

    python -m bench.whatif speed
    python -m bench.whatif accuracy [--seconds 6] [--pairs 24]

`accuracy` records one window on a real `tailwatch serve`, predicts every pair of settings and load
from that window alone, and then runs each pair, with other arrivals. It measures at the client.
The model waits as for an accelerator, so that replicas need no cores of their own, and one replica
is three times as slow as the others.
"""

import argparse
import itertools
import json
import statistics
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path
from subprocess import DEVNULL

from tailwatch import api
from tailwatch.errors import NotFound
from tailwatch_analyzer.replay.prediction import GUESSES, predict
from tailwatch_analyzer.replay.rerun import rerun
from tailwatch_cli import traffic
from tests.replay.recording import Served, window
from tests.server.support import puppet, serving
from tests.support.processes import wait_for
from tests.support.stack import started

MODEL = """
import os, pathlib, random, time

class Model:
    inputs = {"x": ("FP32", [-1, 1])}
    outputs = {"y": ("FP32", [-1, 1])}
    example = {"x": [[0.0]]}
    batchable = True

    def predict(self, inputs):
        slowed = pathlib.Path(__file__).with_name(f"slow-{os.getpid()}").exists()
        ms = (4 + 0.5 * len(inputs["x"])) * random.lognormvariate(0, 0.15) * (3 if slowed else 1)
        time.sleep(ms / 1000)
        return {"y": inputs["x"]}
"""
RATE_PER_S = 200
RECORDED = {
    "routing": "round_robin",
    "batching": {"max_size": 32, "max_wait_ms": 0, "always_wait": False},
    "isolated": [],
    "deadline_ms": 10_000,
    "scaling": {"replicas": 3},
}
LEAST = {"routing": "least_outstanding"}
CHANGES = [
    {},
    LEAST,
    {"isolated": ["replica-1"]},
    {"batching": {"max_wait_ms": 20, "always_wait": True}},
    {"routing": "latency_aware", "batching": {"max_size": 4}},
    {"deadline_ms": 30},
    {"scaling": {"replicas": 2}},
    LEAST | {"scaling": {"replicas": 5}},
]
LOADS = 1, 2, 0.5
SETTLE_S = 0.5
TIE = 1.1  # Two measurements within this factor change places from one run to the next.


def speed() -> None:
    for name, per_s in (("a batch for each request", 100), ("busy", 2000)):
        record = window(Served(per_s=per_s, seconds=100_000 // per_s).chunks())
        began_s = time.process_time()
        rerun(record, LEAST, 1, GUESSES[0], 0)
        once_s = time.process_time() - began_s
        predict(record, [LEAST])
        print(
            f"{name}: {record.requests:,} requests replayed in {once_s:.2f} CPU-s; "
            f"the check and a prediction, with their ranges, in "
            f"{time.process_time() - began_s - once_s:.2f}"
        )


def accuracy(seconds: float, pairs: int, folder: Path) -> None:
    (model := folder / "ranker").mkdir()
    (model / "model.py").write_text(MODEL)
    quiet = {"stdout": DEVNULL, "stderr": DEVNULL}
    with (
        started(folder, **quiet) as stack,
        serving(model, "--replicas", 3, "--otlp", stack.otlp_url, **quiet) as server,
    ):
        (model / f"slow-{server.state().replicas[0].pid}").touch()
        seeds = itertools.count()

        def run(change: dict, load: float, seconds: float) -> traffic.Load:
            server.change(RECORDED)
            server.change(change)
            server.wait_until_ready()
            arrivals_s = traffic.poisson(RATE_PER_S * load, SETTLE_S + seconds, next(seeds))
            return traffic.measure(server.url, [puppet()], arrivals_s, open_ahead=20)

        from_s = run({}, 1, 2 * seconds).started_unix_s + SETTLE_S
        start, end = (datetime.fromtimestamp(s, UTC) for s in (from_s, from_s + 2 * seconds))

        def ask(load: float, changes: list[dict]) -> api.WhatIf | None:
            asked = api.WhatIfRequest(start=start, end=end, traffic=load, changes=changes)
            try:
                found = stack.client.whatif(asked)
            except NotFound:
                return None
            return found if (end - found.end).total_seconds() < 0.1 else None

        print(wait_for(lambda: ask(1, []), 60, 1).check.summary)
        chosen = list(itertools.product(LOADS, range(len(CHANGES))))[:pairs]
        predicted = {load: ask(load, CHANGES).predictions for load in dict(chosen)}
        rows = []
        for load, number in chosen:
            samples = run(CHANGES[number], load, seconds).between(SETTLE_S).samples
            answered = [each.latency_ms for each in samples if each.status == 200]
            real_ms, found = statistics.quantiles(answered, n=100)[98], predicted[load][number]
            rows.append((load, (p99 := found.p99_ms).value, real_ms))
            print(
                f"{load:3g}x p99 {p99.value:6.1f} ({p99.low:6.1f} to {p99.high:6.1f}) ms, measured "
                f"{real_ms:6.1f}; shed {found.shed_ratio.value:5.1%}, measured "
                f"{1 - len(answered) / len(samples):5.1%}  {json.dumps(CHANGES[number])}",
                flush=True,
            )
    errors = [abs(ms / real_ms - 1) for _, ms, real_ms in rows]
    print(f"{len(rows)} pairs: median error of p99 {statistics.median(errors):.0%}")
    duels = [(a, b) for a, b in itertools.combinations(rows, 2) if a[0] == b[0]]
    clear = [(a, b) for a, b in duels if not 1 / TIE < a[2] / b[2] < TIE]
    for name, some in (("all", duels), (f"those over {TIE - 1:.0%} apart", clear)):
        right = sum((a[1] < b[1]) == (a[2] < b[2]) for a, b in some)
        print(f"The better of two settings, of {name}: picked {right} times in {len(some)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("what", choices=["speed", "accuracy"])
    parser.add_argument("--seconds", type=float, default=6, help="Of each pair.")
    parser.add_argument("--pairs", type=int, default=len(LOADS) * len(CHANGES))
    options = parser.parse_args()
    if options.what == "speed":
        speed()
    else:
        with tempfile.TemporaryDirectory() as scratch:
            accuracy(options.seconds, options.pairs, Path(scratch))
