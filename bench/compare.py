"""Error rates and speed of `tailwatch compare`: python -m bench.compare [TRIALS [TRAFFIC...]]"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

from tailwatch import api
from tailwatch_analyzer.comparison.stored import compare
from tailwatch_analyzer.comparison.verdict import judge
from tailwatch_store.folder import Folder
from tailwatch_store.queries import Telemetry
from tests.analyzer import arms

EACH = 10_000
ASKED = api.ComparisonRequest()


def error_rates(trials: int, names: list[str]) -> None:
    print(f"{trials} trials of equal arms, and half as many of a candidate that is 10% slower.")
    print("'Miss': some 95% interval leaves out 0. 'Plain': the same for independent requests.")
    print(f"{'':32}  miss plain  fail  pass | found passed")
    for seed, kind in enumerate(arms.KINDS, 100):
        for together in (True, False) if kind.__name__ in names or not names else ():
            random, equal, plain = np.random.default_rng([seed, together]), [], []
            for _ in range(trials):
                requests = kind(random, EACH, together, 1)
                equal.append(judge(requests, ASKED))
                plain.append(_differ_if_independent(requests))
            slower = [judge(kind(random, EACH, together, 1.1), ASKED) for _ in range(trials // 2)]
            rates = [
                [any(map(_differs, (*each.percentiles, each.errors))) for each in equal],
                plain,
                *(
                    [each.verdict == verdict for each in judged]
                    for judged in (equal, slower)
                    for verdict in ("fail", "pass")
                ),
            ]
            name = f"{kind.__name__}, {'side by side' if together else 'in turn'}"
            shown = "{:6.1%}{:6.0%}{:6.1%}{:6.0%} |{:6.0%}{:7.1%}".format(*map(np.mean, rates))
            print(f"{name:32}{shown}", flush=True)


def _differs(difference: api.Difference) -> bool:
    return (difference.low or 0) > 0 or (difference.high or 0) < 0


def _differ_if_independent(requests: arms.Requests) -> bool:
    """Mood's test at each percentile, with Bonferroni's correction."""
    shares = np.array([0.5, 0.9, 0.99])
    under = requests.ms[:, None] <= np.quantile(requests.ms, shares)
    old, new = (under[requests.arm == arm].mean(axis=0) for arm in (0, 1))
    spread = np.sqrt(shares * (1 - shares) * (1 / requests.counts).sum())
    return bool((abs(new - old) > 2.39 * spread).any())


def speed(each: int) -> None:
    made = arms.remixed(np.random.default_rng(0), each, True, 1.1)
    ids = pa.array(np.arange(2 * each)).cast(pa.string())
    end_ns = made.time_ns + time.time_ns() - made.time_ns.max()
    shared = {"seq": 1, "environment": "", "namespace": "", "service": "fraud", "weight": 1.0}
    rows = {name: pa.repeat(value, 2 * each) for name, value in shared.items()}
    rows |= {"trace_id": ids, "span_id": ids, "start_ns": end_ns, "end_ns": end_ns}
    requests = {"duration_ms": made.ms, "input_size": made.size, "failed": made.failed}
    requests |= {"route": pa.array(made.route), "model_version": pa.array(made.arm + 1)}
    tags = pa.array([json.dumps({"http.route": "/predict", "arm": arm}) for arm in "ab"])
    spans = {"attributes": tags.take(made.arm), "resource": pa.repeat("{}", 2 * each)}
    with tempfile.TemporaryDirectory() as folder:
        telemetry = Telemetry(Folder(Path(folder)))
        telemetry.requests.append(pa.table(rows | requests), 1)
        telemetry.spans.append(pa.table(rows | spans), 1)
        for by in ("version", "arm"):
            started_s = time.process_time()
            found = compare(telemetry, api.ComparisonRequest(by=by))
            spent_s = time.process_time() - started_s
            print(f"{each:,} an arm, by {by}: {spent_s:.2f} CPU-s. {found.summary}", flush=True)


if __name__ == "__main__":
    if not sys.argv[2:]:
        speed(10_000)
        speed(1_000_000)
    error_rates(int(sys.argv[1]) if sys.argv[1:] else 300, sys.argv[2:])
