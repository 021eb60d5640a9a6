"""Turns a suspect into a cause: its stage, replica and kind, with the evidence and the advice."""

import numpy as np
import pandas as pd

from tailwatch.api import Cause, Evidence, StageChange
from tailwatch.conventions import Stage
from tailwatch_analyzer.diagnosis.breakdown import Standout, mark_slow, stage_changes, standout
from tailwatch_analyzer.diagnosis.kinds import KINDS, Kind
from tailwatch_analyzer.diagnosis.resources import find_strain
from tailwatch_analyzer.diagnosis.scene import Contrast, Scene
from tailwatch_analyzer.diagnosis.suspects import Link, Suspect, rank_suspects
from tailwatch_analyzer.percentiles import percentiles
from tailwatch_analyzer.wording import milliseconds, percent

LEAST_SCORE = 0.1  # About 10% slower, which healthy services do by themselves.
RIVAL_SHARE = 0.3  # A lesser cause is listed if it has this share of the best one's score.
MOST_CAUSES = 3

KIND_OF_STAGE = {Stage.NETWORK: "network.delay", Stage.QUEUE: "queue.overload"}


def find_causes(scene: Scene) -> list[Cause]:
    """Those worth listing, best first. None means that it cannot be told."""
    suspects = rank_suspects(scene)[:MOST_CAUSES]
    bar = max(LEAST_SCORE, suspects[0].score * RIVAL_SHARE) if suspects else LEAST_SCORE
    return [
        describe(scene, each, stage_changes(scene.requests.where(service=each.service))[0])
        for each in suspects
        if each.score >= bar
    ]


def describe(scene: Scene, suspect: Suspect, stages: list[StageChange]) -> Cause:
    requests = scene.requests.where(service=suspect.service)
    if link := suspect.slow_link:
        stage = Stage.NETWORK
        fact, evidence, replica = _on_the_link(scene, link, suspect.service)
    else:
        worst = max(stages, key=lambda change: change.slow_ms - change.normal_ms, default=None)
        worst = worst or StageChange(stage=Stage.OTHER, normal_ms=0, slow_ms=0)
        stage = worst.stage
        fact, evidence, replica = _in_the_service(requests, suspect, worst)

    instance = replica.instance if replica else None
    ran_on = requests.where(instance=instance).during if instance else requests.during
    strain = find_strain(scene, suspect.service, instance, ran_on["host"].unique(), stage)
    kind = "dependency.untraced" if suspect.untraced else KIND_OF_STAGE.get(stage, "unknown")
    facts = [fact]
    if strain:
        kind = strain.check.kind
        evidence.insert(0, strain.evidence)
        during, normal = strain.evidence.during, strain.evidence.normal
        facts.append(f"{strain.check.what} is {during:.0f}% (normally {normal:.0f}%)")
    if replica:
        evidence += _replica_evidence(replica)
        if not strain:
            shares = percent(replica.slow_share), percent(replica.others_slow_share)
            facts.append("{} of its requests are slow, against {} elsewhere".format(*shares))

    title, advice = KINDS[Kind(kind)]
    title = title.format(stage="service code" if stage is Stage.OTHER else f"{stage} stage")
    place = f"on replica {instance} of" if instance else "in"
    return Cause(
        service=suspect.service,
        instance=instance,
        stage=stage,
        kind=kind,
        title=f"{title} {'on one replica of' if instance else 'in'} {suspect.service}",
        summary=f"{title} {place} {suspect.service}: {', and '.join(facts)}.",
        advice=advice,
        score=suspect.score,
        evidence=evidence,
    )


def _on_the_link(
    scene: Scene, link: Link, service: str
) -> tuple[str, list[Evidence], Standout | None]:
    calls = scene.links.where(caller=link.caller, callee=link.callee)
    calls = calls.map(lambda rows: rows[rows["gap_ms"].notna()])
    gap = _most_telling(calls, "gap_ms", f"time between {link.caller} and {link.callee}")
    fact = f"calls from {link.caller} to {link.callee} lose {_against_normal(gap)} on the way"
    end = "callee_instance" if service == link.callee else "caller_instance"
    return fact, [gap], standout(mark_slow(calls, "gap_ms", "caller"), end)


def _in_the_service(
    requests: Contrast, suspect: Suspect, worst: StageChange
) -> tuple[str, list[Evidence], Standout | None]:
    column = "duration_ms" if suspect.untraced else "own_time_ms"
    marked = mark_slow(requests, column, "route")
    calls_others = (marked[column] < marked["duration_ms"]).any()
    name = "time outside calls to other services" if calls_others else "request duration"
    evidence = [_most_telling(requests, column, name)]
    if worst.stage is Stage.OTHER:
        fact = f"the {evidence[0].what[0].lower()}{evidence[0].what[1:]} is "
        return fact + _against_normal(evidence[0]), evidence, standout(marked)
    in_stage = Evidence(
        what=f"Mean time of slow requests in the {worst.stage} stage",
        normal=worst.normal_ms if len(requests.normal) else None,
        during=worst.slow_ms,
        unit="ms",
        samples=int(marked["slow"].sum()) or len(marked),
    )
    fact = f"slow requests spend {_against_normal(in_stage)} in the {worst.stage} stage"
    return fact, [in_stage, *evidence], standout(marked)


def _most_telling(rows: Contrast, column: str, name: str) -> Evidence:
    """The median, unless the change is in the tail."""
    names = {50: "Median", 90: "p90", 99: "p99"}

    def levels(frame: pd.DataFrame) -> list[float]:
        return percentiles(frame[column], frame["weight"], list(names))

    during = levels(rows.during)
    normal = levels(rows.normal) if len(rows.normal) else None
    growth = np.log1p(during) - np.log1p(normal or 0)
    index = int(np.argmax(growth >= min(growth.max(), growth.max() / 2)))
    return Evidence(
        what=f"{list(names.values())[index]} {name}",
        normal=normal[index] if normal else None,
        during=during[index],
        unit="ms",
        samples=len(rows.during),
    )


def _against_normal(evidence: Evidence) -> str:
    usual = "" if evidence.normal is None else f" (normally {milliseconds(evidence.normal)})"
    return milliseconds(evidence.during) + usual


def _replica_evidence(replica: Standout) -> list[Evidence]:
    def row(where: str, share: float, samples: int) -> Evidence:
        what = f"Slow requests on {where}"
        return Evidence(what=what, normal=None, during=100 * share, unit="%", samples=samples)

    return [
        row(replica.instance, replica.slow_share, replica.samples),
        row("the other replicas", replica.others_slow_share, replica.others_samples),
    ]
