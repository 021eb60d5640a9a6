"""Trouble that is no spike: a state that a check finds to hold, and later not to."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from tailwatch.api import IncidentType, Severity


@dataclass(frozen=True)
class Condition:
    key: str  # The same for as long as it holds, and no other condition's of its type.
    type: IncidentType
    severity: Severity
    environment: str
    service: str
    since_s: int
    summary: str
    advice: str
    # From and to, in Unix seconds. With `during_s`, the slowness in it is explained.
    during_s: tuple[int, int] | None = None
    normal_s: tuple[int, int] | None = None
    callers: tuple[str, ...] = ()  # The services that wait for it, and so share its trouble.


# Given the time and its own open conditions by key, a check returns all that hold now. One that it
# leaves out is resolved, so where it cannot tell, it returns the open one again.
Check = Callable[[float, Mapping[str, Condition]], list[Condition]]
