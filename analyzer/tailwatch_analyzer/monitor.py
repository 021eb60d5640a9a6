"""The analyzer's main line: spans, to requests, to excursions, to explained and paged incidents.

Baselines, open episodes, notices and the place reached in the spans are stored in one transaction.
After a crash the spans since then are judged again, so no page is lost or sent twice.
"""

import logging
import threading
from dataclasses import dataclass

from tailwatch import api
from tailwatch.config import Config
from tailwatch.errors import Conflict
from tailwatch.network import local_url
from tailwatch_analyzer.alerting.episodes import Episode, Episodes
from tailwatch_analyzer.alerting.journal import Journal, open_episodes, unexplained
from tailwatch_analyzer.alerting.outbox import Outbox
from tailwatch_analyzer.detection.detector import Detector, ServiceKey
from tailwatch_analyzer.detection.excursion import Excursion
from tailwatch_analyzer.diagnosis.explain import explain
from tailwatch_analyzer.percentiles import LEAST_SAMPLES
from tailwatch_analyzer.requests.follower import SETTLE_S, Follower
from tailwatch_analyzer.scenes import gather
from tailwatch_store.control.database import Control
from tailwatch_store.control.models import Incident
from tailwatch_store.queries import Telemetry

SAVE_EVERY_S = 30
# An open episode is explained again as its data grows: often at first, then less so.
REFRESH_S = (3, 15)

log = logging.getLogger("tailwatch")


@dataclass
class _Progress:
    """What has been done about an open episode."""

    seen_s: float
    refresh_at_s: float
    incident_since_s: float | None = None
    paged: bool = False
    unsaved: bool = True
    unexplained: bool = True


class Monitor:
    """After a step has failed, its state is ahead of the database: make a new one."""

    def __init__(
        self, config: Config, telemetry: Telemetry, control: Control, outbox: Outbox, now_s: float
    ) -> None:
        self._telemetry, self._control, self._outbox = telemetry, control, outbox
        base_url = str(config.public_url or local_url(config.host, config.port)).rstrip("/")
        self._journal = Journal(outbox, base_url)
        self._stepping = threading.Lock()
        self._detecting = threading.Lock()  # Held briefly, so that the API never waits for long.
        with control.read() as records:
            self._saved_seq = records.analyzed_seq()
            slo_ms = {slo.service: slo.limits_ms for slo in config.slo}
            self._detector = Detector(slo_ms, records.baselines())
            self._episodes = Episodes(self._detector.connected, open_episodes(records))
        self._follower = Follower(telemetry, self._saved_seq, config.adapter)
        self._saved_s = now_s
        self._progress = {episode: _Progress(now_s, now_s) for episode in self._episodes.open}
        self._absorb(self._detector.drop_outdated_rules(), now_s)

    @property
    def behind(self) -> bool:
        return self._follower.behind

    def step(self, now_s: float, last: bool = False) -> None:
        with self._stepping:
            if derived := self._follower.step(now_s, 0 if last else SETTLE_S):
                with self._detecting:
                    self._absorb(self._detector.observe(*derived, int(now_s)), now_s)
            self._write(now_s, save=last or not 0 <= now_s - self._saved_s < SAVE_EVERY_S)

    def accept(self, incident_id: int, now_s: float) -> None:
        with self._stepping:
            with self._control.read() as records:
                spike_id = records.get(Incident, incident_id).spike_id
            episode = next((e for e in self._episodes.open if e.spike_id == spike_id), None)
            if episode is None:
                raise Conflict(f"Incident {incident_id} is already resolved.")
            signals = [each.signal for each in episode.excursions.values() if not each.ended]
            with self._detecting:
                ended = self._detector.accept(signals)
            if not ended:
                raise Conflict("Only an SLO is broken. Meet it, or change it in the config.")
            self._absorb(ended, now_s)
            self._progress[episode].refresh_at_s = now_s
            self._write(now_s, save=True)

    def services(self) -> dict[ServiceKey, tuple[int, api.Latency | None]]:
        """When each service was last heard from, and its baseline once it has one."""
        with self._detecting:
            return {
                service: (max(watch.newest_s for watch in watches.values()), self._usual(service))
                for service, watches in self._detector.services.items()
            }

    def _usual(self, service: ServiceKey) -> api.Latency | None:
        if (baseline := self._detector.usual(service)) is None:
            return None
        known = (p for p, least in LEAST_SAMPLES.items() if baseline.samples >= least)
        levels = {f"p{percentile}_ms": baseline.percentile_ms(percentile) for percentile in known}
        return api.Latency(requests=baseline.weights.sum(), **levels)

    def _absorb(self, excursions: list[Excursion], now_s: float) -> None:
        for episode in self._episodes.absorb(excursions):
            progress = self._progress.setdefault(episode, _Progress(now_s, now_s + REFRESH_S[0]))
            progress.unsaved = progress.unexplained = True

    def _write(self, now_s: float, save: bool) -> None:
        pages = {episode for episode in self._progress if self._should_page(episode, now_s)}
        explanations = {
            episode: self._explain(episode, now_s)
            for episode, progress in self._progress.items()
            if episode.ended
            or (episode in pages and not progress.paged)
            or (progress.unexplained and now_s >= progress.refresh_at_s)
        }
        news = any(episode.spike_id is None for episode in self._progress)
        if not (explanations or news or (save and self._follower.done_seq != self._saved_seq)):
            return
        with self._control.write() as records:
            for episode in sorted(self._progress, key=lambda each: each.onset_s):
                progress, explanation = self._progress[episode], explanations.get(episode)
                if progress.unsaved or explanation:
                    self._journal.write(records, episode, explanation, episode in pages, now_s)
                    progress.unsaved = False
                    progress.paged |= episode in pages
                if episode.ended:
                    del self._progress[episode]
            records.save_progress(self._follower.done_seq, self._detector.take_changes())
        self._saved_seq, self._saved_s = self._follower.done_seq, now_s
        self._outbox.wake()

    def _should_page(self, episode: Episode, now_s: float) -> bool:
        progress = self._progress[episode]
        if not episode.alerts:
            return False
        progress.incident_since_s = progress.incident_since_s or now_s
        return episode.is_worth_a_page(now_s, progress.incident_since_s)

    def _explain(self, episode: Episode, now_s: float) -> api.Explanation:
        progress = self._progress[episode]
        pause_s = min(max((now_s - progress.seen_s) / 5, REFRESH_S[0]), REFRESH_S[1])
        progress.unexplained, progress.refresh_at_s = False, now_s + pause_s
        services = self._detector.connected((episode.environment, episode.services[0]))
        try:
            return explain(gather(self._telemetry, self._control, episode, services))
        except Exception:
            # A page without its cause is far better than no page.
            log.exception("Cannot explain the spike in %r.", episode.services[0])
            return unexplained(episode)
