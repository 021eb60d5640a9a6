"""Which services call each other."""

from collections import defaultdict

from tailwatch_analyzer.detection.signals import ServiceKey


class Calls:
    def __init__(self) -> None:
        self._callers: dict[ServiceKey, set[str]] = defaultdict(set)
        self._neighbours: dict[ServiceKey, set[str]] = defaultdict(set)

    def add(self, environment: str, caller: str, callee: str) -> None:
        self._callers[environment, callee].add(caller)
        self._neighbours[environment, callee].add(caller)
        self._neighbours[environment, caller].add(callee)

    def connected(self, service: ServiceKey) -> set[str]:
        """The services that calls lead to from this one, in either direction, and itself."""
        return _reached(service, self._neighbours)

    def waiting_for(self, service: ServiceKey) -> set[str]:
        """Its callers, their callers and so on."""
        return _reached(service, self._callers) - {service[1]}


def _reached(service: ServiceKey, edges: dict[ServiceKey, set[str]]) -> set[str]:
    environment, name = service
    found, frontier = {name}, [name]
    while frontier:
        new = edges.get((environment, frontier.pop()), set()) - found
        found |= new
        frontier += new
    return found
