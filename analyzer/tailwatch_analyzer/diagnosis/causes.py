"""Ranks the causes of a spike.

Each suspect service's rise is split by stage, and the checks say what accounts for each stage. A
queue is only a symptom: it goes to whatever made the replicas slower or busier, in proportion to
the logarithms of their factors, since the factors multiply into utilization.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tailwatch.api import Cause
from tailwatch.conventions import Stage
from tailwatch_analyzer.diagnosis.case import WORK, Case
from tailwatch_analyzer.diagnosis.checks import BUSIER, OTHERWISE, QUEUEING, SLOWER, Check
from tailwatch_analyzer.diagnosis.checks.errors import failures
from tailwatch_analyzer.diagnosis.describing import describe
from tailwatch_analyzer.diagnosis.evidence import Finding
from tailwatch_analyzer.diagnosis.kinds import Kind
from tailwatch_analyzer.diagnosis.scene import Scene
from tailwatch_analyzer.diagnosis.suspects import Suspect, rank_suspects
from tailwatch_analyzer.diagnosis.traffic import Traffic
from tailwatch_analyzer.diagnosis.views import requests_of, views_of, without_quick_failures

LEAST_SCORE = 0.15  # About 15% slower, which healthy services do by themselves.
RIVAL_SHARE = 0.3  # A lesser cause is listed if it has this share of the best one's score...
PROVEN_SCORE = 0.4  # ...or has evidence of its own, and would alone make requests 50% slower.
MOST_CAUSES, MOST_SUSPECTS = 3, 4
# A service whose hardware bears out its slowness outranks one that is only somewhat slower.
BORNE_OUT, HARDWARE = 1.5, ("cpu.", "memory.", "gpu.", "disk.", "lock.")
SHEDDING_SCORE = 0.7  # A service that is twice as slow may well be failing for that reason.
HOLDING = WORK | {Stage.SERIALIZE}  # Time in these keeps other requests waiting.


class Claim(NamedTuple):
    finding: Finding
    stages: frozenset[Stage]


def find_causes(scene: Scene) -> list[Cause]:
    """Those worth listing, best first. None means that it cannot be told."""
    timed = without_quick_failures(scene)
    suspects = rank_suspects(timed)[:MOST_SUSPECTS]
    bar = max(LEAST_SCORE, suspects[0].score * RIVAL_SHARE) if suspects else LEAST_SCORE
    causes = [
        cause
        for suspect in suspects
        if suspect.score >= bar
        for cause in _causes_in(scene, timed, suspect, bar)
    ]
    strained = {cause.service for cause in causes if cause.kind.startswith(HARDWARE)}
    causes.sort(key=lambda cause: -cause.score * (BORNE_OUT if cause.service in strained else 1))
    del causes[MOST_CAUSES:]
    failing = sorted(failures(scene), key=lambda cause: -cause.score)[:MOST_CAUSES]
    # Requests that are shed or time out are an effect of what makes the others slow.
    if causes and causes[0].score >= SHEDDING_SCORE:
        return causes + failing
    return failing + causes


def _causes_in(scene: Scene, timed: Scene, suspect: Suspect, bar: float) -> list[Cause]:
    traffic = Traffic(requests_of(scene, suspect))
    best: dict[tuple[Kind, bool], tuple[float, Case, Claim]] = {}
    for view in views_of(requests_of(timed, suspect), suspect):
        case = Case(timed, suspect, view, traffic)
        for score, claim in _scored(case):
            kind = claim.finding.kind
            if view.sizes_only and kind is not Kind.INPUT_SIZE:
                continue
            key = kind, kind is Kind.UNKNOWN and bool(claim.stages & WORK)
            if key not in best or score > best[key][0]:
                best[key] = score, case, claim
    # A service ranks by its whole rise, however many causes share it.
    scale = suspect.score / max([1e-9, *(score for score, _, _ in best.values())])
    return [
        describe(case, *claim, score * scale)
        for score, case, claim in best.values()
        if score * scale >= (min(bar, PROVEN_SCORE) if claim.finding.evidence else bar)
    ]


def _scored(case: Case) -> Iterator[tuple[float, Claim]]:
    """A score is about the logarithm of the slowdown that the finding would bring alone."""
    claims = _claims(case)
    weights = [np.log(max(_factor(case, claim), 1.05)) for claim in claims]
    totals: dict[Stage, float] = defaultdict(float)
    for claim, weight in zip(claims, weights, strict=True):
        for stage in claim.stages:
            totals[stage] += weight
    link_rise = case.suspect.link.rise if case.suspect.link and case.calls else 0
    for claim, weight in zip(claims, weights, strict=True):
        parts = {stage: weight / totals[stage] for stage in claim.stages}
        share = sum(part * case.shares[stage] for stage, part in parts.items())
        # Shares of one slowdown multiply where they meet in a queue, and add up elsewhere.
        reach = sum(case.shares[stage] for stage in claim.stages)
        own = np.log1p(reach * np.expm1(case.view.rise)) * share / (reach or 1)
        yield float(own + parts.get(Stage.NETWORK, 0) * link_rise), claim


def _claims(case: Case) -> list[Claim]:
    queue = case.grown & {Stage.QUEUE}
    slower = _in_turn(case, SLOWER, case.slower | queue)
    found = (check(case) for check in BUSIER)
    busier = [Claim(each, case.grown.intersection(each.stages)) for each in found if each]
    claims = [*slower, *(each for each in busier if each.stages)]

    def left() -> frozenset[Stage]:
        return (case.grown | case.slower).difference(*(claim.stages for claim in claims))

    claims += _in_turn(case, OTHERWISE, left())
    if unexplained := left() & case.slower & WORK:
        claims.append(Claim(Finding(Kind.UNKNOWN, unexplained, ""), unexplained))
    claims = [c._replace(stages=c.stages | queue) if c.stages & HOLDING else c for c in claims]
    claims += _in_turn(case, QUEUEING, left())
    # Work that grew only because its batches did goes with the queue that filled them.
    batched = left() & WORK
    claims = [c._replace(stages=c.stages | batched) if c.stages & queue else c for c in claims]
    if rest := left():
        claims.append(Claim(Finding(Kind.UNKNOWN, rest, ""), rest))
    return claims or [Claim(Finding(Kind.UNKNOWN, (), ""), frozenset({Stage.OTHER}))]


def _in_turn(case: Case, checks: tuple[Check, ...], stages: frozenset[Stage]) -> list[Claim]:
    """Each stage goes to the first check that accounts for it."""
    claims = []
    for check in checks:
        if stages and (finding := check(case)) and (taken := stages.intersection(finding.stages)):
            claims.append(Claim(finding, taken))
            stages -= taken
    return claims


def _factor(case: Case, claim: Claim) -> float:
    stages = WORK | (claim.stages & HOLDING) if claim.stages & HOLDING else claim.stages
    return claim.finding.factor or case.slowdown(stages)
