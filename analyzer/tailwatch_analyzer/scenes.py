"""Gathers from the store what an explanation needs."""

from collections import defaultdict
from collections.abc import Collection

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
from tailwatch_store.queries.samples import sample

LONGEST_S = 300  # Of a long incident, the latest part is explained.
GUARD_S = 2  # A fault begins a little before the first slow request ends.

# "Normal" is the shortest of these periods before the spike that has enough requests.
LOOKBACKS_S = (600, 6 * 3600, 7 * 86400)
ENOUGH_REQUESTS = 300
MOST_READINGS = 1000  # Of each gauge.


def explained(
    telemetry: Telemetry, control: Control, episode: Episode, services: Collection[str]
) -> Explanation:
    scene = gather(telemetry, control, episode, services)
    explanation = explain(scene)
    if is_from_histograms(scene, explanation.service):
        return without_traces(scene, explanation)
    return explanation


def gather(
    telemetry: Telemetry, control: Control, episode: Episode, services: Collection[str]
) -> Scene:
    environment = episode.environment
    to_ns = _end_ns(control, episode)
    during = Window(max(episode.onset_s * NS_PER_S, to_ns - LONGEST_S * NS_PER_S), to_ns)
    calm_until_ns = (episode.onset_s - GUARD_S) * NS_PER_S
    # A fault that begins during an incident is set against that incident.
    earliest_ns = episode.elder.onset_s * NS_PER_S if episode.elder else 0

    slow = sample(telemetry, telemetry.requests, environment, services, during).to_pandas()
    counted = histogram_requests(telemetry, environment, episode.services[0], during)
    # Traces tell more, but only where they stand for most of the service's requests.
    own = slow[slow["service"] == episode.services[0]]
    traced = counted.empty or own["weight"].sum() > 2 * counted["weight"].sum()
    slow = slow if traced else counted

    for lookback_s in LOOKBACKS_S:
        normal = Window(max(calm_until_ns - lookback_s * NS_PER_S, earliest_ns), calm_until_ns)
        spikes = _other_spikes(control, episode, services, normal)
        if traced:
            found = sample(telemetry, telemetry.requests, environment, services, normal, spikes)
            usual = found.to_pandas()
        else:
            usual = histogram_requests(telemetry, environment, episode.services[0], normal, spikes)
        if (usual["service"] == episode.services[0]).sum() >= ENOUGH_REQUESTS:
            break

    requests = Contrast(usual, slow).map(lambda rows: _on_broken_routes(rows, episode))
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

    calm = gauges_in(Window(calm_until_ns - LOOKBACKS_S[0] * NS_PER_S, calm_until_ns))
    for spike in spikes:
        calm = calm[~calm["time_ns"].between(*spike)]
    gauges = Contrast(calm, gauges_in(Window(during.from_ns, to_ns + SPARSE_REACH_NS)))
    return Scene(episode.services, to_ns, requests, links, gauges)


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


def _other_spikes(
    control: Control, episode: Episode, services: Collection[str], window: Window
) -> list[Window]:
    with control.read() as records:
        return [
            Window(
                unix_ns(spike.started_at) - GUARD_S * NS_PER_S,
                unix_ns(spike.ended_at or spike.last_data_at) + NS_PER_S,
            )
            for spike in records.spikes_between(episode.environment, *map(at_ns, window))
            if spike.service in services and spike.id not in _lineage(episode)
        ]


def _lineage(episode: Episode | None) -> list[int | None]:
    return [episode.spike_id, *_lineage(episode.elder)] if episode else []


def _on_broken_routes(requests: pd.DataFrame, episode: Episode) -> pd.DataFrame:
    """A slow route with little of the traffic would be lost among the service's healthy ones."""
    routes: dict[str, set[str]] = defaultdict(set)
    for each in episode.deciding:
        if each.signal.measure != "link_gap":
            routes[each.signal.service].add(each.signal.subject)
    for service, broken in routes.items():
        broken.discard(ALL_ROUTES)
        if broken and OTHER_ROUTES not in broken:
            requests = requests[(requests["service"] != service) | requests["route"].isin(broken)]
    return requests
