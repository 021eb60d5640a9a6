"""One fault from start to end, measured at the client."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tailwatch_cli.demo.lab.kinds import FAULTS, Blow
from tailwatch_cli.demo.lab.service import Service
from tailwatch_cli.traffic import Load

PERCENTILES = (50, 90, 99)
BEFORE_S = 15
LEAST_SLOWDOWN = 2.5  # With less at every percentile, a fault has not bitten.

Latency = dict[str, float | None]  # None where that many requests went unanswered.


@dataclass
class Trial:
    fault: str
    kinds: list[str]  # The right answers.
    stage: str | None
    strength: float
    service: str
    victim: str | None
    start_s: float  # Unix time.
    end_s: float = math.inf


@contextmanager
def inflicted(name: str, service: Service, strength: float, victim: int) -> Iterator[Trial]:
    """`victim` picks a replica."""
    fault, instances = FAULTS[name], sorted(service.pids())
    blow = Blow(service, strength, instances[victim % len(instances)])
    kinds, hit = list(fault.kinds or [name]), blow.victim if fault.has_victim else None
    with fault.cause(blow):
        trial = Trial(name, kinds, fault.stage, strength, service.name, hit, time.time())
        yield trial
        trial.end_s = time.time()


def latency(service: Service, from_s: float, to_s: float) -> Latency:
    load = service.caller.load(from_s, to_s)
    return {f"p{p}_ms": percentile_ms(load, p) for p in PERCENTILES}


def percentile_ms(load: Load, percentile: int) -> float | None:
    ms = load.percentile_ms(percentile) if load.samples else math.inf
    return round(ms, 2) if math.isfinite(ms) else None


def slowdown(before: Latency, during: Latency) -> float:
    """At the percentile that rose most."""
    return max((during[key] or math.inf) / ms if ms else 0 for key, ms in before.items())
