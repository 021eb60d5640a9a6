"""All that an action needs of the thing that it changes.

Settings are flat: a dotted key for each JSON value that can be set, and put back, by itself.
A refusal is a `UserError`, a stale revision a `Conflict`, and a target that cannot be reached is
`Unavailable`. After any of those but `InDoubt`, nothing has changed.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from tailwatch.errors import Conflict, Unavailable

Settings = Mapping[str, Any]


class InDoubt(Unavailable):
    """An order went out and no answer came, so it may or may not have been carried out."""


@dataclass(frozen=True)
class Snapshot:
    revision: int  # It moves with each change or restart, whoever makes it.
    settings: Settings
    replicas: list[str]  # As telemetry names them.
    settled: bool  # No replica is still starting.


class Controllable(Protocol):
    def read(self) -> Snapshot: ...

    def rehearse(self, revision: int, values: Settings) -> Settings:
        """All settings as `change` would leave them. None asks for a default."""

    def change(self, revision: int, values: Settings) -> Snapshot:
        """All of them or none. With no values, it only bars earlier orders from taking effect."""

    def restart(self, revision: int, replica: str) -> Snapshot: ...


def stale_revision(service: str) -> Conflict:
    return Conflict(f"The settings of {service!r} have changed meanwhile. Look at them again.")
