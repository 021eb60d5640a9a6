"""Explains episodes and stored windows. Known spikes are left out of what counts as normal."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection
from functools import cache

from tailwatch.api import Explanation
from tailwatch.conventions import NS_PER_S
from tailwatch.errors import NotFound
from tailwatch_analyzer.alerting.episodes import Episode
from tailwatch_analyzer.detection.signals import OTHER_ROUTES
from tailwatch_analyzer.gathering import GUARD_S, Normal, Question, answer
from tailwatch_analyzer.moments import at_ns, unix_ns
from tailwatch_analyzer.windows import checked, explained_between, explained_worst
from tailwatch_store.control.database import Control
from tailwatch_store.control.models import Action, Spike
from tailwatch_store.queries import Telemetry, Window
from tailwatch_store.queries.samples import extent

LONGEST_S = 300  # Of a long incident, the latest part is explained.
SEARCH_S = 3600  # How far back trouble is looked for, when nobody says when it began.

NOT_OF_ROUTES = ("link_gap", "slo")  # The measures whose subject is no route.


def explained(
    telemetry: Telemetry, control: Control, episode: Episode, services: Collection[str]
) -> Explanation:
    environment, onset_ns = episode.environment, episode.onset_s * NS_PER_S
    to_ns = _end_ns(control, episode)
    during = Window(max(onset_ns, to_ns - LONGEST_S * NS_PER_S), to_ns)
    # A fault that begins during an incident is set against that incident.
    earliest_ns = episode.elder.onset_s * NS_PER_S if episode.elder else 0
    spikes = _spikes(control, environment, services, _lineage(episode))
    normal = Normal.before(onset_ns, spikes, earliest_ns)
    routes = _broken_routes(episode)
    return answer(
        telemetry, Question(environment, episode.services, services, during, normal, routes)
    )


def explained_window(
    telemetry: Telemetry,
    control: Control,
    environment: str | None,
    service: str | None,
    during: Window,
    normal: Window | None = None,
) -> Explanation:
    """Why the service, or something that it calls, was slower than in `normal` or just before.

    With no service or no environment named, it finds the troubled one.
    """

    def normal_of(environment: str, services: Collection[str]) -> Normal:
        if normal:
            return Normal([normal], [normal])
        return Normal.before(during.from_ns, _spikes(control, environment, services))

    return explained_between(telemetry, environment, service, during, normal_of)


def explained_range(
    telemetry: Telemetry,
    control: Control,
    environment: str | None,
    service: str | None,
    from_ns: int | None,
    to_ns: int | None,
) -> Explanation:
    """As `explained_window`. It ends with the data, and with no start it finds the worst part."""
    if to_ns is None:
        now_ns = time.time_ns()
        known = extent(telemetry, now_ns) or extent(telemetry)
        if known is None:
            raise NotFound("No requests are stored yet. Send or import some traces.")
        # One sender's clock may be far ahead.
        to_ns = min(known.to_ns, now_ns) if known.from_ns < now_ns else known.to_ns
        to_ns = max(to_ns, (from_ns or 0) + NS_PER_S)
    if from_ns is not None:
        return explained_window(telemetry, control, environment, service, checked(from_ns, to_ns))
    search = checked(max(to_ns - SEARCH_S * NS_PER_S, 0), to_ns)
    return explained_worst(telemetry, environment, service, search)


def _end_ns(control: Control, episode: Episode) -> int:
    """A fix hides the evidence of the fault, so what follows it does not count."""
    with control.read() as records:
        incident = records.get(Spike, episode.spike_id).incident if episode.spike_id else None
        taken = records.newest(Action, incident_id=incident.id) if incident else []
        fixes_ns = [unix_ns(action.applied_at) for action in taken if action.status == "applied"]
    end_s = min(episode.last_slow_s + 1, episode.overtaken_s or episode.last_slow_s + 1)
    began_ns = (episode.onset_s + 1) * NS_PER_S
    return min([end_s * NS_PER_S, *(ns for ns in fixes_ns if ns > began_ns)])


def _spikes(
    control: Control, environment: str, services: Collection[str], but: Collection[int | None] = ()
) -> Callable[[Window], list[Window]]:
    @cache
    def within(window: Window) -> list[Window]:
        with control.read() as records:
            return [
                Window(
                    unix_ns(spike.started_at) - GUARD_S * NS_PER_S,
                    unix_ns(spike.ended_at or spike.last_data_at) + NS_PER_S,
                )
                for spike in records.spikes_between(environment, *map(at_ns, window))
                if spike.service in services and spike.id not in but
            ]

    return within


def _lineage(episode: Episode | None) -> list[int | None]:
    return [episode.spike_id, *_lineage(episode.elder)] if episode else []


def _broken_routes(episode: Episode) -> dict[str, set[str]]:
    """A slow route with little of the traffic would be lost among the service's healthy ones."""
    routes: dict[str, set[str]] = defaultdict(set)
    for each in episode.deciding:
        if each.signal.measure not in NOT_OF_ROUTES:
            routes[each.signal.service].add(each.signal.subject)
    return {service: broken for service, broken in routes.items() if OTHER_ROUTES not in broken}
