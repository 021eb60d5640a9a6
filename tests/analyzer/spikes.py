"""Made-up spikes and fingerprints, for patterns."""

import numpy as np

from tailwatch import api
from tailwatch.conventions import Stage
from tailwatch_analyzer.diagnosis.patterns import AXES
from tailwatch_analyzer.moments import at_second
from tailwatch_analyzer.patterns.filing import file_spike
from tailwatch_store.control.models import Spike
from tests.analyzer.made_up import EPOCH_S

# Faults of unknown cause, by where their excess time goes. The last is a thousand times as rare.
FAULTS = (
    ({"model": 1}, 0.5),
    ({"features": 1}, 0.25),
    ({"serialize": 1}, 0.15),
    ({"preprocess": 0.5, "postprocess": 0.5}, 0.0695),
    ({"other": 1}, 0.03),
    ({"routing": 1}, 0.0005),
)


def noisy_fingerprints(random, count, strays=0.01):
    """Points, and the fault of each. A stray, of fault -1, has lost time anywhere."""
    faults = random.choice(len(FAULTS), count, p=[share for _, share in FAULTS])
    centres = np.array([[where.get(stage, 0) for stage in Stage] for where, _ in FAULTS])
    faults[random.random(count) < strays] = -1
    points = np.zeros((count, len(AXES)), np.float32)
    for start in range(0, count, 10_000):
        own = faults[start : start + 10_000]
        excess = centres[own] * random.lognormal(0, 0.2, (len(own), len(Stage)))
        excess += random.exponential(0.06, excess.shape)
        excess[own < 0] = random.dirichlet([0.3] * len(Stage), (own < 0).sum())
        points[start : start + 10_000, : len(Stage)] = excess**2 / (excess**2).sum(1)[:, None]
    by_chance = np.flatnonzero(random.random(count) < 0.2)  # A gauge that happened to move.
    points[by_chance, random.integers(len(Stage), len(AXES) - 1, len(by_chance))] = 1
    return points, faults


def explanation(kind="unknown", service="fraud", instance=None, moved=(), **excess_ms):
    stage = max(excess_ms, key=excess_ms.get)
    words = {"title": f"{kind} in {stage}", "summary": "", "advice": "", "evidence": []}
    cause = api.Cause(service=service, instance=instance, stage=stage, kind=kind, score=1, **words)
    slow_ms = 10 + sum(excess_ms.values())
    return api.Explanation(
        service=service,
        summary="",
        causes=[cause],
        normal=api.Latency(requests=1000, p50_ms=10, p90_ms=10, p99_ms=10),
        during=api.Latency(requests=100, p50_ms=slow_ms, p90_ms=slow_ms, p99_ms=slow_ms),
        stages=[
            api.StageChange(stage=name, normal_ms=1, slow_ms=1 + ms)
            for name, ms in excess_ms.items()
        ],
        metrics=[
            api.Mover(name=name, source="", unit="", normal=0, during=1, lead_s=0) for name in moved
        ],
    )


def filed(records, explained, at_s=0, lasting_s=10, spike_id=None):
    """Store a spike, or with `spike_id` explain one anew, as the journal does."""
    spike = records.get(Spike, spike_id) if spike_id else Spike(environment="", service="")
    blamed_before = spike.service
    spike.service, spike.services, spike.summary = explained.service, [explained.service], ""
    spike.started_at = at_second(EPOCH_S + at_s)
    spike.ended_at = spike.last_data_at = at_second(EPOCH_S + at_s + lasting_s)
    spike.explanation, spike.excursions = {}, []
    file_spike(records, records.add(spike), explained, blamed_before)
    return spike
