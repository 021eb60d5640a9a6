"""Turns newly stored telemetry into the detector's samples."""

from collections.abc import Mapping

from tailwatch.config import Config
from tailwatch.conventions import NS_PER_S
from tailwatch_analyzer.comparison.deploys import VersionWatch
from tailwatch_analyzer.detection.gatherer import Gatherer
from tailwatch_analyzer.detection.sampling import Promises, of_links, of_requests
from tailwatch_analyzer.detection.signals import Samples, Signal
from tailwatch_analyzer.histograms.coverage import REMEMBERED_S
from tailwatch_analyzer.histograms.follower import HistogramFollower
from tailwatch_analyzer.requests.follower import Follower, under_full_names
from tailwatch_analyzer.settling import Settling
from tailwatch_store.queries import Telemetry, Window
from tailwatch_store.queries.samples import requests_by_second

EXPORT_PATIENCE_S = 6  # SDKs export every five seconds.
# A histogram waits until the traces of the same requests, if there are any, have been read.
HISTOGRAM_PATIENCE_S = 8


class Feed:
    def __init__(
        self,
        config: Config,
        telemetry: Telemetry,
        versions: VersionWatch,
        promises: Promises,
        seqs: Mapping[str, int],
        now_s: float,
    ) -> None:
        self._versions, self._promises = versions, promises
        self._spans = Follower(telemetry, seqs.get("spans", 0), config.adapter)
        self._requests = Gatherer("service", "instance", EXPORT_PATIENCE_S)
        self._links = Gatherer("callee", "callee_instance", EXPORT_PATIENCE_S)
        self._metrics = Settling(telemetry.metrics)
        self._histograms = HistogramFollower(telemetry, seqs.get("metrics", 0), config.histogram)
        lately = Window(int((now_s - REMEMBERED_S) * NS_PER_S), 2**63 - 1)
        read = requests_by_second(telemetry, lately, self._spans.done_seq)
        self._histograms.coverage.note_traced(read)

    @property
    def seqs(self) -> dict[str, int]:
        """How far each table has been read."""
        return {"spans": self._spans.done_seq, "metrics": self._histograms.done_seq}

    @property
    def behind(self) -> bool:
        return self._spans.behind or self._histograms.behind

    def step(self, now_s: float, last: bool) -> list[tuple[Signal, Samples]]:
        """The last step before a stop waits for nothing."""
        requests, links = self._spans.step(now_s, last) or (None, None)
        if requests:
            self._histograms.coverage.note_traced(requests)
            self._versions.observe(requests, now_s)
        series: list[tuple[Signal, Samples]] = []
        if requests := self._requests.complete(requests, now_s, last):
            series += of_requests(requests, self._promises)
        if links := self._links.complete(links, now_s, last):
            series += of_links(links)
        settled_seq = self._metrics.seq(now_s, 0 if last else HISTOGRAM_PATIENCE_S)
        if buckets := self._histograms.step(settled_seq):
            series += of_requests(under_full_names(buckets), self._promises)
        return series
