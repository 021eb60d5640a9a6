"""Keeps a tally for each objective: read once from the rollups, and then from what is new."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from tailwatch.config.slos import Slo
from tailwatch.conventions import NS_PER_S
from tailwatch_analyzer.slo.tally import DAY_S, HOUR_S, Counts, Tally
from tailwatch_store.queries import Telemetry, Window
from tailwatch_store.queries.budgets import Record, Selection, sources, tallies

MINUTES_KEPT_S = 7 * HOUR_S  # The windows that page fit in it.
STALE_S = 900  # After a longer pause, retention may have taken requests that were not yet read.
AHEAD_S = DAY_S  # What a wrong clock dates later than this is left out.


class Services:
    """Those that the record has, and which of their routes have each token time."""

    def __init__(self) -> None:
        self._routes: dict[tuple[str, str], dict[str, set[str]]] = {}

    def __iter__(self) -> Iterator[tuple[str, str]]:
        return iter(self._routes)

    def read(self, bins: str) -> list[tuple[str, str]]:
        """Returns the environments and names of the new ones."""
        known = len(self._routes)
        for environment, service, measure, route in sources(bins):
            routes = self._routes.setdefault((environment, service), defaultdict(set))
            if route is not None:
                routes[measure].add(route)
        return list(self._routes)[known:]

    def measures(self, environment: str, service: str) -> list[str]:
        """The token times that it reports."""
        return sorted(self._routes[environment, service])

    def selection(self, slo: Slo, environment: str, service: str, limit_ms: float = 0) -> Selection:
        routes = frozenset(self._routes.get((environment, service), {}).get(slo.measure, ()))
        return Selection(environment, service, slo.route, slo.model, slo.measure, limit_ms, routes)


@dataclass
class Account:
    """An SLO, as it applies to one service in one environment."""

    slo: Slo
    environment: str
    service: str
    tallies: dict[float, Tally] = field(default_factory=dict)  # By percentile.

    def tally(self, percentile: float, now_s: float) -> Tally:
        """Of the period, which begins on the hour."""
        from_s = on_the_hour(now_s - self.slo.period_days * DAY_S)
        return self.tallies.get(percentile, Tally()).since(from_s).before(now_s + 1)


class Ledger:
    def __init__(self, slos: Sequence[Slo], telemetry: Telemetry) -> None:
        self.accounts: list[Account] = []
        self.minutes_from_s = 0
        self._slos, self._telemetry = slos, telemetry
        self._longest_s = max((slo.period_days for slo in slos), default=0) * DAY_S
        self._measures = sorted({"duration", *(slo.measure for slo in slos)})
        self._services = Services()
        self._seqs: dict[str, int] = {}
        self._read_s: float | None = None

    def catch_up(self, now_s: float) -> None:
        record = Record(self._telemetry, self._measures)
        from_s = max(on_the_hour(now_s - self._longest_s), 0)
        minutes_from_s = on_the_hour(now_s - MINUTES_KEPT_S)
        read_s, self._read_s = self._read_s, None  # After a fault it starts over.
        if read_s is None or abs(now_s - read_s) > STALE_S:
            self.accounts, self._services, self.minutes_from_s = [], Services(), minutes_from_s
            self._enter(record.history(from_s * NS_PER_S, minutes_from_s * NS_PER_S))
        elif record.seqs != self._seqs:
            window = Window(from_s * NS_PER_S, int(now_s + AHEAD_S) * NS_PER_S)
            self._enter(record.news(self._seqs, window))
        if minutes_from_s > self.minutes_from_s:
            self.minutes_from_s = minutes_from_s
            for account in self.accounts:
                for percentile, tally in account.tallies.items():
                    account.tallies[percentile] = tally.since(from_s).coarsened(minutes_from_s)
        self._seqs, self._read_s = record.seqs, now_s

    def within(self, accounts: Sequence[Account], window: Window) -> list[dict[float, Counts]]:
        """Of each account and percentile, from the requests themselves."""
        found: list[dict[float, Counts]] = [{} for _ in accounts]
        bins = Record(self._telemetry, self._measures).news({}, window)
        for place, percentile, tally in self._count(accounts, bins):
            found[place][percentile] = tally.total
        return found

    def _enter(self, bins: str) -> None:
        self.accounts += [
            Account(slo, *service)
            for service in self._services.read(bins)
            for slo in self._slos
            if slo.covers(*service)
        ]
        for place, percentile, new in self._count(self.accounts, bins):
            if new.start_s[0] < self.minutes_from_s:
                new = new.coarsened(self.minutes_from_s)
            own = self.accounts[place].tallies
            own[percentile] = own.get(percentile, Tally()) + new

    def _count(self, accounts: Sequence[Account], bins: str) -> Iterator[tuple[int, float, Tally]]:
        keys, selections = [], []
        for place, each in enumerate(accounts):
            for percentile, limit_ms in each.slo.limits_ms.items():
                keys.append((place, percentile))
                selections.append(
                    self._services.selection(each.slo, each.environment, each.service, limit_ms)
                )
        if not selections:
            return
        rows = tallies(bins, selections)
        counts = np.column_stack([rows[name].to_numpy() for name in Counts._fields])
        everything = Tally(rows["start_s"].to_numpy(), counts)
        edges = rows["id"].to_numpy().searchsorted(np.arange(len(keys) + 1))
        for key, first, last in zip(keys, edges, edges[1:], strict=False):
            if first < last:
                yield *key, everything[first:last]


def on_the_hour(unix_s: float) -> int:
    return int(unix_s // HOUR_S * HOUR_S)
