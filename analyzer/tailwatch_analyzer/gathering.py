"""Answers a question about a slowdown, from the telemetry that it gathers for it."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pandas as pd

from tailwatch import api
from tailwatch.conventions import NS_PER_MS, NS_PER_S
from tailwatch_analyzer.diagnosis.attributes import distinctions
from tailwatch_analyzer.diagnosis.explain import explain
from tailwatch_analyzer.diagnosis.histograms import without_traces
from tailwatch_analyzer.diagnosis.movers import movers
from tailwatch_analyzer.diagnosis.placement import Replica
from tailwatch_analyzer.diagnosis.resources import SPARSE_REACH_NS, is_from_histograms
from tailwatch_analyzer.diagnosis.scene import Contrast, Scene
from tailwatch_analyzer.diagnosis.trouble import onset_ns, slow_ones
from tailwatch_analyzer.hardware import gauges_under
from tailwatch_analyzer.histograms.requests import histogram_requests
from tailwatch_analyzer.moments import at_ns, unix_ns
from tailwatch_analyzer.particulars import metrics_of, with_attributes
from tailwatch_store.queries import Telemetry, Window
from tailwatch_store.queries.samples import sample
from tailwatch_store.table import Table

GUARD_S = 2  # A fault begins a little before the first slow request ends.

# "Normal" is the shortest of these periods before the spike that has enough requests.
LOOKBACKS_S = (600, 6 * 3600, 7 * 86400)
ENOUGH_REQUESTS = 300
MOST_READINGS = 1000  # Of each gauge.
# Slow requests are set against the spike's other ones if there are so many, else normal ones.
ENOUGH_OTHERS, ENOUGH_OTHERS_SHARE = 20, 0.2

log = logging.getLogger("tailwatch")


@dataclass(frozen=True)
class Normal:
    """Where normal times are found."""

    periods: Sequence[Window]  # The first that has enough requests is used.
    calm: Sequence[Window]  # For metrics: the first that has readings.
    spikes: Callable[[Window], Sequence[Window]] = lambda _: ()  # They are left out.
    telemetry: Telemetry | None = None  # Of its requests, if they are stored apart.

    @classmethod
    def before(
        cls, onset_ns: int, spikes: Callable[[Window], Sequence[Window]], earliest_ns: int = 0
    ) -> "Normal":
        to_ns = onset_ns - GUARD_S * NS_PER_S
        starts_ns = [to_ns - each * NS_PER_S for each in LOOKBACKS_S]
        periods = dict.fromkeys(Window(max(ns, earliest_ns), to_ns) for ns in starts_ns)
        return cls(list(periods), [Window(starts_ns[0], to_ns)], spikes)


@dataclass(frozen=True)
class Question:
    """What is to be explained, whether an alert or a person asks."""

    environment: str
    slow: list[str]  # The services that were found slow, the foremost first.
    services: Collection[str]  # Those in which the cause may lie.
    during: Window
    normal: Normal
    routes: Mapping[str, Collection[str]] = field(default_factory=dict)  # Where not all count.


class Gathered(NamedTuple):
    scene: Scene
    calm: Window  # That of the scene's normal gauges.


def answer(telemetry: Telemetry, question: Question) -> api.Explanation:
    scene, calm = gather(telemetry, question)
    explanation = explain(scene)
    if is_from_histograms(scene, explanation.service):
        explanation = without_traces(scene, explanation)
    requests = scene.requests.where(service=explanation.service)
    ends_ns = scene.requests.normal["end_ns"]
    more = {
        "environment": question.environment,
        "period": _period(question.during),
        "normal_period": _period(Window(ends_ns.min(), ends_ns.max())) if len(ends_ns) else None,
        "examples": [each for each in explanation.examples if _is_kept(telemetry, each)],
    }
    try:
        if len(requests.during):
            slow, is_clear = _slow_ones(requests)
            more["attributes"] = _attributes(telemetry, question, requests, slow)
            if is_clear or explanation.causes:
                readings = _readings(telemetry, question, requests, scene.gauges, calm)
                more["metrics"] = movers(readings, onset_ns(requests.during, slow), scene.end_ns)
    except Exception:
        # Anyone may send any attribute and any metric. None may cost a page its cause.
        log.exception("Cannot compare the attributes and metrics of %r.", explanation.service)
    return explanation.model_copy(update=more)


def _slow_ones(requests: Contrast) -> tuple[pd.Series, bool]:
    """By a token time where that tells: an LLM's longest requests are only its longest answers."""
    both = requests.normal, requests.during
    for column in ("first_token_ms", "per_token_ms"):
        if all(column in rows and rows[column].notna().any() for rows in both):
            normal, during = (
                rows.assign(duration_ms=rows[column].fillna(rows["duration_ms"])) for rows in both
            )
            slow, is_clear = slow_ones(Contrast(normal, during))
            if is_clear:
                return slow, True
    return slow_ones(requests)


