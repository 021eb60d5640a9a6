"""Tells deploys and rollbacks from the versions that a model's requests carry.

A stint is a stretch of time in which a version served. A deploy is the start of a stint of a newer
version. A rollback is the end of one, where only older versions go on. Markers follow from the
stints alone, so requests that come twice, late or out of order give the same ones.

A version has not left just because it is quiet: a canary may get one request in a thousand. If it
had k of the service's last n requests, the chance that it gets none of the next m is about
(n / (n + m))^k.
"""

from collections.abc import Iterator, Mapping
from math import inf, log1p
from typing import NamedTuple

from msgspec import Struct, field

ABSENT_S = 30  # Of traffic to others. Replicas export at different times.
SURE = 14.0  # Chance alone gets that far once in a million.
REMEMBERED = 30  # Requests of a version, from which its share is taken.
TOGETHER_S = 10  # What is seen this soon after the first request was there all along.
MOST_STINTS = 100
MOST_AT_ONCE, AT_ONCE_S = 20, 600  # More than that are not versions, but some other label.


class Stint(Struct):
    number: int
    version: str
    first_s: float
    last_s: float
    own: float = 0  # k
    among: float = 0  # n
    missed: float = 0  # m
    missed_s: int = 0
    counted_s: int = 0  # The second that `missed` is counted up to.

    @property
    def over(self) -> bool:
        surprise = self.own * log1p(self.missed / max(self.among, 1))
        return self.missed_s >= ABSENT_S and surprise >= SURE

    def extend(self, last_s: float, own: int, total: int) -> None:
        self.own, self.among = self.own + own, self.among + self.missed + total
        fade = min(REMEMBERED / self.own, 1) if self.own else 1
        self.own, self.among = self.own * fade, self.among * fade
        self.last_s, self.missed, self.missed_s, self.counted_s = last_s, 0, 0, int(last_s)


class Sighting(NamedTuple):
    """The requests of one version in one second."""

    first_s: float
    last_s: float
    samples: int


class Marker(NamedTuple):
    at_s: float
    version: str
    previous_version: str
    rollback: bool


class History(Struct):
    stints: list[Stint] = field(default_factory=list)  # By their start.
    numbered: int = 0

    @property
    def outline(self) -> list[tuple[float, bool]]:
        """The markers change only if this does."""
        return [(each.first_s, each.over) for each in self.stints]

    def see(self, second: int, sightings: Mapping[str, Sighting]) -> None:
        total = sum(each.samples for each in sightings.values())
        for version, sighting in sightings.items():
            self._place(version, sighting, total)
        for stint in self.stints:
            if stint.counted_s < second and stint.version not in sightings:
                stint.missed, stint.missed_s = stint.missed + total, stint.missed_s + 1
                stint.counted_s = second

    def markers(self) -> dict[str, Marker]:
        """By a key that stays the same when late requests move a marker."""
        return dict(self._markers())

    def forget_the_oldest(self) -> None:
        while len(self.stints) > MOST_STINTS:
            self.stints.remove(min(self.stints, key=lambda each: each.last_s))

    def _place(self, version: str, seen: Sighting, total: int) -> None:
        own = [each for each in self.stints if each.version == version]
        before = next((each for each in reversed(own) if each.first_s <= seen.first_s), None)
        after = next((each for each in own if each.first_s > seen.first_s), None)
        if before and (not before.over or seen.first_s - before.last_s < ABSENT_S):
            if seen.last_s > before.last_s:
                before.extend(seen.last_s, seen.samples, total)
            if after and after.first_s - before.last_s < ABSENT_S:
                self.stints.remove(before)
                after.number, after.first_s = before.number, before.first_s
        elif after and not self._changed_between(seen.first_s, after.first_s):
            after.first_s = seen.first_s
        elif self._has_room(seen.first_s):
            self.numbered += 1
            stint = Stint(self.numbered, version, seen.first_s, seen.last_s)
            stint.extend(seen.last_s, seen.samples - 1, total)
            self.stints.append(stint)
        else:
            return
        self.stints.sort(key=lambda each: each.first_s)

    def _changed_between(self, from_s: float, to_s: float) -> bool:
        return any(from_s < each.first_s < to_s - ABSENT_S for each in self.stints)

    def _has_room(self, at_s: float) -> bool:
        near = [each for each in self.stints if abs(each.last_s - at_s) < AT_ONCE_S]
        return sum(not each.over for each in near) < MOST_AT_ONCE

    def _markers(self) -> Iterator[tuple[str, Marker]]:
        age = {each.version: -each.first_s for each in reversed(self.stints)}
        for stint in self.stints:
            others = [each for each in self.stints if each.version != stint.version]
            earlier = [each for each in others if each.first_s < stint.first_s]
            if earlier and stint.first_s > self.stints[0].first_s + TOGETHER_S:
                # Of those that were still serving, the oldest stint has most likely the traffic.
                old = max(earlier, key=lambda each: min(each.last_s, stint.first_s - TOGETHER_S))
                if age[old.version] > age[stint.version]:
                    marker = Marker(stint.first_s, stint.version, old.version, False)
                    yield f"{stint.number} began", marker
            later = [each for each in others if each.last_s > stint.last_s]
            next_s = max(min((each.first_s for each in later), default=inf), stint.last_s)
            if stint.over and later:
                heirs = (each for each in later if each.first_s <= next_s + ABSENT_S)
                heir = min(heirs, key=lambda each: age[each.version])
                if age[heir.version] > age[stint.version] + TOGETHER_S:
                    at_s = max(heir.first_s, stint.last_s)
                    yield f"{stint.number} ended", Marker(at_s, heir.version, stint.version, True)
