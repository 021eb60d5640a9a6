"""One fault from start to end, measured at the client."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from tailwatch_cli.demo.lab.kinds import FAULTS, Blow
from tailwatch_cli.demo.lab.service import Service

PERCENTILES = (50, 90, 99)
BEFORE_S = 15
LEAST_SLOWDOWN = 2.5  # With less at every percentile, a fault has not bitten.

Latency = dict[str, float | None]  # None where that many requests went unanswered.


@dataclass(frozen=True)
class Trial:
    fault: str
    kinds: list[str]  # The right answers.
    stage: str | None
    strength: float
    service: str
    victim: str | None
    start_s: float  # Unix time.
    end_s: float


def inflict(
    name: str, service: Service, strength: float, victim: int, meanwhile: Callable[[], object]
) -> Trial:
    """Keep a fault on until `meanwhile` returns. `victim` picks a replica."""
    fault, instances = FAULTS[name], sorted(service.pids())
    blow = Blow(service, strength, instances[victim % len(instances)])
    with fault.cause(blow):
        start_s = time.time()
        meanwhile()
        end_s = time.time()
    hit = blow.victim if fault.has_victim else None
    kinds = list(fault.kinds or [name])
    return Trial(name, kinds, fault.stage, strength, service.name, hit, start_s, end_s)


def latency(service: Service, from_s: float, to_s: float) -> Latency:
    load = service.caller.load(from_s, to_s)
    found = {p: load.percentile_ms(p) if load.samples else math.inf for p in PERCENTILES}
    return {f"p{p}_ms": round(ms, 2) if math.isfinite(ms) else None for p, ms in found.items()}


def slowdown(before: Latency, during: Latency) -> float:
    """At the percentile that rose most."""
    return max((during[key] or math.inf) / ms if ms else 0 for key, ms in before.items())
