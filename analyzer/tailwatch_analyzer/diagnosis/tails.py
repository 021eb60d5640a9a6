"""A few very slow requests among very many move no mean and no usual percentile."""

from typing import NamedTuple

import numpy as np

from tailwatch.api import Cause, Evidence
from tailwatch_analyzer.diagnosis.breakdown import stage_changes
from tailwatch_analyzer.diagnosis.kinds import KINDS, Kind
from tailwatch_analyzer.diagnosis.scene import Contrast, Scene
from tailwatch_analyzer.diagnosis.trouble import slow_ones
from tailwatch_analyzer.wording import milliseconds

LEAST_SLOWDOWN = 3
MOST_SHARE = 0.05
MOST_SERVICES = 10


class Tail(NamedTuple):
    cause: Cause
    requests: Contrast  # The normal ones, and those of the tail.
    own_ms: float


def rare_tail(scene: Scene) -> Tail | None:
    """Of the slow service that loses the time itself, and not in its calls."""
    tails = (_tail(name, scene) for name in scene.services[:MOST_SERVICES])
    return max(filter(None, tails), key=lambda tail: tail.own_ms, default=None)


def _tail(service: str, scene: Scene) -> Tail | None:
    requests = scene.requests.where(service=service)
    if requests.during.empty:
        return None
    slow, is_clear = slow_ones(requests)
    tail = Contrast(requests.normal, requests.during[slow])
    stages = stage_changes(tail)[0] if is_clear else []
    normal_ms, slow_ms = sum(s.normal_ms for s in stages), sum(s.slow_ms for s in stages)
    count, total = tail.during["weight"].sum(), requests.during["weight"].sum()
    if slow_ms <= LEAST_SLOWDOWN * normal_ms or count > MOST_SHARE * total:
        return None
    worst = max(stages, key=lambda change: change.slow_ms - change.normal_ms)
    cause = Cause(
        service=service,
        instance=None,
        stage=worst.stage,
        kind=Kind.UNKNOWN,
        title=f"Rare slow requests in {service}",
        summary=f"Rare slow requests in {service}: {count:,.0f} of {total:,.0f} spend "
        f"{milliseconds(worst.slow_ms)} (normally {milliseconds(worst.normal_ms)}) in the "
        f"{worst.stage} stage.",
        advice=KINDS[Kind.UNKNOWN].advice,
        score=count / total * np.log((1 + slow_ms) / (1 + normal_ms)),
        evidence=[
            Evidence(
                what=f"Mean time of slow requests in the {worst.stage} stage",
                normal=worst.normal_ms,
                during=worst.slow_ms,
                unit="ms",
                samples=len(tail.during),
            )
        ],
    )
    return Tail(cause, tail, tail.during["own_time_ms"].mean())
