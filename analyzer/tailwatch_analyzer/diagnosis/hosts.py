"""Which names mean the same host: a short name, a full name and an address can."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple


class Sighting(NamedTuple):
    """One sender's names for the host that it reads."""

    sender: str
    host: str
    aliases: frozenset[str]


class Hosts:
    def __init__(self, sightings: Iterable[Sighting], others: Iterable[str]) -> None:
        sightings = set(sightings)
        self._parents: dict[str, str] = {}
        # Through a proxy or a tunnel, one exporter's hosts share an address. It then names none.
        claims: dict[tuple[str, str], set[str]] = defaultdict(set)
        for each in sightings:
            for alias in each.aliases:
                claims[each.sender, _plain(alias)].add(_plain(each.host))
        shared = {alias for (_, alias), hosts in claims.items() if len(hosts) > 1}
        for (_, alias), hosts in claims.items():
            if alias not in shared:
                self._join(alias, min(hosts))

        names = {*map(_plain, others), *(_plain(each.host) for each in sightings), *self._parents}
        longer: dict[str, set[str]] = defaultdict(set)
        for name in names:
            short, dot, rest = name.partition(".")
            if dot and not rest.replace(".", "").isdigit():
                longer[short].add(name)
        # `gpu-1` is `gpu-1.east`, unless there is a `gpu-1.west` too.
        for short, full in longer.items():
            if short in names and len({self.id_of(name) for name in full}) == 1:
                self._join(short, min(full))

    def id_of(self, name: str) -> str:
        """Equal for names of one host. Empty for no name."""
        name = _plain(name)
        while self._parents.get(name, name) != name:
            name = self._parents[name]
        return name

    def _join(self, one: str, other: str) -> None:
        if one and other:
            root = self.id_of(other)
            self._parents[self.id_of(one)] = self._parents[root] = root


def _plain(name: str) -> str:
    return name.lower().rstrip(".")
