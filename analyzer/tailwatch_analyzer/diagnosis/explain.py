"""The explanation of a spike: ranked causes, and the detail of the service that is blamed."""

from tailwatch.api import Explanation, StageChange
from tailwatch.conventions import Stage
from tailwatch_analyzer.diagnosis.breakdown import replica_changes, stage_changes
from tailwatch_analyzer.diagnosis.causes import describe
from tailwatch_analyzer.diagnosis.scene import Contrast, Scene
from tailwatch_analyzer.diagnosis.suspects import rank_suspects
from tailwatch_analyzer.percentiles import latency_of
from tailwatch_analyzer.wording import percent

LEAST_SCORE = 0.1  # About 10% slower, which healthy services do by themselves.
RIVAL_SHARE = 0.3  # A lesser cause is listed if it has this share of the best one's score.
MOST_CAUSES = 3


def explain(scene: Scene) -> Explanation:
    suspects = rank_suspects(scene)[:MOST_CAUSES]
    bar = max(LEAST_SCORE, suspects[0].score * RIVAL_SHARE) if suspects else LEAST_SCORE
    suspects = [suspect for suspect in suspects if suspect.score >= bar]
    services = [suspect.service for suspect in suspects] or scene.services[:1]
    breakdowns = {name: stage_changes(scene.requests.where(service=name)) for name in services}
    causes = [describe(scene, suspect, breakdowns[suspect.service][0]) for suspect in suspects]

    service = services[0]
    requests = scene.requests.where(service=service)
    stages, examples = breakdowns[service]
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
