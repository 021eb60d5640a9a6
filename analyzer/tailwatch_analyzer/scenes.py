"""Gathers from the store what an explanation needs."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd

from tailwatch.api import Explanation
from tailwatch.conventions import NS_PER_S
from tailwatch_analyzer.alerting.episodes import Episode
from tailwatch_analyzer.detection.signals import ALL_ROUTES, OTHER_ROUTES, Signal
from tailwatch_analyzer.diagnosis.explain import explain
from tailwatch_analyzer.diagnosis.histograms import without_traces
from tailwatch_analyzer.diagnosis.placement import Replica
from tailwatch_analyzer.diagnosis.resources import SPARSE_REACH_NS, is_from_histograms
from tailwatch_analyzer.diagnosis.scene import Contrast, Scene
from tailwatch_analyzer.hardware import gauges_under
from tailwatch_analyzer.histograms.requests import histogram_requests
from tailwatch_analyzer.moments import at_ns, unix_ns
from tailwatch_store.control.database import Control
from tailwatch_store.control.models import Action, Spike
from tailwatch_store.queries import Telemetry, Window
from tailwatch_store.queries.samples import calls, sample

LONGEST_S = 300  # Of a long incident, the latest part is explained.
GUARD_S = 2  # A fault begins a little before the first slow request ends.

# "Normal" is the shortest of these periods before the spike that has enough requests.
LOOKBACKS_S = (600, 6 * 3600, 7 * 86400)
ENOUGH_REQUESTS = 300
MOST_READINGS = 1000  # Of each gauge.

NOT_OF_ROUTES = ("link_gap", "slo")  # The measures whose subject is no route.


@dataclass(frozen=True)
class Question:
    """What is to be explained, whether an alert or a person asks."""

    environment: str
    slow: list[str]  # The services that were found slow, the foremost first.
    services: Collection[str]  # Those in which the cause may lie.
    during: Window
    normals: Sequence[Window]  # The first of them that has enough requests is used.
    spikes: Sequence[Window] = ()  # Left out of what is normal.
    routes: Mapping[str, Collection[str]] = field(default_factory=dict)  # Where not all count.


def explained(
    telemetry: Telemetry, control: Control, episode: Episode, services: Collection[str]
) -> Explanation:
    to_ns = _end_ns(control, episode)
    during = Window(max(episode.onset_s * NS_PER_S, to_ns - LONGEST_S * NS_PER_S), to_ns)
    # A fault that begins during an incident is set against that incident.
    earliest_ns = episode.elder.onset_s * NS_PER_S if episode.elder else 0
    normals = periods_before(episode.onset_s * NS_PER_S, earliest_ns)
    spikes = _spikes(control, episode.environment, services, normals[-1], _lineage(episode))
    routes = _broken_routes(episode)
    question = Question(
        episode.environment, episode.services, services, during, normals, spikes, routes
    )
    return answer(telemetry, question)


def explained_window(
    telemetry: Telemetry,
    control: Control,
    environment: str,
    service: str,
    during: Window,
    normal: Window | None = None,
) -> Explanation:
    """Why the service, or something that it calls, was slower than in `normal` or just before."""
    services = called_by(telemetry, environment, service, during)
    normals = [normal] if normal else periods_before(during.from_ns)
    spikes = [] if normal else _spikes(control, environment, services, normals[-1])
    return answer(telemetry, Question(environment, [service], services, during, normals, spikes))


def periods_before(onset_ns: int, earliest_ns: int = 0) -> list[Window]:
    to_ns = onset_ns - GUARD_S * NS_PER_S
    return [Window(max(to_ns - each * NS_PER_S, earliest_ns), to_ns) for each in LOOKBACKS_S]


def called_by(telemetry: Telemetry, environment: str, service: str, window: Window) -> set[str]:
    """The service itself, and all that its requests reach."""
    pairs = calls(telemetry, environment, window)
    found = {service}
    while further := {callee for caller, callee in pairs if caller in found} - found:
        found |= further
    return found


def answer(telemetry: Telemetry, question: Question) -> Explanation:
    scene = gather(telemetry, question)
    explanation = explain(scene)
    if is_from_histograms(scene, explanation.service):
        return without_traces(scene, explanation)
    return explanation


def gather(telemetry: Telemetry, question: Question) -> Scene:
    environment, services, during = question.environment, question.services, question.during
    foremost, spikes = question.slow[0], question.spikes

    slow = sample(telemetry, telemetry.requests, environment, services, during).to_pandas()
    counted = histogram_requests(telemetry, environment, foremost, during)
    # Traces tell more, but only where they stand for most of the service's requests.
    own = slow[slow["service"] == foremost]
    traced = counted.empty or own["weight"].sum() > 2 * counted["weight"].sum()
    slow = slow if traced else counted

    for normal in question.normals:
        if traced:
            found = sample(telemetry, telemetry.requests, environment, services, normal, spikes)
            usual = found.to_pandas()
        else:
            usual = histogram_requests(telemetry, environment, foremost, normal, spikes)
        if (usual["service"] == foremost).sum() >= ENOUGH_REQUESTS:
            break

    requests = Contrast(usual, slow).map(lambda rows: _on_routes(rows, question.routes))
    links = Contrast(
        sample(telemetry, telemetry.links, environment, services, normal, spikes).to_pandas(),
        sample(telemetry, telemetry.links, environment, services, during).to_pandas(),
    )

    replicas = {
        Replica(*row)
        for rows in (usual, slow)
        for row in rows[list(Replica._fields)].fillna("").drop_duplicates().to_numpy()
    }

    def gauges_in(window: Window) -> pd.DataFrame:
        step_ns = max((window.to_ns - window.from_ns) // MOST_READINGS, NS_PER_S)
        return gauges_under(telemetry, replicas, window, step_ns)

    calm = gauges_in(question.normals[0])
    for spike in spikes:
        calm = calm[~calm["time_ns"].between(*spike)]
    gauges = Contrast(calm, gauges_in(Window(during.from_ns, during.to_ns + SPARSE_REACH_NS)))
    return Scene(question.slow, during.to_ns, requests, links, gauges)


def _end_ns(control: Control, episode: Episode) -> int:
    """A fix hides the evidence of the fault, so what follows it counts only if it is new."""
    first_onsets_s: dict[Signal, int] = {}
    for each in sorted(episode.deciding, key=lambda each: each.onset_s):
        first_onsets_s.setdefault(each.signal, each.onset_s)
    newest_ns = (max(first_onsets_s.values()) + 1) * NS_PER_S
    with control.read() as records:
        incident = records.get(Spike, episode.spike_id).incident if episode.spike_id else None
        taken = records.newest(Action, incident_id=incident.id) if incident else []
        fixes_ns = [unix_ns(action.applied_at) for action in taken if action.status == "applied"]
    end_s = min(episode.last_slow_s + 1, episode.overtaken_s or episode.last_slow_s + 1)
    return min([end_s * NS_PER_S, *(ns for ns in fixes_ns if ns > newest_ns)])


def _spikes(
    control: Control,
    environment: str,
    services: Collection[str],
    window: Window,
    but: Collection[int | None] = (),
) -> list[Window]:
    with control.read() as records:
        return [
            Window(
                unix_ns(spike.started_at) - GUARD_S * NS_PER_S,
                unix_ns(spike.ended_at or spike.last_data_at) + NS_PER_S,
            )
            for spike in records.spikes_between(environment, *map(at_ns, window))
            if spike.service in services and spike.id not in but
        ]


def _lineage(episode: Episode | None) -> list[int | None]:
    return [episode.spike_id, *_lineage(episode.elder)] if episode else []


def _broken_routes(episode: Episode) -> dict[str, set[str]]:
    """A slow route with little of the traffic would be lost among the service's healthy ones."""
    routes: dict[str, set[str]] = defaultdict(set)
    for each in episode.deciding:
        if each.signal.measure not in NOT_OF_ROUTES and each.signal.subject != ALL_ROUTES:
            routes[each.signal.service].add(each.signal.subject)
    return {service: broken for service, broken in routes.items() if OTHER_ROUTES not in broken}


def _on_routes(requests: pd.DataFrame, routes: Mapping[str, Collection[str]]) -> pd.DataFrame:
    for service, wanted in routes.items():
        requests = requests[(requests["service"] != service) | requests["route"].isin(wanted)]
    return requests
