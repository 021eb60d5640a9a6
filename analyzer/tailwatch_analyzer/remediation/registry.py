"""Model servers that have registered themselves with an operator's credential.

Nothing is stored: a server registers again every few seconds, so this fills again after a restart.
"""

import threading
from dataclasses import dataclass

from tailwatch.config import Target
from tailwatch.control import REGISTER_EVERY_S
from tailwatch.errors import Conflict

# A server that has missed this many turns gives way to another one of the same service.
HELD_S = 3 * REGISTER_EVERY_S
# Until then it stays a target, so that an action on it fails in the log and not in silence.
KEPT_S = 3600
MAX_SERVICES = 1000


@dataclass(frozen=True)
class _Entry:
    target: Target
    seen_s: float


class Registry:
    def __init__(self) -> None:
        self._entries: dict[str, _Entry] = {}
        self._lock = threading.Lock()

    def targets(self, now_s: float) -> dict[str, Target]:
        with self._lock:
            self._forget(now_s)
            return {service: entry.target for service, entry in self._entries.items()}

    def add(self, target: Target, now_s: float) -> None:
        with self._lock:
            self._forget(now_s)
            held = self._entries.get(target.service)
            if held and held.target.url != target.url and now_s - held.seen_s < HELD_S:
                raise Conflict(
                    f"{held.target.url.host}:{held.target.url.port} has already registered "
                    f"{target.service!r}. Register only the front of a service."
                )
            if not held and len(self._entries) >= MAX_SERVICES:
                raise Conflict(f"{MAX_SERVICES} services are registered. Add a [[target]] instead.")
            self._entries[target.service] = _Entry(target, now_s)

    def _forget(self, now_s: float) -> None:
        self._entries = {k: e for k, e in self._entries.items() if now_s - e.seen_s < KEPT_S}
