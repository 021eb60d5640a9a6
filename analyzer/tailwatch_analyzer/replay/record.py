"""A window of the replay record, made ready to be run many times."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from pydantic import ValidationError

from tailwatch.conventions import NS_PER_S
from tailwatch.errors import UserError
from tailwatch.policy import Policy
from tailwatch.replay_record import Columns, Recording
from tailwatch_analyzer.replay.service_times import ServiceTimes, rows

# Replayed before the window and not counted, so that queues are as full and the scheduler has
# learned as much as they had.
LEAD_IN_NS = 10 * NS_PER_S
LEAD_REQUESTS = 2000  # At most, or a fifth as many as the window has.
LEAD_OUT_NS = NS_PER_S  # The last requests share their batches with those that follow.
MOST_HAND_OVER_NS = 200_000  # A longer gap before a batch is a wait that the policy asked for.
OLD_BATCHES = 20_000  # Of each version, so many are kept from before the lead-in.
CUT_NS = 2000  # Times are cut to microseconds, so an effect can seem to come before its cause.
USUAL_START_UP_NS = 2 * NS_PER_S

ANSWERED = ("answered", "bad_request")
FAILED = ("model_failed", "failed")

_LOCAL = re.compile(r"(.*/replica-)(\d{1,3})(@.*)?", re.DOTALL)


class Period(NamedTuple):
    """It lasts until the next one."""

    from_ns: int
    policy: Policy
    ready: tuple[str, ...]


class Version:
    """The replicas of one version on one server."""

    def __init__(self, batches: Columns, during_ns: tuple[int, int]) -> None:
        self.times = ServiceTimes(batches, during_ns)
        instances = sorted(set(batches["instance"]))
        # A remote node takes as many batches at once as it was ever seen to.
        self.remotes = {
            name: _most_at_once(rows(batches, batches["instance"] == name))
            for name in instances
            if not _LOCAL.fullmatch(name)
        }
        local = next(filter(None, map(_LOCAL.fullmatch, instances)), None)
        self._affixes = (local[1], local[3] or "") if local else ("/replica-", "")

    def instance(self, replica: int) -> str:
        return f"{self._affixes[0]}{replica + 1}{self._affixes[1]}"

    def replicas(self, instances: Iterable[str]) -> set[int]:
        """The numbers of those that are its local replicas."""
        found = filter(None, map(_LOCAL.fullmatch, instances))
        return {int(each[2]) - 1 for each in found if (each[1], each[3] or "") == self._affixes}


class Server:
    """One server process. Its times count from `origin_ns`, where the lead-in begins."""

    def __init__(self, recording: Recording, from_ns: int, to_ns: int) -> None:
        arrivals, batches = recording.arrivals, recording.batches
        unix_ns = arrivals["unix_us"] * 1000
        first, after = np.searchsorted(unix_ns, [from_ns, to_ns])
        self.requests = int(after - first)
        most = max(LEAD_REQUESTS, self.requests // 5)
        lead = max(np.searchsorted(unix_ns, from_ns - LEAD_IN_NS), first - most)
        tail = min(np.searchsorted(unix_ns, to_ns + LEAD_OUT_NS), after + most)
        origin_ns = self.origin_ns = min(int(unix_ns[lead]), from_ns) - 1
        self.from_ns = max(from_ns, int(unix_ns[0])) - origin_ns
        self.to_ns = min(to_ns, int(unix_ns[-1]) + 1) - origin_ns
        self.has_holes = any(a * 1000 < to_ns and b * 1000 > from_ns for a, b in recording.holes)

        arrivals = rows(arrivals | {"at_ns": unix_ns - origin_ns}, np.arange(lead, tail))
        batches = batches | {
            "at_ns": batches["unix_us"] * 1000 - origin_ns,
            "service_ns": np.maximum(batches["service_us"], 1) * 1000,
        }
        self.arrivals = arrivals | {"reply_ns": _reply_ns(arrivals, batches)}
        self.hand_over_ns = _hand_over_ns(arrivals, batches)
        self._batches = _without_oldest(batches)
        self._history = [
            Period(at_us * 1000 - origin_ns, _policy(setting.policy), setting.replicas)
            for at_us, setting in recording.settings
        ]
        before = [each for each in self._history if each.from_ns <= 0] or self._history[:1]
        later = [each for each in self._history[1:] if 0 < each.from_ns < self.to_ns]
        self.periods = [before[-1]._replace(from_ns=0), *later]

    @cached_property
    def versions(self) -> dict[str, Version]:
        """Those that ran any batch, also before the window."""
        names, during_ns = self._batches["version"], (self.from_ns, self.to_ns)
        return {
            name: Version(rows(self._batches, names == name), during_ns)
            for name in sorted(set(names))
        }

    @cached_property
    def start_up_ns(self) -> int | None:
        """How long replicas were missing, after they died or more were asked for."""
        spells: list[int] = []
        for version in self.versions.values():
            since_ns = None
            for period in self._history:
                ready = len(version.replicas(period.ready))
                if ready >= (period.policy.scaling.replicas or 1):
                    spells += [] if since_ns is None else [period.from_ns - since_ns]
                    since_ns = None
                elif since_ns is None and ready:
                    since_ns = period.from_ns
        return int(np.median(spells)) if spells else None

    def at_start(self, version: Version) -> int:
        """The replicas that serve where the policy names no number."""
        counts = [
            len(version.replicas(each.ready)) - each.policy.scaling.spares for each in self.periods
        ]
        serving = [count for count in counts if count > 0] or [1]
        return min(serving) if self.periods[0].policy.scaling.max_replicas else max(serving)

    def outages(self, version: Version) -> dict[tuple[int, int], int]:
        """By replica and time, how long it was down. One that was not needed has only left."""
        found = {}
        ready = [version.replicas(period.ready) for period in self.periods]
        for at, period in enumerate(self.periods[1:], 1):
            if len(ready[at]) < (period.policy.scaling.replicas or self.at_start(version)):
                for replica in ready[at - 1] - ready[at]:
                    later = zip(self.periods[at:], ready[at:], strict=True)
                    back_ns = next((p.from_ns for p, up in later if replica in up), None)
                    if back_ns or ready[at]:  # Otherwise the version was unloaded.
                        found[replica, period.from_ns] = (back_ns or self.to_ns) - period.from_ns
        return found

    def replica_ns(self, steps: Iterable[tuple[int, int]]) -> int:
        """The sum over the window of a number of replicas, which changes at these times."""
        at_ns, counts = np.array(list(steps)).T
        return int(np.diff(at_ns.clip(self.from_ns, self.to_ns), append=self.to_ns) @ counts)


@dataclass(frozen=True)
class Record:
    environment: str
    service: str
    from_ns: int
    to_ns: int
    servers: list[Server]
    notes: tuple[str, ...] = ()

    @property
    def requests(self) -> int:
        return sum(server.requests for server in self.servers)


def record_of(
    recordings: Iterable[Recording],
    from_ns: int,
    to_ns: int,
    environment: str = "",
    service: str = "",
    notes: tuple[str, ...] = (),
) -> Record | None:
    """Of the requests that arrived in the window, if any. What is older tells of service times."""
    servers = [
        Server(each, from_ns, to_ns)
        for each in recordings
        if np.diff(np.searchsorted(each.arrivals["unix_us"] * 1000, [from_ns, to_ns]))[0] > 0
    ]
    if not servers:
        return None
    from_ns = min(server.origin_ns + server.from_ns for server in servers)
    to_ns = max(server.origin_ns + server.to_ns for server in servers)
    return Record(environment, service, from_ns, to_ns, servers, notes)


def _policy(text: str) -> Policy:
    try:
        return Policy.model_validate_json(text)
    except ValidationError:
        raise UserError(
            "The recorded policy is not one that this tailwatch knows. Run the same release "
            "for `serve` and here."
        ) from None


def _reply_ns(arrivals: Columns, batches: Columns) -> np.ndarray:
    """From the end of each request's batch to its reply. That batch is the last to have ended."""
    done_ns = np.sort(np.append(batches["at_ns"] + batches["service_ns"], 0))
    ended_ns = arrivals["at_ns"] + arrivals["latency_us"] * 1000 + CUT_NS
    last_ns = done_ns[np.searchsorted(done_ns, ended_ns, "right") - 1]
    known = np.isin(arrivals["outcome"], ANSWERED) & (last_ns > arrivals["at_ns"])
    found = ended_ns - last_ns
    return np.where(known, found, int(np.median(found[known])) if known.any() else 0)


