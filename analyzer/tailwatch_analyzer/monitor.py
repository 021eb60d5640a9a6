"""The analyzer's main line: spans, to requests, to excursions, to explained and paged incidents.

Baselines, open episodes, notices and the place reached in the telemetry are stored in one
transaction. After a crash what came since is judged again, so no page is lost or sent twice.
"""

import logging
import math
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from tailwatch import api
from tailwatch.config import Config
from tailwatch.errors import Conflict, Unavailable, UserError
from tailwatch_analyzer.alerting.condition import Condition
from tailwatch_analyzer.alerting.episodes import Episode, Episodes
from tailwatch_analyzer.alerting.journal import Journal, open_episodes, unexplained
from tailwatch_analyzer.alerting.outbox import Outbox
from tailwatch_analyzer.alerting.progress import REFRESH_S, Progress
from tailwatch_analyzer.alerting.vigils import drifts, silences
from tailwatch_analyzer.comparison.deploys import VersionWatch
from tailwatch_analyzer.detection.detector import LIVE_S, Detector
from tailwatch_analyzer.detection.excursion import Excursion
from tailwatch_analyzer.detection.signals import ServiceKey
from tailwatch_analyzer.feed import Feed
from tailwatch_analyzer.percentiles import LEAST_SAMPLES
from tailwatch_analyzer.scenes import explained
from tailwatch_store.control.database import Control
from tailwatch_store.control.models import Incident
from tailwatch_store.control.records import Records
from tailwatch_store.queries import Telemetry

SAVE_EVERY_S = 30
AWAY_S = 60  # Longer than this between two steps, the machine slept or its clock jumped.

log = logging.getLogger("tailwatch")


