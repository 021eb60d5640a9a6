"""All the watches, and what they show about services and how these call each other."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tailwatch_analyzer.detection.baseline import Baseline
from tailwatch_analyzer.detection.excursion import Excursion
from tailwatch_analyzer.detection.signals import ALL_ROUTES, OTHER_ROUTES, Samples, Signal
from tailwatch_analyzer.detection.watch import Watch

ServiceKey = tuple[str, str]  # Environment and full name.

MAX_SIGNALS_PER_SERVICE = 400  # Past this, routes share one signal: their names may hold ids.
MAX_SIGNALS = 50_000  # Past this, new services are stored but not watched.

LAPSE_S = 300  # A route that alone has been silent for this long no longer holds an alert open.
LONGEST_ADVANCE_S = 15  # More than this between two exports was silence for the whole service.
SILENT_S = 60


class Detector:
    def __init__(
        self, slo_ms: Callable[[str], Mapping[float, float]], saved: Mapping[Any, dict[str, Any]]
    ) -> None:
        """`slo_ms` gives a service's limits by percentile. `saved` is from `take_changes`."""
        self.services: dict[ServiceKey, dict[Signal, Watch]] = defaultdict(dict)
        self._slo_ms = slo_ms
        self._neighbours: dict[ServiceKey, set[str]] = defaultdict(set)
        self._heard_s: dict[ServiceKey, int] = {}
        self._signals = 0
        self._changed: set[Watch] = set()
        for key, state in saved.items():
            signal = Signal(*key)
            self._add(Watch.load(signal, slo_ms(signal.service), state))

    def observe(self, series: Iterable[tuple[Signal, Samples]], now_s: int) -> list[Excursion]:
        """Return the excursions that began, went on or ended."""
        moved: list[Excursion] = []
        heard: set[ServiceKey] = set()
        for signal, samples in series:
            if watch := self._watch_for(signal):
                moved += watch.observe(samples, now_s)
                self._changed.add(watch)
                heard.add(signal[:2])
        for service in heard:
            advance_s = min(max(now_s - self._heard_s.get(service, now_s), 0), LONGEST_ADVANCE_S)
            self._heard_s[service] = now_s
            for watch in self.services[service].values():
                if lapsed := watch.lapse(advance_s, LAPSE_S):
                    moved += lapsed
                    self._changed.add(watch)
        return moved

    def drop_outdated_rules(self) -> list[Excursion]:
        """End the excursions against SLOs that the config has since changed or removed."""
        ended = []
        for watches in self.services.values():
            for watch in (each for each in watches.values() if each.signal.subject == ALL_ROUTES):
                self._changed.add(watch)
                for lane in watch.lanes:
                    ended += lane.close(
                        [k for k, v in lane.open.items() if v.rule not in watch.slo]
                    )
        return ended

    def accept(self, services: Iterable[ServiceKey], now_s: int) -> list[Excursion]:
        """Learn these services anew."""
        watches = {
            watch
            for service in services
            for signal, watch in self.services[service].items()
            if not self.is_promised(signal, now_s)
        }
        self._changed |= watches
        return [excursion for watch in watches for excursion in watch.forget()]

    def is_promised(self, signal: Signal, now_s: int) -> bool:
        """An SLO cannot be accepted away, unless its service is gone."""
        silent_s = now_s - self.services[signal[:2]][signal].newest_s
        return signal.subject == ALL_ROUTES and silent_s <= SILENT_S

    def connected(self, service: ServiceKey) -> set[str]:
        """The services that calls lead to from this one, in either direction, and itself."""
        environment, name = service
        found, frontier = {name}, [name]
        while frontier:
            new = self._neighbours.get((environment, frontier.pop()), set()) - found
            found |= new
            frontier += new
        return found

    def usual(self, service: ServiceKey) -> Baseline | None:
        """The baseline of all the service's routes together, or None while it is learning."""
        ready = [
            watch.baseline
            for signal, watch in self.services[service].items()
            if signal.measure == "duration" and watch.baseline.ready_at(watch.newest_s)
        ]
        return Baseline.merged(ready) if ready else None

    def take_changes(self) -> dict[Signal, dict[str, Any]]:
        """The state of each watch that has changed since the last call."""
        changed, self._changed = self._changed, set()
        return {watch.signal: watch.dump() for watch in changed}

    def _watch_for(self, signal: Signal) -> Watch | None:
        watches = self.services.get(signal[:2], {})
        of_a_route = signal.measure != "link_gap" and signal.subject != ALL_ROUTES
        if of_a_route and len(watches) >= MAX_SIGNALS_PER_SERVICE and signal not in watches:
            signal = signal._replace(subject=OTHER_ROUTES)
        if signal in watches:
            return watches[signal]
        if self._signals >= MAX_SIGNALS:
            return None
        return self._add(Watch(signal, self._slo_ms(signal.service)))

    def _add(self, watch: Watch) -> Watch:
        environment, service, measure, caller = watch.signal
        self.services[environment, service][watch.signal] = watch
        self._signals += 1
        if measure == "link_gap":
            self._neighbours[environment, service].add(caller)
            self._neighbours[environment, caller].add(service)
        return watch
