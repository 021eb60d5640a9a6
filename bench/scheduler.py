"""The scheduler's CPU time for each request, in the what-if simulator.

    python bench/scheduler.py [REQUESTS]

Times include the simulator's own. `in time` is the share of capacity, or of the
offered load if that is less, that was answered by its deadline.
"""

import itertools
import random
import sys
import time
from typing import NamedTuple

from tailwatch.conventions import NS_PER_MS, NS_PER_S
from tailwatch.policy import Policy
from tailwatch.scheduling import messages as m
from tailwatch_analyzer.replay.simulator import Simulator


class Case(NamedTuple):
    policy: Policy
    rate_per_s: float
    replicas: int = 1
    fixed_ms: float = 0.82
    row_ms: float = 0.177
    turn: int = 1  # Arrivals that the driver tells at once.


EVERYTHING = Policy.model_validate(
    {
        "routing": "latency_aware",
        "queue_order": "priority",
        "deadline_ms": 20,
        "rate_limit": {"per_s": 1e6},
        "hedging": {"budget_ratio": 0.05},
        "fallback": {"enabled": True},
        "scaling": {"max_replicas": 3},
    }
)
CASES = {
    "idle: a batch for each request": Case(Policy(), 100),
    "busy": Case(Policy(), 4000),
    "busy, 3 replicas": Case(Policy(), 12_000, 3),
    "small model, 16 arrivals a turn": Case(Policy(), 40_000, 1, 0.1, 0.01, 16),
    "3 times capacity, 20 ms deadline": Case(Policy(deadline_ms=20), 14_800),
    "every feature on": Case(EVERYTHING, 12_000, 3),
}


class Driver(Simulator):
    def __init__(self, case: Case) -> None:
        super().__init__(case.policy, case.replicas)
        self.case, self.luck = case, random.Random(0)

    def run_batch(self, batch: m.RunBatch, now_ns: int) -> tuple[int, tuple[()]]:
        usual_ms = self.case.fixed_ms + self.case.row_ms * batch.rows
        return int(usual_ms * (0.9 + self.luck.random() / 5) * NS_PER_MS), ()

    def start_up_ns(self, replica: int, now_ns: int) -> int:
        return NS_PER_S


def measure(case: Case, requests: int) -> str:
    driver = Driver(case)
    luck, scheduler = driver.luck, driver.scheduler
    gaps = (luck.expovariate(case.rate_per_s / case.turn) for _ in range(requests // case.turn))
    arrivals_ns = [int(s * NS_PER_S) for s in itertools.accumulate(gaps)]

    began_s = time.process_time()
    for turn, at_ns in enumerate(arrivals_ns):
        driver.advance(at_ns)
        if case.turn == 1:
            driver.tell(m.Arrived(turn), at_ns)
        else:
            numbers = range(turn * case.turn, (turn + 1) * case.turn)
            driver.tell([*map(m.Arrived, numbers)], at_ns)
    took_s = time.process_time() - began_s

    counts, size = scheduler.counts, case.policy.batching.max_size
    capacity = case.replicas * size * arrivals_ns[-1] / NS_PER_MS
    capacity /= case.fixed_ms + case.row_ms * size
    in_time = (counts.served - counts.served_late) / min(capacity, counts.arrived)
    return (
        f"{took_s / counts.arrived * 1e6:5.1f} µs a request, "
        f"{counts.served / counts.batches:4.1f} a batch, {in_time:6.1%} in time"
    )


if __name__ == "__main__":
    for name, case in CASES.items():
        print(f"{name:34}", measure(case, int(sys.argv[1]) if sys.argv[1:] else 100_000))
