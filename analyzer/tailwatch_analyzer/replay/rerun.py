"""One run of a record through the scheduler."""

import math
from bisect import bisect
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tailwatch.conventions import NS_PER_MS, NS_PER_S
from tailwatch.policy import Policy
from tailwatch.replay_record import Columns
from tailwatch.scheduling import messages as m
from tailwatch.scheduling.limiter import RateLimiter
from tailwatch.scheduling.splitter import Splitter
from tailwatch_analyzer.replay import settings
from tailwatch_analyzer.replay.curve import Floats
from tailwatch_analyzer.replay.record import (
    ANSWERED,
    FAILED,
    USUAL_START_UP_NS,
    Period,
    Record,
    Server,
    Version,
)
from tailwatch_analyzer.replay.service_times import Guess, rows
from tailwatch_analyzer.replay.simulator import Simulator
from tailwatch_analyzer.replay.traffic import multiplied, turns

WALL_CLOCK_EVERY_NS = 60 * NS_PER_S
DRAIN_NS = 3600 * NS_PER_S  # The longest deadline that a policy can set.


@dataclass(frozen=True)
class Run:
    """Requests on which the model failed are left out: no setting answers those."""

    ms: Floats  # From each request's last byte to its reply. Infinite if it was shed.
    replicas: float  # On average.
    beyond_ratio: float = 0  # The share of requests in batches over twice as large as any seen.

    @property
    def shed_ratio(self) -> float:
        return float(np.isinf(self.ms).mean()) if len(self.ms) else 0

    def answered_ms(self, percentile: float) -> float | None:
        answered = self.ms[np.isfinite(self.ms)]
        return float(np.percentile(answered, percentile)) if len(answered) else None


def observed(record: Record) -> Run:
    parts, replica_ns = [], 0
    for server in record.servers:
        arrivals = rows(server.arrivals, _counted(server, server.arrivals))
        ms = (arrivals["waited_us"] + arrivals["latency_us"]) / 1000
        parts.append(np.where(np.isin(arrivals["outcome"], ANSWERED), ms, np.inf))
        replica_ns += server.replica_ns((each.from_ns, len(each.ready)) for each in server.periods)
    return Run(np.concatenate(parts), replica_ns / (record.to_ns - record.from_ns))


def rerun(record: Record, change: settings.Change, traffic: float, guess: Guess, seed: int) -> Run:
    """One seed gives one result, and the same traffic under any change."""
    parts, replica_ns, beyond = [], 0, 0
    for number, server in enumerate(record.servers):
        luck, periods = np.random.default_rng([seed, number]), settings.changed(server, change)
        arrivals = multiplied(server.arrivals, traffic, luck)
        reweighted = settings.weights_change(server, periods)
        names = _split(arrivals, periods) if reweighted else arrivals["version"]
        allowed = _allowed(arrivals, periods)
        ms = np.full(len(names), np.inf)
        for name, version in server.versions.items():
            own = (names == name) & allowed
            clock = version.times.clock(guess, luck)
            replay = _Replay(server, version, periods, rows(arrivals, own), clock)
            ms[own] = replay.run()
            beyond += replay.beyond
            loaded = [
                name in (*each.policy.versions.weights, each.policy.versions.shadow)
                if reweighted
                else bool(version.replicas(each.ready))
                for each in periods
            ]
            replica_ns += server.replica_ns(_while(replay.fleet, periods, loaded))
        parts.append(ms[_counted(server, arrivals)])
    ms = np.concatenate(parts)
    return Run(ms, replica_ns / (record.to_ns - record.from_ns), beyond / max(len(ms), 1))