def _period(window: Window) -> api.Period:
    return api.Period(start=at_ns(int(window.from_ns)), end=at_ns(int(window.to_ns)))


def gather(telemetry: Telemetry, question: Question) -> Gathered:
    environment, during, normal = question.environment, question.during, question.normal
    foremost, past = question.slow[0], normal.telemetry or telemetry

    def rows(source: Telemetry, table: Table, window: Window, *gaps: Window) -> pd.DataFrame:
        found: pd.DataFrame = sample(
            source, table, environment, question.services, window, gaps
        ).to_pandas()
        return found

    slow = rows(telemetry, telemetry.requests, during)
    counted = histogram_requests(telemetry, environment, foremost, during)
    # Traces tell more, but only where they stand for most of the service's requests.
    own = slow[slow["service"] == foremost]
    traced = counted.empty or own["weight"].sum() > 2 * counted["weight"].sum()
    slow = slow if traced else counted

    for window in normal.periods:
        spikes = normal.spikes(window)
        if traced:
            usual = rows(past, past.requests, window, *spikes)
        else:
            usual = histogram_requests(past, environment, foremost, window, spikes)
        if (usual["service"] == foremost).sum() >= ENOUGH_REQUESTS:
            break

    requests = Contrast(usual, slow).map(lambda each: _on_routes(each, question.routes))
    links = Contrast(
        rows(past, past.links, window, *spikes), rows(telemetry, telemetry.links, during)
    )
    replicas = {
        Replica(*row)
        for each in (usual, slow)
        for row in each[list(Replica._fields)].drop_duplicates().fillna("").to_numpy()
    }

    def gauges_in(window: Window) -> pd.DataFrame:
        step_ns = max((window.to_ns - window.from_ns) // MOST_READINGS, NS_PER_S)
        return gauges_under(telemetry, replicas, window, step_ns)

    for calm in normal.calm:
        at_rest = gauges_in(calm)
        for spike in normal.spikes(calm):
            at_rest = at_rest[~at_rest["time_ns"].between(*spike)]
        if len(at_rest):
            break
    gauges = Contrast(at_rest, gauges_in(_reach(during)))
    return Gathered(Scene(question.slow, during.to_ns, requests, links, gauges), calm)


def _reach(during: Window) -> Window:
    return Window(during.from_ns, min(during.to_ns + SPARSE_REACH_NS, 2**63 - 1))


def _on_routes(requests: pd.DataFrame, routes: Mapping[str, Collection[str]]) -> pd.DataFrame:
    for service, wanted in routes.items():
        requests = requests[(requests["service"] != service) | requests["route"].isin(wanted)]
    return requests


def _is_kept(telemetry: Telemetry, example: api.Example) -> bool:
    """Requests may outlast their spans."""
    start_ns = unix_ns(example.start_time)
    end_ns = start_ns + int(example.duration_ms * NS_PER_MS) + 1000
    return bool(telemetry.spans.files(from_ns=start_ns, to_ns=end_ns))


def _readings(
    telemetry: Telemetry, question: Question, requests: Contrast, gauges: Contrast, calm: Window
) -> Contrast:
    places = ["environment", "service", "pod", "host"]
    replicas = pd.concat([requests.during[places], requests.normal[places]])
    return Contrast(
        metrics_of(telemetry, replicas, gauges.normal, calm, question.normal.spikes(calm)),
        metrics_of(telemetry, replicas, gauges.during, _reach(question.during)),
    )


def _attributes(
    telemetry: Telemetry, question: Question, requests: Contrast, slow: pd.Series
) -> list[api.Distinction]:
    chosen, others = with_attributes(telemetry, requests.during, slow)
    weight = requests.during["weight"]
    if len(others) >= ENOUGH_OTHERS and weight[~slow].sum() >= ENOUGH_OTHERS_SHARE * weight.sum():
        return distinctions(chosen, others)
    past, normal = question.normal.telemetry or telemetry, requests.normal
    _, others = with_attributes(past, normal, pd.Series(False, normal.index))
    if question.normal.telemetry:  # Another recording has other replicas, which is no finding.
        seen = set(others["instance"].dropna())
        if seen and seen.isdisjoint(chosen["instance"]):
            places = chosen.filter(regex=r"instance|(^|\.)(pod|host|node|process|container)\b")
            chosen, others = (
                each.drop(columns=places.columns, errors="ignore") for each in (chosen, others)
            )
    return distinctions(chosen, others)
