"""What is remembered of one target, and the export that each of its scrapes becomes."""

import fnmatch
import re
from collections.abc import Iterable
from functools import lru_cache

from tailwatch.config.scrape import Scrape
from tailwatch.conventions import NS_PER_S
from tailwatch.scraping import Health, Key
from tailwatch_collector.prometheus import profiles
from tailwatch_collector.prometheus.discovery import Target, is_loopback
from tailwatch_collector.prometheus.export import Export
from tailwatch_collector.prometheus.exposition import Page, SeriesKey, parse
from tailwatch_collector.prometheus.fetch import Fetched
from tailwatch_collector.prometheus.gauges import derive, drop_impossible

START_JITTER_S = 2  # A process's start is worked out from the boot time, which wanders.


class Selection:
    """Which names are stored, and which must be read for that or for a profile."""

    def __init__(self, job: Scrape) -> None:
        self._drop, self._keep = _any_of(job.drop), _any_of((*job.keep, *profiles.KEPT))
        self._dropped = _any_of(profiles.DROPPED)
        self.is_stored = lru_cache(8192)(self._is_stored)
        self.is_wanted = lru_cache(8192)(self._is_wanted)

    def _is_stored(self, name: str) -> bool:
        return not self._drop.match(name) and bool(
            self._keep.match(name) or not self._dropped.match(name)
        )

    def _is_wanted(self, name: str) -> bool:
        family = re.sub("_(bucket|sum|count)$", "", name)
        if name in profiles.NEEDED:
            return True
        if self._drop.match(family):
            return False
        return self._is_stored(name) or self._is_stored(family)


class Recorder:
    def __init__(self, job: Scrape, selection: Selection, target: Target, now_ns: int) -> None:
        self._job, self._selection = job, selection
        self._resource = dict(target.resource)
        self._resource.setdefault(Key.HOST_NAME, self._resource[Key.ADDRESS])
        self._since_ns, self._impossible = now_ns, 0
        self._last: Page | None = None
        self._last_ns = 0
        self._process_start_s = 0.0
        self._starts_ns: dict[SeriesKey, int] = {}

    def record(self, fetched: Fetched, time_ns: int, duration_s: float) -> bytes:
        """Raises ScrapeError if the page cannot be read."""
        page = parse(fetched.body, self._selection.is_wanted, self._job.max_series)
        self._impossible += drop_impossible(page)
        self._note_host(page, fetched.peer)
        self._note_starts(page, time_ns)
        export = Export(self._resource, time_ns)
        for name, family in page.layout.by_name.items():
            for series in family if self._selection.is_stored(name) else ():
                if not export.add(series, page.values, self._starts_ns[series.key]):
                    self._impossible += 1
        before = self._last if time_ns > self._last_ns else None
        for gauge, device, value in derive(page, before, (time_ns - self._last_ns) / NS_PER_S):
            export.gauge(gauge.metric, value, gauge.unit, device, dict(device).get(Key.OWNER))
        self._last, self._last_ns = page, time_ns
        export.gauge(Health.SERIES, len(page.values))
        return self._finish(export, duration_s)

    def failed(self, error: str, time_ns: int, duration_s: float) -> bytes:
        return self._finish(Export(self._resource, time_ns), duration_s, error)

    def _finish(self, export: Export, duration_s: float, error: str = "") -> bytes:
        export.gauge(Health.UP, not error, labels=[("error", error)] if error else [])
        export.gauge(Health.DURATION, duration_s, "s")
        export.counter(Health.IMPOSSIBLE, self._impossible, self._since_ns)
        return export.to_bytes()

    def _note_host(self, page: Page, peer: str) -> None:
        if peer and not is_loopback(peer):
            self._resource[Key.PEER] = peer
        for name, labels in profiles.HOST_NAMES.items():
            for series in page.layout.by_name.get(name, [])[:1]:
                for label in filter(series.labels.__contains__, labels):
                    self._resource[Key.HOST_NAME] = series.labels[label]

    def _note_starts(self, page: Page, time_ns: int) -> None:
        """When each counter began, so that readers can tell a new one from one they missed."""
        start_s = next((value for _, value in page.read(profiles.PROCESS_START)), 0.0)
        if not 0 < start_s < 2**32:
            start_s = self._process_start_s
        restarted = abs(start_s - self._process_start_s) > START_JITTER_S
        if restarted and self._process_start_s:
            self._starts_ns.clear()
            self._last = None
        elif self._last and self._last.layout is page.layout:
            return
        self._process_start_s = start_s
        # What was not there at the last scrape has begun since.
        born_ns = max(self._last_ns, min(int(start_s * NS_PER_S), time_ns))
        known = self._starts_ns
        current = {
            series.key: known.get(series.key, born_ns)
            for family in page.layout.by_name.values()
            for series in family
        }
        self._starts_ns = known | current if len(known) < 2 * self._job.max_series else current


def _any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)")
