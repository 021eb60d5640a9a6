"""All the watches, and what they show about services and how these call each other."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

from tailwatch_analyzer.detection.baseline import Baseline
from tailwatch_analyzer.detection.excursion import Excursion
from tailwatch_analyzer.detection.signals import (
    ALL_ROUTES,
    OTHER_ROUTES,
    Samples,
    Signal,
    split_into_signals,
)
from tailwatch_analyzer.detection.watch import Watch

ServiceKey = tuple[str, str]  # Environment and name.

MAX_SIGNALS_PER_SERVICE = 400  # Past this, routes share one signal: their names may hold ids.
MAX_SIGNALS = 50_000  # Past this, new services are stored but not watched.
LAPSE_S = 300  # A route that alone has been silent for this long no longer holds an alert open.


class Detector:
    def __init__(
        self, slo_ms: Mapping[str, Mapping[int, float]], saved: Mapping[Any, dict[str, Any]]
    ) -> None:
        """`slo_ms` has limits by service and percentile. `saved` is from `take_changes`."""
        self.services: dict[ServiceKey, dict[Signal, Watch]] = defaultdict(dict)
        self._slo_ms = slo_ms
        self._neighbours: dict[ServiceKey, set[str]] = defaultdict(set)
        self._signals = 0
        self._changed: set[Watch] = set()
        for key, state in saved.items():
            signal = Signal(*key)
            self._add(Watch.load(signal, slo_ms.get(signal.service, {}), state))

    def observe(self, requests: pa.Table, links: pa.Table, now_s: int) -> list[Excursion]:
        """Return the excursions that began, went on or ended."""
        moved: list[Excursion] = []
        heard: set[Watch] = set()
        busy_s: Counter[ServiceKey] = Counter()
        for signal, samples in split_into_signals(requests, links, list(self._slo_ms), now_s):
            if watch := self._watch_for(signal):
                moved += watch.observe(samples)
                heard.add(watch)
                busy_s[signal[:2]] = max(busy_s[signal[:2]], _distinct_seconds(samples))
        self._changed |= heard
        for service, seconds in busy_s.items():
            for watch in self.services[service].values():
                if watch.open and watch not in heard:
                    watch.missed_s += seconds
                    if watch.missed_s >= LAPSE_S:
                        moved += watch.close(list(watch.open))
                        self._changed.add(watch)
        return moved

    def drop_outdated_rules(self) -> list[Excursion]:
        """End the excursions against SLOs that the config has since changed or removed."""
        ended = []
        for watches in self.services.values():
            for signal, watch in watches.items():
                if signal.subject == ALL_ROUTES:
                    rules = watch.rules_at(watch.newest_s)
                    stale = [name for name, past in watch.open.items() if past.rule not in rules]
                    ended += watch.close(stale)
                    self._changed.add(watch)
        return ended

    def accept(self, signals: Iterable[Signal]) -> list[Excursion]:
        """Learn these signals anew. SLOs are promises, so they stay as they are."""
        watches = {self.services[s[:2]][s] for s in signals if s.subject != ALL_ROUTES}
        self._changed |= watches
        return [excursion for watch in watches for excursion in watch.forget()]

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
        crowded = len(watches) >= MAX_SIGNALS_PER_SERVICE and signal.subject != ALL_ROUTES
        if crowded and signal not in watches:
            signal = signal._replace(subject=OTHER_ROUTES)
        if signal in watches:
            return watches[signal]
        if self._signals >= MAX_SIGNALS:
            return None
        return self._add(Watch(signal, self._slo_ms.get(signal.service, {})))

    def _add(self, watch: Watch) -> Watch:
        environment, service, measure, caller = watch.signal
        self.services[environment, service][watch.signal] = watch
        self._signals += 1
        if measure == "link_gap" and caller != OTHER_ROUTES:
            self._neighbours[environment, service].add(caller)
            self._neighbours[environment, caller].add(service)
        return watch


def _distinct_seconds(samples: Samples) -> int:
    return 1 + int((samples.second[1:] != samples.second[:-1]).sum())
