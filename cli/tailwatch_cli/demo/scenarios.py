"""Scenarios run to their end with nobody watching, and measure latency at the client."""

import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx

from tailwatch import api
from tailwatch.config import Config, Role
from tailwatch.errors import UserError
from tailwatch.network import local_url
from tailwatch_cli import traffic
from tailwatch_cli.demo.lab.kinds import FAULTS, STRENGTHS
from tailwatch_cli.demo.lab.service import served
from tailwatch_cli.demo.lab.trial import inflicted, percentile_ms
from tailwatch_cli.demo.stage import RATE_PER_S, operator, say, secret_for, staged
from tailwatch_cli.supervisor import announce, stack

BASELINE_S = 35
PHASE_S = 15
MOST_FAULT_PHASES = 4
SETTLE_S = 3  # For a fix to take hold, or a backlog to clear.

Result = dict[str, Any]


def cpu_contention(config: Config, quiet: bool) -> Result:
    """Starve one replica, wait for the incident, and apply the first fix that it proposes."""
    with staged(config, quiet) as stage:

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
                raise UserError(
                    "The fault led to no incident with a fix. Is this machine too busy?"
                )
            say(f"{incident.summary}\nApplying: {fixes[0].title}.")
            action = stage.client.act(fixes[0].action)
            after = load(PHASE_S)
        return _result(before, during, after, incident, action.summary)


def from_matrix(fault: str, config: Config, quiet: bool) -> Result:
    """Cause a fault, and apply the first fix that is proposed. With none, end the fault."""
    if sys.platform != "linux":
        raise UserError("This scenario needs Linux. Try --scenario cpu-contention.")
    profile = FAULTS[fault].profile
    with (
        stack(config) as (config, supervisor),
        httpx.Client(trust_env=False, timeout=30) as http,
        TemporaryDirectory(dir=config.data, prefix="demo-") as folder,
    ):
        announce(config, supervisor, sys.stderr if quiet else sys.stdout)
        client = operator(config, http)
        with served(
            f"demo-{profile.name}",
            profile,
            Path(folder).resolve(),
            local_url(config.host, config.otlp_http_port),
            otlp_token=secret_for(config, Role.INGEST),
            register_with=local_url(config.host, config.port),
            register_token=secret_for(config, Role.OPERATOR),
        ) as service:

            def load(duration_s: float, settle_s: float = 0) -> traffic.Load:
                from_s = time.time() + settle_s
                supervisor.watch(settle_s + duration_s + 1)  # The last requests need time to end.
                return service.caller.load(from_s, from_s + duration_s)

            say("Learning what is normal.")
            before = load(BASELINE_S)
            say(f"Causing {fault}.")
            with inflicted(fault, service, STRENGTHS["medium"], victim=1):
                for _ in range(MOST_FAULT_PHASES):
                    during = load(PHASE_S)
                    firing = (e for e in client.incidents("firing") if e.service == service.name)
                    if incident := next(firing, None):
                        break
                else:
                    raise UserError("The fault led to no incident. Is this machine too busy?")
                say(incident.summary)
                if fixes := client.fixes(incident.id):
                    say(f"Applying: {fixes[0].title}.")
                    action = client.act(fixes[0].action)
                    return _result(
                        before, during, load(PHASE_S, SETTLE_S), incident, action.summary
                    )
            say("No fix is on offer, so the fault is ended.")
            return _result(before, during, load(PHASE_S, SETTLE_S), incident, None)


def _result(
    before: traffic.Load,
    during: traffic.Load,
    after: traffic.Load,
    incident: api.Incident,
    action: str | None,
) -> Result:
    phases = {"before": before, "during": during, "after": after}
    cause = next(iter(incident.explanation.causes), None)
    return {
        **{
            f"p{p}_ms": {name: percentile_ms(each, p) for name, each in phases.items()}
            for p in (50, 99)
        },
        "answered_ratio": after.answered_ratio,
        "cause": cause and cause.kind,
        "stage": cause and cause.stage,
        "action": action,
    }


SCENARIOS: dict[str, Callable[[Config, bool], Result]] = {
    fault.replace(".", "-").replace("_", "-"): partial(from_matrix, fault) for fault in FAULTS
} | {"cpu-contention": cpu_contention}
