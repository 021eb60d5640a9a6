"""One slowdown breaks many rules in many services. An episode gathers them, so it pages once.

Every episode is stored as a spike. One in which a rule reaches the alert phase is also an incident.

A rule that breaks well into an incident may be a late effect of it, or a second fault. It starts a
younger episode, which is explained against the time just before it. If nothing new turns up, the
two are merged; otherwise it pages for itself, so one lasting incident never mutes its neighbours.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from tailwatch.api import Explanation, IncidentType
from tailwatch_analyzer.detection.baseline import READY_AFTER_SAMPLES
from tailwatch_analyzer.detection.excursion import CALM_S, Excursion, Phase
from tailwatch_analyzer.detection.signals import ERRORS, ServiceKey

JOIN_S = 30  # Effects reach the services of one call graph within this of each other.
NEW_FAULT_SCORE = 0.7  # Twice as slow as during the incident so far.


@dataclass(eq=False)
class Episode:
    environment: str
    excursions: dict[object, Excursion] = field(default_factory=dict)
    spike_id: int | None = None
    blame: tuple[str, str | None] | None = None  # The service and stage, once it is explained.
    elder: "Episode | None" = None  # The incident that was open when it began.
    overtaken_s: int | None = None  # When a second fault began. What follows is not its doing.

    @property
    def alerts(self) -> list[Excursion]:
        return [each for each in self.excursions.values() if each.phase is Phase.ALERT]

    @property
    def deciding(self) -> list[Excursion]:
        """Stray spikes in a large system must neither backdate an incident nor keep it open."""
        return self.alerts or list(self.excursions.values())

    @property
    def services(self) -> list[str]:
        """The one that broke the most rules first."""
        counts = Counter(each.signal.service for each in self.deciding)
        return [service for service, _ in counts.most_common()]

    @property
    def type(self) -> IncidentType:
        only_errors = all(each.signal.measure == ERRORS for each in self.deciding)
        return IncidentType.ERRORS if only_errors else IncidentType.LATENCY

    @property
    def onset_s(self) -> int:
        return min(each.onset_s for each in self.deciding)

    @property
    def last_slow_s(self) -> int:
        return max(each.last_slow_s for each in self.deciding)

    @property
    def last_data_s(self) -> int:
        return max(each.last_data_s for each in self.deciding)

    @property
    def ended(self) -> bool:
        return all(each.ended for each in self.deciding)

    @property
    def tentative(self) -> bool:
        """It is not stored until it has proved to be more than a part of its elder."""
        return self.elder is not None and self.spike_id is None

    def overtake_elder(self) -> None:
        if self.elder:
            self.elder.overtaken_s = self.elder.overtaken_s or self.onset_s

    def is_a_new_fault(self, explanation: Explanation) -> bool:
        assert self.elder is not None
        if self.elder.ended and self.last_slow_s > self.elder.last_slow_s + JOIN_S:
            return True
        if not explanation.causes or explanation.causes[0].score < NEW_FAULT_SCORE:
            return False
        cause = explanation.causes[0]
        # The incident so far is a short reference, and may hardly have seen this service or link.
        measured = any(each.normal is not None for each in cause.evidence if each.unit == "ms")
        if not measured or explanation.normal.requests < READY_AFTER_SAMPLES:
            return False
        worsened = any(each.rule.worsening for each in self.alerts)
        return worsened or (cause.service, cause.stage) != self.elder.blame


class Episodes:
    def __init__(
        self, connected: Callable[[ServiceKey], set[str]], still_open: Iterable[Episode] = ()
    ) -> None:
        self._connected = connected
        self.open: list[Episode] = []
        for episode in sorted(still_open, key=lambda each: each.onset_s):
            first = min(episode.deciding, key=lambda each: each.onset_s)
            episode.elder = next((each for each in self._near(first) if each.alerts), None)
            episode.overtake_elder()
            self.open.append(episode)
        # Spikes that outlived the incident they were part of. They are not news.
        self._leftovers: set[object] = set()

    def absorb(self, excursions: Iterable[Excursion]) -> list[Episode]:
        """Return the episodes that changed. Those that ended are no longer in `open`."""
        changed: dict[Episode, None] = {}
        for excursion in sorted(excursions, key=lambda each: each.onset_s):
            if excursion.key in self._leftovers and excursion.phase is not Phase.ALERT:
                if excursion.ended:
                    self._leftovers.remove(excursion.key)
                continue
            self._leftovers.discard(excursion.key)
            episode = self._home_of(excursion)
            episode.excursions[excursion.key] = excursion
            changed[episode] = None
        for episode in changed:
            self._tidy(episode)
        return list(changed)

    def merge_into_elder(self, episode: Episode) -> None:
        elder = episode.elder
        assert elder is not None
        elder.excursions |= episode.excursions
        for other in self.open:
            other.elder = elder if other.elder is episode else other.elder
        self.open = [each for each in self.open if each not in (episode, elder)] + [elder]
        self._tidy(elder)

    def _tidy(self, episode: Episode) -> None:
        if episode.ended:
            self.open.remove(episode)
            self._leftovers |= {key for key, each in episode.excursions.items() if not each.ended}
        elif episode.alerts:
            episode.excursions = {
                key: each
                for key, each in episode.excursions.items()
                if each.phase is Phase.ALERT or not each.ended
            }

    def _home_of(self, excursion: Excursion) -> Episode:
        for episode in self.open:
            if excursion.key in episode.excursions:
                return episode
        near = self._near(excursion)
        for episode in near:
            again = any(each.key[:2] == excursion.key[:2] for each in episode.alerts)
            if again or not episode.alerts or excursion.onset_s <= episode.onset_s + JOIN_S:
                return episode
        elder = next((each for each in near if not each.tentative), None)
        self.open.append(Episode(excursion.signal.environment, elder=elder))
        return self.open[-1]

    def _near(self, excursion: Excursion) -> list[Episode]:
        """The open episodes of its call graph that overlap it in time, the youngest first."""
        services = self._connected(excursion.signal[:2])

        def overlaps(episode: Episode) -> bool:
            # A backlog can hold an episode's end and the next one's start at once.
            reach_s = CALM_S[Phase.SPIKE] if episode.ended else JOIN_S
            return (
                excursion.onset_s <= episode.last_slow_s + reach_s
                and episode.onset_s <= excursion.last_slow_s + reach_s
            )

        same = (each for each in self.open if each.environment == excursion.signal.environment)
        near = (each for each in same if overlaps(each) and services.intersection(each.services))
        return sorted(near, key=lambda each: -each.onset_s)
