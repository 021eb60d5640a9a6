"""Scenarios run to their end with nobody watching, and measure latency at the client."""

import math
from collections.abc import Callable
from typing import Any

from tailwatch.errors import UserError
from tailwatch_cli import traffic
from tailwatch_cli.demo.stage import RATE_PER_S, Stage, say

BASELINE_S = 35
PHASE_S = 15
MOST_FAULT_PHASES = 4


def cpu_contention(stage: Stage) -> dict[str, Any]:
    """Starve one replica, wait for the incident, and apply the first fix that it proposes."""

    def load(duration_s: float) -> traffic.Load:
        arrivals_s = traffic.poisson(RATE_PER_S, duration_s)
        return traffic.measure(stage.infer_url, stage.model.bodies, arrivals_s)

    say("Learning what is normal.")
    before = load(BASELINE_S)
    say("Another process takes one replica's CPU.")
    with stage.fault():
        for _ in range(MOST_FAULT_PHASES):
            during = load(PHASE_S)
            incident = stage.open_incident()
            if incident and (fixes := stage.client.fixes(incident.id)):
                break
        else:
            raise UserError("The fault led to no incident with a fix. Is this machine too busy?")
        say(f"{incident.summary}\nApplying: {fixes[0].title}.")
        action = stage.client.act(fixes[0].action)
        after = load(PHASE_S)

    phases = {"before": before, "during": during, "after": after}
    return {
        **{f"p{p}_ms": {name: _ms(each, p) for name, each in phases.items()} for p in (50, 99)},
        "answered_ratio": after.answered_ratio,
        "cause": incident.explanation.causes[0].kind,
        "action": action.summary,
    }


def _ms(load: traffic.Load, percentile: int) -> float | None:
    """None where that many requests went unanswered."""
    ms = load.percentile_ms(percentile)
    return round(ms, 2) if math.isfinite(ms) else None


SCENARIOS: dict[str, Callable[[Stage], dict[str, Any]]] = {"cpu-contention": cpu_contention}
