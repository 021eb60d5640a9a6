"""A small simulated service, whose queues make neighbouring latencies alike as real ones do."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from tailwatch.conventions import Stage
from tailwatch_analyzer.remediation.levers import reach_of
from tailwatch_analyzer.remediation.trial import Trial

WATCH_S = 30


@dataclass(frozen=True)
class World:
    rate: float = 60
    replicas: int = 3
    round_robin: bool = True
    model_ms: float = 15
    victim_ms: float = 0  # More, on the first replica.
    wait_ms: float = 0
    network_ms: float = 0.5
    store_ms: float = 2
    miss_ratio: float = 0.5
    refused_ratio: float = 0
    version: str = "1"
    stopped: float = 0  # What the first replica's gauge says.


def trial(seed, keys, *events):
    """Each event is a time and what changes then. The action is at 0."""
    random, world, events = np.random.default_rng(seed), World(), sorted(events, key=lambda e: e[0])
    rows, pauses, free_s, at_s = [], {}, np.full(16, -np.inf), -WATCH_S - 10.0
    while at_s < WATCH_S + 5:
        while events and events[0][0] <= at_s:
            world = replace(world, **events.pop(0)[1])
        at_s += random.exponential(1 / world.rate)
        pauses[int(at_s)] = world.stopped
        missed = random.random() < world.miss_ratio
        jitter = random.lognormal(0, 0.25, 3)
        ms = {
            "network": world.network_ms * jitter[0],
            "features": world.store_ms * jitter[1] * missed,
        }
        replica = len(rows) % world.replicas
        if not world.round_robin:  # A slow replica rests while another is free.
            waits_s = (
                np.maximum(free_s[: world.replicas] - at_s, 0) + random.random(world.replicas) / 1e6
            )
            waits_s[0] += world.victim_ms / 1000 * (random.random() > 0.02)
            replica = int(waits_s.argmin())
        if not (refused := random.random() < world.refused_ratio):
            ms["model"] = (world.model_ms + world.victim_ms * (replica == 0)) * jitter[2]
            ms["queue"] = 1000 * max(free_s[replica] - at_s, 0) + world.wait_ms * random.random()
            free_s[replica] = max(free_s[replica], at_s) + ms["model"] / 1000
        rows.append(
            {f"{stage}_ms": ms.get(stage, 0.0) for stage in Stage}
            | {"start_ns": _ns(at_s), "end_ns": _ns(at_s + sum(ms.values()) / 1000)}
            | {"duration_ms": sum(ms.values()), "weight": 1.0, "unanswered": refused}
            | {"instance": f"replica-{replica}", "version": world.version, "batch": 0}
            | {"route": 0, "size": np.nan, "cache": "miss" if missed else "hit"}
        )
    gauge = {"instance": "replica-0", "time_ns": map(_ns, pauses), "value": pauses.values()}
    times_ns = map(_ns, (-WATCH_S, 0, 1, WATCH_S + 1))
    return Trial(pd.DataFrame(rows), pd.DataFrame(gauge), *times_ns, reach_of(keys))


def _ns(at_s):
    return round((1000 + at_s) * 1e9)
