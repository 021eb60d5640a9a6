"""The explanation of a spike: ranked causes, and the detail of the service that is blamed."""

from tailwatch.api import Example, Explanation, StageChange
from tailwatch.conventions import Stage
from tailwatch_analyzer.diagnosis.breakdown import MOST_EXAMPLES, replica_changes, stage_changes
from tailwatch_analyzer.diagnosis.causes import find_causes
from tailwatch_analyzer.diagnosis.scene import Contrast, Scene
from tailwatch_analyzer.diagnosis.tails import rare_tail
from tailwatch_analyzer.moments import at_ns
from tailwatch_analyzer.percentiles import latency_of
from tailwatch_analyzer.wording import percent


def explain(scene: Scene) -> Explanation:
    causes = find_causes(scene)
    if tail := None if causes else rare_tail(scene):
        causes = [tail.cause]
    service = causes[0].service if causes else scene.services[0]
    requests = scene.requests.where(service=service)
    stages, examples = stage_changes(tail.requests if tail else requests)
    if causes and causes[0].stage is Stage.NETWORK:
        examples = _slow_calls(scene.links, service, examples) or examples
    return Explanation(
        service=service,
        summary=causes[0].summary if causes else _cannot_tell(service, requests, stages),
        causes=causes,
        normal=latency_of(requests.normal),
        during=latency_of(requests.during),
        stages=stages,
        replicas=replica_changes(requests),
        examples=examples,
    )


def _slow_calls(links: Contrast, service: str, rivals: list[Example]) -> list[Example]:
    """Time that is lost between two services does not show in the requests of the callee."""
    if any(each.stage is Stage.NETWORK for each in rivals):
        return []
    calls = links.during[links.during[["caller", "callee"]].eq(service).any(axis=1)]
    return [
        Example(
            trace_id=call["trace_id"],
            instance=call["callee_instance" if call["callee"] == service else "caller_instance"],
            route=f"{call['caller']} to {call['callee']}",
            start_time=at_ns(call["start_ns"]),
            duration_ms=call["caller_ms"],
            stage=Stage.NETWORK,
        )
        for call in calls.dropna(subset="gap_ms")
        .sort_values("gap_ms", ascending=False)
        .drop_duplicates("trace_id")
        .head(MOST_EXAMPLES)
        .to_dict("records")
    ]


def _cannot_tell(service: str, requests: Contrast, stages: list[StageChange]) -> str:
    reason = (
        "no part of it is clearly slower than before"
        if len(requests.normal)
        else "it has no normal period to compare with"
    )
    sentence = f"Cannot tell why {service} is slow: {reason}."
    largest = max(stages, key=lambda change: change.slow_ms, default=None)
    if largest is None or largest.stage is Stage.OTHER or not largest.slow_ms:
        return sentence
    share = percent(largest.slow_ms / sum(change.slow_ms for change in stages))
    return f"{sentence} Its slow requests spend {share} of their time in the {largest.stage} stage."