def _hand_over_ns(arrivals: Columns, batches: Columns) -> tuple[int, int]:
    """What the front needs to start a batch: after an arrival, and after another batch's end."""
    causes_ns = np.append(arrivals["at_ns"], batches["at_ns"] + batches["service_ns"])
    order = np.argsort(causes_ns, kind="stable")
    at_ns = batches["at_ns"][batches["at_ns"] >= arrivals["at_ns"][0]]
    cause = order[np.searchsorted(causes_ns[order], at_ns + CUT_NS, "right") - 1]
    gaps_ns, arrived = (at_ns - causes_ns[cause]).clip(0), cause < len(arrivals["at_ns"])
    first, second = (
        min(int(np.median(each)), MOST_HAND_OVER_NS) if len(each) else 0
        for each in (gaps_ns[arrived], gaps_ns[~arrived])
    )
    return first, second


def _most_at_once(batches: Columns) -> int:
    ends_ns = np.sort(batches["at_ns"] + batches["service_ns"])
    ended = np.searchsorted(ends_ns, batches["at_ns"] + CUT_NS, "right")
    return max(int((np.arange(1, len(ended) + 1) - ended).max()), 1)


def _without_oldest(batches: Columns) -> Columns:
    old = batches["at_ns"] < 0
    kept = ~old
    for name in set(batches["version"]):
        kept[np.flatnonzero(old & (batches["version"] == name))[-OLD_BATCHES:]] = True
    return rows(batches, kept)
