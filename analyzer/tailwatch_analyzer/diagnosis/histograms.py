"""Holds an explanation to what histograms can show, and adds what the server's gauges did."""

from collections.abc import Iterator

from tailwatch.api import Cause, Explanation
from tailwatch.conventions import Metric, Stage
from tailwatch_analyzer.diagnosis.resources import gauges_of
from tailwatch_analyzer.diagnosis.scene import Scene
from tailwatch_analyzer.wording import milliseconds

# For each gauge: the least rise that is worth telling, and how it is told.
REMARKS = {
    Metric.REPLICA_WAITING: (
        1,
        "{during:.0f} requests are waiting (normally {normal:.0f}; a stand-in for GPU queue depth)",
    ),
    Metric.REPLICA_KV_CACHE: (0.25, "the KV cache is {during:.0%} full (normally {normal:.0%})"),
    Metric.GPU_THROTTLED: (0.5, "power or heat is throttling its GPU"),
}
NO_TRACES = (
    "It sends only histograms, which show where but not why. Check what changed when it began, "
    "and have it send traces to see single requests."
)


def without_traces(scene: Scene, explanation: Explanation) -> Explanation:
    causes = [_refined(scene, cause) for cause in explanation.causes]
    staged = any(change.stage is not Stage.OTHER for change in explanation.stages)
    return explanation.model_copy(
        update={
            "summary": causes[0].summary if causes else explanation.summary,
            "causes": causes,
            "stages": explanation.stages if staged else [],
            "examples": [],
        }
    )


def _refined(scene: Scene, cause: Cause) -> Cause:
    remarks = list(_remarks(scene, cause))
    title, summary = cause.title, cause.summary
    if cause.kind == "unknown" and cause.stage is Stage.OTHER:
        where = f"replica {cause.instance} of {cause.service}" if cause.instance else cause.service
        title = f"Slow {'replica of ' if cause.instance else 'requests in '}{cause.service}"
        change = cause.evidence[0]
        usual = "" if change.normal is None else f" (normally {milliseconds(change.normal)})"
        summary = (
            f"Cannot tell why {where} is slow: it sends only latency histograms. "
            f"{change.what} is about {milliseconds(change.during)}{usual}."
        )
    if remarks:
        summary += f" Meanwhile {', and '.join(remarks)}."
    advice = NO_TRACES if cause.kind == "unknown" else cause.advice
    return cause.model_copy(update={"title": title, "summary": summary, "advice": advice})


def _remarks(scene: Scene, cause: Cause) -> Iterator[str]:
    gauges = gauges_of(scene, cause.service, cause.instance, ())
    for metric, (least_rise, wording) in REMARKS.items():
        reading = gauges.risen(metric, by=least_rise)
        if reading and reading.during >= 1.5 * reading.normal and reading.fact not in cause.summary:
            yield wording.format(during=reading.during, normal=reading.normal)
