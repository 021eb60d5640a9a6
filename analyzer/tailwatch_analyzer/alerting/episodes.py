"""One slowdown breaks many rules in many services. An episode gathers them, so it pages once.

Every episode is stored as a spike. One in which a rule reaches the alert phase is also an incident.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from tailwatch_analyzer.detection.detector import ServiceKey
from tailwatch_analyzer.detection.excursion import CALM_S, Excursion, Phase

JOIN_S = 30  # Effects reach the services of one call graph within this of each other.

FRESH_S = 30  # Data older than this is history that is being caught up on...
CATCH_UP_S = 5  # ...and the end of its incident may be in the next export.
TOO_OLD_S = 3600


@dataclass(eq=False)
class Episode:
    environment: str
    excursions: dict[object, Excursion] = field(default_factory=dict)
    spike_id: int | None = None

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

    def is_worth_a_page(self, now_s: float, incident_since_s: float) -> bool:
        age_s = now_s - self.last_data_s
        caught_up = age_s < FRESH_S or now_s - incident_since_s >= CATCH_UP_S
        return bool(self.alerts) and not self.ended and caught_up and age_s < TOO_OLD_S


class Episodes:
    def __init__(
        self, connected: Callable[[ServiceKey], set[str]], still_open: Iterable[Episode] = ()
    ) -> None:
        self.open = list(still_open)
        self._connected = connected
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
            if episode.ended:
                self.open.remove(episode)
                self._leftovers |= {k for k, each in episode.excursions.items() if not each.ended}
            elif episode.alerts:
                episode.excursions = {
                    key: each
                    for key, each in episode.excursions.items()
                    if each.phase is Phase.ALERT or not each.ended
                }
        return list(changed)

    def _home_of(self, excursion: Excursion) -> Episode:
        for episode in self.open:
            if excursion.key in episode.excursions:
                return episode
        services = self._connected(excursion.signal[:2])
        for episode in self.open:
            # A backlog can hold an episode's end and the next one's start at once.
            reach_s = CALM_S[Phase.SPIKE] if episode.ended else JOIN_S
            overlaps = (
                excursion.onset_s <= episode.last_slow_s + reach_s
                and episode.onset_s <= excursion.last_slow_s + reach_s
            )
            same_place = episode.environment == excursion.signal.environment
            if overlaps and same_place and not services.isdisjoint(episode.services):
                return episode
        self.open.append(Episode(excursion.signal.environment))
        return self.open[-1]