class Monitor:
    def __init__(
        self, config: Config, telemetry: Telemetry, control: Control, outbox: Outbox, now_s: float
    ) -> None:
        # After a fault, this monitor's state is ahead of the database: make a new one.
        self.spoiled = False
        self._telemetry, self._control, self._outbox = telemetry, control, outbox
        self._journal = Journal(outbox, config.dashboard_url)
        self._stepping = threading.Lock()
        self._detecting = threading.Lock()  # Held briefly, so that the API never waits for long.
        with control.write() as records:
            self._saved_seqs = records.cursors()
            self._detector = Detector(config.slo, records.baselines(), int(now_s))
            self._episodes = Episodes(self._detector.calls.connected, open_episodes(records))
            self._journal.tell_new_webhooks(records, now_s)
        self._feed = Feed(
            config,
            telemetry,
            VersionWatch(control),
            self._detector.promises,
            self._saved_seqs,
            now_s,
        )
        self._saved_s = self._stepped_s = now_s
        # As they were last stored. One that a crash could take back would resolve and page again.
        self._drifts = list(drifts(self._detector))
        self.caught_up_s = 0.0
        self._progress = {episode: Progress(now_s, now_s) for episode in self._episodes.open}
        self._absorb(self._detector.drop_outdated_rules(), now_s)

    @property
    def behind(self) -> bool:
        return self._feed.behind

    def step(self, now_s: float, last: bool = False) -> None:
        """The last step before a stop does not wait for spans to settle, and saves."""
        with self._turn():
            if abs(now_s - self._stepped_s) > AWAY_S:
                self._detector.listening_since_s = int(now_s)
            self._stepped_s = now_s
            if series := self._feed.step(now_s, last):
                with self._detecting:
                    self._absorb(self._detector.observe(series, int(now_s)), now_s)
            if not self.behind:
                self.caught_up_s = now_s
            self._write(now_s, last or not 0 <= now_s - self._saved_s < SAVE_EVERY_S, last)

    def accept(self, incident_id: int, actor: str, now_s: float) -> None:
        with self._turn():
            with self._control.read() as records:
                spike_id = records.get(Incident, incident_id).spike_id
            episode = next((e for e in self._episodes.open if e.spike_id == spike_id), None)
            if episode is None:
                raise Conflict(f"Incident {incident_id} is already resolved.")
            still = [each for each in episode.alerts if not each.ended]
            if all(self._detector.is_promised(each.signal, int(now_s)) for each in still):
                raise Conflict("Only an SLO is broken. Meet it, or change it in the config.")
            with self._detecting:
                ended = self._detector.accept({each.signal[:2] for each in still}, int(now_s))
            with self._control.write() as records:
                records.get(Incident, incident_id).accepted_by = actor
            self._absorb(ended, now_s)
            self._progress[episode].refresh_at_s = now_s
            self._write(now_s, save=True)

    def accept_condition(self, condition: Condition, now_s: float) -> None:
        """Take a drift or a silence as normal."""
        service = condition.environment, condition.service
        with self._turn():
            with self._detecting:
                if condition.type is api.IncidentType.SILENCE:
                    self._detector.accept_silence(service, int(now_s))
                else:
                    self._detector.accept_drift(service)
            self._write(now_s, save=True, last=True)

    def drifts(self, now_s: float, still_open: Mapping[str, Condition]) -> list[Condition]:
        """One at the end of old history is no news."""
        return [
            each
            for each in self._drifts
            if each.key in still_open or (each.during_s and now_s - each.during_s[1] < LIVE_S)
        ]

    def silences(self, now_s: float, still_open: Mapping[str, Condition]) -> list[Condition]:
        with self._detecting:
            return list(silences(self._detector, now_s, still_open))

    def known(self) -> list[ServiceKey]:
        with self._detecting:
            return list(self._detector.services)

    def services(self) -> dict[ServiceKey, tuple[int, api.Latency | None]]:
        """When each service was last heard from, and its baseline once it has one."""
        with self._detecting:
            return {
                service: (max(watch.newest_s for watch in watches.values()), self._usual(service))
                for service, watches in self._detector.services.items()
            }

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with self._stepping:
            if self.spoiled:
                raise Unavailable("The analyzer is recovering from a fault. Try again.")
            try:
                yield
            except Exception as error:
                self.spoiled = isinstance(error, Unavailable) or not isinstance(error, UserError)
                raise

    def _usual(self, service: ServiceKey) -> api.Latency | None:
        if (baseline := self._detector.usual(service)) is None:
            return None
        known = [p for p, least in LEAST_SAMPLES.items() if baseline.samples >= least]
        levels = {
            f"p{p}_ms": ms for p, ms in zip(known, baseline.percentiles_ms(known), strict=True)
        }
        return api.Latency(requests=baseline.weights.sum(), **levels)

    def _absorb(self, excursions: list[Excursion], now_s: float) -> None:
        for episode in self._episodes.absorb(excursions):
            self._touch(episode, now_s)

    def _touch(self, episode: Episode, now_s: float) -> None:
        progress = self._progress.setdefault(episode, Progress(now_s, now_s + REFRESH_S[0]))
        progress.unsaved = True

    def _write(self, now_s: float, save: bool, last: bool = False) -> None:
        explanations = self._weigh_tentative(now_s)
        ready = [each for each in self._progress if each in explanations or not each.tentative]
        pages = {each for each in ready if self._progress[each].should_page(each, now_s)}
        news = any(episode.spike_id is None for episode in ready)
        first_pages = {each for each in pages if not self._progress[each].paged}
        for episode in (each for each in ready if each not in explanations):
            progress = self._progress[episode]
            due = not first_pages and progress.is_due(episode, now_s)  # A page waits for no other.
            if episode.ended or episode in first_pages or (due and progress.has_grown(episode)):
                explanations[episode] = self._explain(episode, now_s)
            elif due:
                progress.refreshed(episode, now_s)
                news = True
        if not (explanations or news or last or (save and self._feed.seqs != self._saved_seqs)):
            return
        with self._control.write() as records:
            for episode in sorted(ready, key=lambda each: each.onset_s):
                progress, explanation = self._progress[episode], explanations.get(episode)
                if progress.unsaved or explanation:
                    self._journal.write(records, episode, explanation, episode in pages, now_s)
                    progress.unsaved = False
                    progress.paged |= episode in pages
                if episode.ended:
                    del self._progress[episode]
            self._save(records, math.inf if last else now_s)
        self._saved_seqs, self._saved_s = self._feed.seqs, now_s
        with self._detecting:
            self._drifts = list(drifts(self._detector))
        self._outbox.wake()

    def _save(self, records: Records, due_by_s: float) -> None:
        with self._detecting:
            changes = self._detector.take_changes(due_by_s)
        records.save_progress(self._feed.seqs, changes)

    def _weigh_tentative(self, now_s: float) -> dict[Episode, api.Explanation]:
        """Merge late effects into their incident. Return the new faults, explained."""
        faults = {}
        tentative = [episode for episode in self._progress if episode.tentative]
        for episode in sorted(tentative, key=lambda each: each.onset_s):
            elder = episode.elder
            if elder is None or (episode.alerts and elder not in self._progress):
                episode.elder = None  # It has outlasted the incident, so it stands for itself.
                continue
            if episode.alerts:
                if elder.blame is None:
                    self._explain(elder, now_s)
                explanation = self._explain(episode, now_s)
                if episode.is_a_new_fault(explanation):
                    faults[episode] = explanation
                    episode.overtake_elder()
                    continue
                self._episodes.merge_into_elder(episode)
                self._touch(elder, now_s)
            if episode.alerts or episode.ended:
                del self._progress[episode]
        return faults

    def _explain(self, episode: Episode, now_s: float) -> api.Explanation:
        self._progress[episode].refreshed(episode, now_s)
        services = self._detector.calls.connected((episode.environment, episode.services[0]))
        try:
            found = explained(self._telemetry, self._control, episode, services)
        except Exception:
            # A page without its cause is far better than no page.
            log.exception("Cannot explain the spike in %r.", episode.services[0])
            found = unexplained(episode)
        episode.blame = found.service, found.causes[0].stage if found.causes else None
        return found
