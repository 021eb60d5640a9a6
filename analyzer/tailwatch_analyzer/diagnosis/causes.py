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
from tailwatch_analyzer.diagnosis.checks import BUSIER, OTHERWISE, SLOWER, Check
from tailwatch_analyzer.diagnosis.checks.errors import failures
from tailwatch_analyzer.diagnosis.describing import describe
from tailwatch_analyzer.diagnosis.evidence import Finding
from tailwatch_analyzer.diagnosis.kinds import Kind
from tailwatch_analyzer.diagnosis.scene import Scene
from tailwatch_analyzer.diagnosis.suspects import Suspect, rank_suspects
from tailwatch_analyzer.diagnosis.traffic import Traffic
from tailwatch_analyzer.diagnosis.views import requests_of, views_of, without_quick_failures

LEAST_SCORE = 0.1  # About 10% slower, which healthy services do by themselves.
RIVAL_SHARE = 0.3  # A lesser cause is listed if it has this share of the best one's score.
MOST_CAUSES = 3
SHEDDING_SCORE = 0.7  # A service that is twice as slow may well be failing for that reason.


class Claim(NamedTuple):
    finding: Finding
    stages: frozenset[Stage]


def find_causes(scene: Scene) -> list[Cause]:
    """Those worth listing, best first. None means that it cannot be told."""
    timed = without_quick_failures(scene)
    suspects = rank_suspects(timed)[:MOST_CAUSES]
    bar = max(LEAST_SCORE, suspects[0].score * RIVAL_SHARE) if suspects else LEAST_SCORE
    causes = [
        cause
        for suspect in suspects
        if suspect.score >= bar
        for cause in _causes_in(scene, timed, suspect)
        if cause.score >= bar
    ]
    causes.sort(key=lambda cause: -cause.score)
    del causes[MOST_CAUSES:]
    for failing in failures(scene)[:MOST_CAUSES]:
        # Requests that are shed or time out are an effect of what makes the others slow.
        slow = max((each.score for each in causes if each.kind != Kind.ERRORS), default=0)
        score = min(failing.score, slow) if slow >= SHEDDING_SCORE else max(failing.score, slow * 2)
        causes.append(failing.model_copy(update={"score": score}))
    return sorted(causes, key=lambda cause: -cause.score)


def _causes_in(scene: Scene, timed: Scene, suspect: Suspect) -> list[Cause]:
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
        if score * scale >= RIVAL_SHARE * suspect.score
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

    def with_its_queue(claim: Claim) -> Claim:
        return claim._replace(stages=claim.stages | queue) if claim.stages & WORK else claim

    if unexplained := left() & case.slower & WORK:
        # A slow link may account for the service's own time too, so that is asked first.
        claims += _in_turn(case, OTHERWISE, left() - queue)
        if unexplained := unexplained & left():
            claims.append(Claim(Finding(Kind.UNKNOWN, unexplained, ""), unexplained))
    claims = [with_its_queue(claim) for claim in claims]
    claims += _in_turn(case, OTHERWISE, left())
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
    return claim.finding.factor or case.slowdown(WORK if claim.stages & WORK else claim.stages)