class _Replay(Simulator):
    """One version of one server. Versions have a scheduler each, and share only the rate limit."""

    def __init__(
        self,
        server: Server,
        version: Version,
        periods: list[Period],
        arrivals: Columns,
        took_ns: Callable[[str, int, int], int],
    ) -> None:
        first, slots = periods[0].policy, list(version.remotes.values())
        # The server's loop has timers of whole milliseconds.
        super().__init__(first, server.at_start(version), slots, NS_PER_MS)
        self._server, self._version, self._arrivals = server, version, arrivals
        self._took_ns, self._outages = took_ns, server.outages(version)
        self._values: list[int] = arrivals["values"].tolist()
        self._failing = set(np.flatnonzero(np.isin(arrivals["outcome"], FAILED)).tolist())
        self._seen_values = 2 * version.times.largest_values
        remotes = [name for name, count in version.remotes.items() for _ in range(count)]
        self._instances = dict(enumerate(remotes, m.FIRST_REMOTE))
        self._instances |= {each: version.instance(each) for each in self._local()}
        self._isolated: set[int] = set()
        self._follows_batch = False
        self.beyond = 0
        self.fleet: list[tuple[int, int]] = []  # How many replicas there are, from when on.
        self._count(0)

        policy = None
        for period in periods:
            if period.policy != policy:
                self.plan(period.from_ns, m.PolicyChanged(policy := period.policy))
        for replica, at_ns in self._outages:
            self.plan(at_ns, m.ReplicaDown(replica))
        for at_ns in range(0, server.to_ns, WALL_CLOCK_EVERY_NS):
            self.plan(at_ns, m.WallClock(server.origin_ns + at_ns))
        gone_ns = arrivals["at_ns"] + arrivals["latency_us"] * 1000 + NS_PER_MS
        for request in np.flatnonzero(arrivals["outcome"] == m.ShedReason.CANCELLED).tolist():
            self.plan(int(gone_ns[request]), m.Cancelled(request))

    def run(self) -> Floats:
        arrivals, advance, tell = self._arrivals, self.advance, self.tell
        count, now_ns = len(self._values), 0
        for now_ns, told in turns(arrivals) if count else ():
            advance(now_ns)
            tell(told, now_ns)
        advance(now_ns := max(now_ns, self._server.to_ns))
        last_ns = now_ns + DRAIN_NS
        while len(self.ends) < count and now_ns < last_ns:  # Some timers never stop.
            advance(now_ns := now_ns + NS_PER_S)
        ended_ns = [math.inf] * count
        for request, (at_ns, how) in self.ends.items():
            if type(how) is int:
                ended_ns[request] = at_ns
        since_ns = arrivals["at_ns"] - arrivals["waited_us"] * 1000
        ms: Floats = (np.array(ended_ns) + arrivals["reply_ns"] - since_ns) / NS_PER_MS
        return ms

    def run_batch(self, batch: m.RunBatch, now_ns: int) -> tuple[int, Sequence[int]]:
        requests = batch.requests
        values = sum(map(self._values.__getitem__, requests)) or 1
        if values > self._seen_values:
            self.beyond += len(requests)
        took_ns = self._took_ns(self._instances[batch.replica], values, now_ns)
        failed = [each for each in requests if each in self._failing] if self._failing else ()
        return took_ns + self._server.hand_over_ns[self._follows_batch], failed

    def start_up_ns(self, replica: int, now_ns: int) -> int:
        if not now_ns:  # The settings are taken to have been in place for long.
            return 0
        return self._outages.get((replica, now_ns), self._server.start_up_ns or USUAL_START_UP_NS)

    def tell(self, told: m.Event | list[m.Event], now_ns: int) -> None:
        self._follows_batch = type(told) is m.BatchDone
        super().tell(told, now_ns)
        if type(told) is m.PolicyChanged:
            self._isolate(told.policy, now_ns)

    def obey(self, command: m.Command, now_ns: int) -> None:
        super().obey(command, now_ns)
        if type(command) is m.StartReplica or type(command) is m.StopReplica:
            self._instances[command.replica] = self._version.instance(command.replica)
            self._isolated.discard(command.replica)
            self._isolate(self.scheduler.policy, now_ns)
            self._count(now_ns)

    def _local(self) -> list[int]:
        return [replica for replica in self.exists if replica < m.FIRST_REMOTE]

    def _count(self, now_ns: int) -> None:
        self.fleet.append((now_ns, len(self._local()) + len(self._version.remotes)))

    def _isolate(self, policy: Policy, now_ns: int) -> None:
        named = {
            replica
            for replica, instance in self._instances.items()
            if replica in self.exists
            and (instance in policy.isolated or settings.short_name(instance) in policy.isolated)
        }
        for replica in sorted(named ^ self._isolated):
            self.plan(now_ns, m.Isolate(replica, replica in named))
        self._isolated = named


def _counted(server: Server, arrivals: Columns) -> np.ndarray:
    during = (server.from_ns <= arrivals["at_ns"]) & (arrivals["at_ns"] < server.to_ns)
    counted: np.ndarray = during & ~np.isin(arrivals["outcome"], FAILED)
    return counted


def _stretches(arrivals: Columns, periods: list[Period]) -> list[tuple[Policy, slice]]:
    firsts = np.searchsorted(arrivals["at_ns"], [each.from_ns for each in periods]).tolist()
    spans = map(slice, firsts, [*firsts[1:], len(arrivals["at_ns"])])
    return [(period.policy, span) for period, span in zip(periods, spans, strict=True)]


def _split(arrivals: Columns, periods: list[Period]) -> np.ndarray:
    names: np.ndarray = arrivals["version"].copy()
    for policy, span in _stretches(arrivals, periods):
        if weights := policy.versions.weights:
            pick = Splitter(policy.versions, weights, "").pick
            names[span] = [pick() for _ in names[span]]
    return names


def _allowed(arrivals: Columns, periods: list[Period]) -> np.ndarray:
    allowed, limiter = np.ones(len(arrivals["at_ns"]), bool), RateLimiter()
    for policy, span in _stretches(arrivals, periods):
        if (limit := policy.rate_limit).per_s:
            calls = zip(
                *(arrivals[name][span].tolist() for name in ("client", "at_ns")), strict=True
            )
            allowed[span] = [limiter.allows(client, limit, at_ns) for client, at_ns in calls]
    return allowed


def _while(
    fleet: list[tuple[int, int]], periods: list[Period], loaded: list[bool]
) -> list[tuple[int, int]]:
    """The steps of `fleet`, with 0 for the periods in which its version is not loaded."""
    changes_ns, starts_ns = [at_ns for at_ns, _ in fleet], [each.from_ns for each in periods]
    return [
        (at_ns, fleet[bisect(changes_ns, at_ns) - 1][1] * loaded[bisect(starts_ns, at_ns) - 1])
        for at_ns in sorted({*changes_ns, *starts_ns})
    ]
