"""CPU time of SLOs, with 30 days of rollups for 200 services: `python bench/slos.py`.

Each service has one SLO with three limits, and fills about 100 latency bins an hour.
"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
from pydantic_core import to_json

from tailwatch.config import Config
from tailwatch_analyzer.analyzer import Analyzer
from tailwatch_analyzer.api.slos import slos, suggested_slos
from tailwatch_analyzer.slo.check import BudgetCheck
from tailwatch_store.control.database import Control
from tailwatch_store.folder import Folder
from tailwatch_store.rollups import HOUR_NS, MINUTE_NS

NAMES = [f"service-{number}" for number in range(200)]
DAYS, RATE_PER_S = 30, 2000
BINS = np.arange(70, 170)  # From 4 to 29 ms.

random = np.random.default_rng(0)


def rows(service: np.ndarray, **columns: object) -> pa.Table:
    given = {"environment": "", "namespace": "", "route": "predict", "failed": False} | columns
    table = {
        name: each if isinstance(each, np.ndarray) else pa.repeat(each, len(service))
        for name, each in given.items()
    }
    return pa.table(table | {"service": pa.array(NAMES).take(service)})


def fill(analyzer: Analyzer, now_ns: int) -> int:
    for name, period_ns, days in (("requests_1h", HOUR_NS, DAYS), ("requests_1m", MINUTE_NS, 0.5)):
        periods = np.arange(-int(days * 24 * HOUR_NS / period_ns), 0) + now_ns // period_ns
        for seq, part in enumerate(np.array_split(periods, DAYS), 1):
            grid = np.meshgrid(part * period_ns, np.arange(len(NAMES)), BINS, indexing="ij")
            time_ns, service, bins = (each.ravel() for each in grid)
            usual = np.exp(-(((bins - 116) / 15) ** 2) / 2) * period_ns / MINUTE_NS * 16
            weight = random.poisson(usual) + 0.01
            counts = {"bin": bins, "above": False, "weight": weight, "samples": weight}
            table = rows(service, seq=seq, time_ns=time_ns, measure="duration", **counts)
            analyzer.telemetry.tables[name].append(table, seq)
    return DAYS


def add_minute(analyzer: Analyzer, seq: int, until_ns: int) -> None:
    count = 60 * RATE_PER_S
    end_ns = np.sort(until_ns - random.integers(MINUTE_NS, size=count))
    times = {"start_ns": end_ns, "end_ns": end_ns, "duration_ms": random.lognormal(2.3, 0.3, count)}
    table = rows(random.integers(len(NAMES), size=count), seq=seq, weight=1.0, **times)
    analyzer.telemetry.requests.append(table, seq)


def cpu_s(work: Callable[[], object]) -> float:
    began_s = time.process_time()
    work()
    return time.process_time() - began_s


def main(data: Path) -> None:
    Control(Folder(data)).migrate()
    tables = [{"service": name, "p50_ms": 15, "p90_ms": 25, "p99_ms": 60} for name in NAMES]
    analyzer = Analyzer(Config.model_validate({"data": data, "slo": tables}))
    now_ns = time.time_ns()
    seq = fill(analyzer, now_ns) + 1
    add_minute(analyzer, seq, time.time_ns())
    for call, route in (("first", slos), ("again", slos), ("suggestions", suggested_slos)):
        spent_s = cpu_s(lambda: to_json(route(analyzer)))  # noqa: B023
        print(f"GET /slos, {call}: {spent_s * 1000:,.0f} ms")

    budgets = analyzer.budgets
    check, now_s = BudgetCheck(budgets, analyzer.control), time.time()

    def checks() -> None:
        nonlocal now_s
        for _ in range(30):
            now_s += 2
            check(now_s, {})

    checks()
    for minute in range(1, 4):
        add_minute(analyzer, seq + minute, int(now_s + 60) * 10**9)
        print(f"The check, at {RATE_PER_S:,} requests a second: {cpu_s(checks) / 60:.2%} of a core")
    print(f"All statuses, worked out anew: {cpu_s(lambda: budgets.statuses(now_s)) * 1000:,.0f} ms")
    print(f"The check, with no new requests: {cpu_s(checks) / 60:.2%} of a core")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
