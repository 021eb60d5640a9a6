"""Puts a finding into words: where it is, what shows it, and what to do."""

from collections.abc import Collection

from tailwatch.api import Cause, Evidence
from tailwatch.conventions import Stage
from tailwatch_analyzer.diagnosis.breakdown import Standout, mark_slow, standout
from tailwatch_analyzer.diagnosis.case import Case, total
from tailwatch_analyzer.diagnosis.evidence import (
    Finding,
    against_normal,
    figure,
    most_telling,
    said,
)
from tailwatch_analyzer.diagnosis.kinds import KINDS, placed
from tailwatch_analyzer.diagnosis.scene import Contrast
from tailwatch_analyzer.wording import percent

Symptom = tuple[str, list[Evidence], Standout | None]


def describe(case: Case, finding: Finding, stages: Collection[Stage], score: float) -> Cause:
    """`stages` are those that it was given. The queue is named only if no other is at its root."""
    service, link = case.suspect.service, case.suspect.link
    rises = {stage: case.shares[stage] * case.view.rise for stage in stages}
    if case.calls and link and Stage.NETWORK in stages:
        rises[Stage.NETWORK] += link.rise
    roots = case.slower.intersection(stages) or set(stages) - {Stage.QUEUE} or stages
    stage = max(sorted(stages if finding.of_the_queue else roots), key=lambda each: rises[each])
    if case.calls and (stage is Stage.NETWORK or finding.kind.startswith("network")):
        stage = Stage.NETWORK
        symptom, evidence, replica = _on_the_link(case, case.calls)
    else:
        symptom, evidence, replica = _in_the_service(case, stage, stages)

    instance = replica.instance if replica else None
    if finding.instance is not None:
        instance = finding.instance or None
    facts = [symptom, finding.fact]
    if replica and replica.instance == instance:
        evidence += _replica_evidence(replica)
        shares = percent(replica.slow_share), percent(replica.others_slow_share)
        facts[1] = facts[1] or "{} of its requests are slow, against {} elsewhere".format(*shares)

    title, advice = KINDS[finding.kind]
    where = "service code" if stage is Stage.OTHER else f"{stage} stage"
    title = finding.title or title.format(stage=where)
    place = f"on replica {instance} of" if instance else "in"
    return Cause(
        service=service,
        instance=instance,
        stage=stage,
        kind=finding.kind,
        title=placed(title, service, instance),
        summary=f"{title} {place} {service}: {', and '.join(filter(None, facts))}.",
        advice=advice,
        score=score,
        evidence=[*finding.evidence, *evidence],
    )


def _on_the_link(case: Case, calls: Contrast) -> Symptom:
    caller, callee = calls.during[["caller", "callee"]].iloc[0]
    gap = most_telling(calls, "gap_ms", f"time between {caller} and {callee}")
    fact = f"calls from {caller} to {callee} lose {against_normal(gap)} on the way"
    end = "callee_instance" if case.suspect.service == callee else "caller_instance"
    return fact, [gap], standout(mark_slow(calls, "gap_ms", "caller"), end)


def _in_the_service(case: Case, stage: Stage, stages: Collection[Stage]) -> Symptom:
    view = case.view
    rows = view.rows if view.measured else Contrast(case.normal[:0], case.during)
    whole, replica = most_telling(rows, "time_ms", view.name), case.standout(stages)
    if stage is Stage.OTHER or (case.shares[stage] == 1 and view.of_tokens):
        return said(whole), [whole], replica
    slow = case.slow_in({stage})
    slow = slow if slow.any() else case.counted
    usual_ms, spent_ms = (
        float(case.mean(total(each, {stage}), slow)) for each in (case.usual_ms, case.actual_ms)
    )
    what = f"Mean time of slow requests in the {stage} stage"
    in_stage = figure(what, usual_ms if view.measured else None, spent_ms, "ms", int(slow.sum()))
    fact = f"slow requests spend {against_normal(in_stage)} in the {stage} stage"
    return (
        fact + (" before their first token" if view.of_tokens else ""),
        [in_stage, whole],
        replica,
    )


def _replica_evidence(replica: Standout) -> list[Evidence]:
    return [
        figure(f"Slow requests on {where}", None, share, "%", samples)
        for where, share, samples in (
            (replica.instance, replica.slow_share, replica.samples),
            ("the other replicas", replica.others_slow_share, replica.others_samples),
        )
    ]
