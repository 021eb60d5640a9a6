"""All the watches, by service."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np

from tailwatch.config.slos import Slo
from tailwatch_analyzer.detection.baseline import Baseline
from tailwatch_analyzer.detection.calls import Calls
from tailwatch_analyzer.detection.errors import ErrorWatch
from tailwatch_analyzer.detection.excursion import Excursion, Phase
from tailwatch_analyzer.detection.latency import LatencyWatch
from tailwatch_analyzer.detection.promises import PromiseWatch
from tailwatch_analyzer.detection.pulse import Pulse
from tailwatch_analyzer.detection.signals import (
    DURATION,
    ERRORS,
    FIRST_TOKEN,
    LINK_GAP,
    OTHER_ROUTES,
    OWN_TIME,
    SLO,
    STAGES,
    Samples,
    ServiceKey,
    Signal,
)
from tailwatch_analyzer.detection.trend import Trend
from tailwatch_analyzer.detection.watch import Watch

MAX_ROUTES = 200  # Of a service. Past this they share their signals: their names may hold ids.
MAX_SIGNALS = 50_000  # Past this, new ones are stored but not watched; past half, new stages.

LAPSE_S = 300  # A route that alone has been silent for this long no longer holds an alert open.
LONGEST_ADVANCE_S = 15  # More than this between two exports was silence for the whole service.
SILENT_S = 60
LIVE_S = 3600  # Older samples are history, and no sign of life.
SAVE_CALM_EVERY_S = 300  # A crash loses at most this much learning, and no excursion.
ACCOUNTS_FOR_S = 6 * 3600  # An older incident no longer hides the drift of its service's callers.
PULSE = "pulse"


class Detector:
    def __init__(self, slos: Sequence[Slo], saved: Mapping[Any, Any], now_s: int) -> None:
        """`saved` is from `take_changes`."""
        self.services: dict[ServiceKey, dict[Signal, Watch]] = defaultdict(dict)
        self.calls = Calls()
        self.pulses: dict[ServiceKey, Pulse] = {}
        self.listening_since_s = now_s
        self.promises = lru_cache(MAX_SIGNALS)(self._promises)
        self._slos = slos
        self._routes: dict[ServiceKey, set[str]] = defaultdict(set)
        self._generating: set[ServiceKey] = set()
        self._await_answers: set[ServiceKey] | None = None
        self._troubled: dict[ServiceKey, set[Watch]] = defaultdict(set)
        self._heard_s: dict[ServiceKey, int] = {}
        self._signals = 0
        self._unsaved: dict[Watch, float] = {}  # With the time by which each is due.
        self._unsaved_pulses: set[ServiceKey] = set()
        self._born_s: dict[Watch, int] = {}
        for key, state in saved.items():
            signal = Signal(*key)
            if signal.measure == PULSE:
                self.pulses[signal[:2]] = msgspec.convert(state, Pulse)
            else:
                (watch := self._add(signal)).restore(state)
                self._troubled[signal[:2]].add(watch)

    def observe(self, series: Iterable[tuple[Signal, Samples]], now_s: int) -> list[Excursion]:
        """Return the excursions that began, went on or ended."""
        moved: list[Excursion] = []
        live: dict[ServiceKey, bool] = {}
        for signal, samples in series:
            if (watch := self._watch_for(signal, now_s)) is None:
                continue
            service = signal[:2]
            if signal.measure == DURATION and self._waits_for_answers(watch.signal):
                samples = samples._replace(slack_ms=samples.slack_ms + np.inf)
            drifting = _is_drifting(watch)
            if excursions := watch.observe(samples, now_s):
                moved += excursions
                self._troubled[service].add(watch)
                self._unsaved[watch] = 0
            elif _is_drifting(watch) != drifting:
                self._unsaved[watch] = 0
            elif watch not in self._unsaved:
                age_s = now_s - self._born_s.get(watch, 0)
                self._unsaved[watch] = now_s + min(age_s // 10, SAVE_CALM_EVERY_S)
            live[service] = live.get(service) or abs(now_s - watch.newest_s) < LIVE_S
        for service, is_live in live.items():
            moved += self._lapse(service, now_s)
            if is_live:
                self.pulses.setdefault(service, Pulse(now_s)).beat(now_s, self.listening_since_s)
                self._unsaved_pulses.add(service)
        self._excuse_trends(live)
        return moved

    def drop_outdated_rules(self) -> list[Excursion]:
        promised = [each for each in self._watches() if isinstance(each, PromiseWatch)]
        self._unsaved |= dict.fromkeys(promised, 0)
        return [excursion for watch in promised for excursion in watch.drop_outdated_rules()]

    def accept(self, services: Iterable[ServiceKey], now_s: int) -> list[Excursion]:
        """Learn these services anew."""
        ended = []
        for service in services:
            for signal, watch in self.services[service].items():
                if not self.is_promised(signal, now_s):
                    ended += watch.forget()
                    self._unsaved[watch], self._born_s[watch] = 0, now_s
            self.accept_silence(service, now_s)
        return ended

    def accept_drift(self, service: ServiceKey) -> None:
        """Its limits stay, and so does any incident that they have found."""
        for watch, trend in self.trends(service):
            trend.accept()
            self._unsaved[watch] = 0

    def accept_silence(self, service: ServiceKey, now_s: int) -> None:
        if (pulse := self.pulses.get(service)) and now_s - pulse.heard_s > SILENT_S:
            pulse.accepted = True
            self._unsaved_pulses.add(service)

    def is_promised(self, signal: Signal, now_s: int) -> bool:
        """An SLO cannot be accepted away, unless its service is gone."""
        silent_s = now_s - self.services[signal[:2]][signal].newest_s
        return signal.measure == SLO and silent_s <= SILENT_S

    def alerts(self, service: ServiceKey) -> list[Excursion]:
        return [each for watch in self._troubled.get(service, ()) for each in watch.alerts]

    def trends(self, service: ServiceKey) -> Iterator[tuple[Watch, Trend]]:
        for watch in self.services.get(service, {}).values():
            if isinstance(watch, LatencyWatch) and watch.trend:
                yield watch, watch.trend

    def usual(self, service: ServiceKey) -> Baseline | None:
        """The durations of all the service's routes together, or None while it is learning."""
        ready = [
            seen
            for watch in self.services[service].values()
            if isinstance(watch, LatencyWatch)
            and (seen := watch.normal.as_seen)
            and seen.ready_at(watch.newest_s)
        ]
        return Baseline.merged(ready) if ready else None

    def take_changes(self, by_s: float) -> dict[Signal, Any]:
        """The state of what has changed, and is due to be saved by then."""
        due = [watch for watch, due_s in self._unsaved.items() if due_s <= by_s]
        changes = {watch.signal: watch.dump() for watch in due}
        for watch in due:
            del self._unsaved[watch]
        for service in self._unsaved_pulses:
            changes[Signal(*service, PULSE, "")] = msgspec.to_builtins(self.pulses[service])
        self._unsaved_pulses = set()
        return changes

    def _promises(self, environment: str, service: str) -> list[Slo]:
        """Of two SLOs for the same requests, the one that names the namespace holds."""
        covering = (slo for slo in self._slos if slo.covers(environment, service))
        by_label = {slo.label: slo for slo in sorted(covering, key=lambda slo: len(slo.service))}
        return list(by_label.values())

    def _watches(self) -> Iterator[Watch]:
        return (watch for watches in self.services.values() for watch in watches.values())

    def _excuse_trends(self, services: Iterable[ServiceKey]) -> None:
        """An incident also slows other routes and callers by too little to break their rules."""
        affected = {
            (service[0], name)
            for service in services
            if any(e.last_data_s - e.onset_s < ACCOUNTS_FOR_S for e in self.alerts(service))
            for name in (service[1], *self.calls.waiting_for(service))
        }
        for service in affected:
            for _, trend in self.trends(service):
                trend.excuse()

    def _lapse(self, service: ServiceKey, now_s: int) -> list[Excursion]:
        advance_s = min(max(now_s - self._heard_s.get(service, now_s), 0), LONGEST_ADVANCE_S)
        self._heard_s[service] = now_s
        ended = []
        for watch in list(self._troubled.get(service, ())):
            if lapsed := watch.lapse(advance_s, LAPSE_S):
                ended += lapsed
                self._unsaved[watch] = 0
            if not watch.reached(Phase.SPIKE, Phase.ALERT):
                self._troubled[service].remove(watch)
        return ended

    def _waits_for_answers(self, signal: Signal) -> bool:
        """A caller of an LLM takes as long as the answer is. Its own time is judged instead."""
        if self._await_answers is None:
            self._await_answers = {
                (service[0], caller)
                for service in self._generating
                for caller in self.calls.waiting_for(service)
            }
        service = signal[:2]
        return (
            service in self._await_answers
            and signal._replace(measure=OWN_TIME) in self.services[service]
        )

    def _watch_for(self, signal: Signal, now_s: int) -> Watch | None:
        watches = self.services.get(signal[:2], {})
        if signal not in watches and signal.measure not in (LINK_GAP, SLO):
            routes = self._routes.get(signal[:2], ())
            if len(routes) >= MAX_ROUTES and signal.subject not in routes:
                signal = signal._replace(subject=OTHER_ROUTES)
        if signal in watches:
            return watches[signal]
        if self._signals >= MAX_SIGNALS / (2 if signal.measure in STAGES else 1):
            return None
        watch = self._add(signal)
        self._born_s[watch] = now_s
        return watch

    def _add(self, signal: Signal) -> Watch:
        environment, service, measure, subject = signal
        watch: Watch
        if measure == SLO:
            slos = self.promises(environment, service)
            limits_ms = next((slo.limits_ms for slo in slos if slo.label == subject), {})
            watch = PromiseWatch(signal, limits_ms)
        else:
            watch = ErrorWatch(signal) if measure == ERRORS else LatencyWatch(signal)
        if measure == LINK_GAP:
            self.calls.add(environment, subject, service)
        elif measure != SLO:
            self._routes[environment, service].add(subject)
        if measure == FIRST_TOKEN:
            self._generating.add((environment, service))
        if measure in (LINK_GAP, FIRST_TOKEN):
            self._await_answers = None
        self.services[environment, service][signal] = watch
        self._signals += 1
        return watch


def _is_drifting(watch: Watch) -> bool:
    return bool(isinstance(watch, LatencyWatch) and watch.trend and watch.trend.alerts)
