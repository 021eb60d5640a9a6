"""What a probe gives: a value of a gauge, or the reason why there is none."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

from tailwatch.conventions import Metric

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Reading:
    metric: Metric
    value: float
    attributes: Mapping[str, str] = field(default_factory=dict)
    unit: str = "1"
    # Resource attributes, where the reading is of a container and not of the whole host.
    owner: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class Missing:
    metrics: tuple[Metric, ...]
    reason: str


class Probe(Protocol):
    def read(self, now_ns: int) -> Iterable[Reading | Missing]:
        """`now_ns` is monotonic. A rate has no value at the first call."""


class Counters(Generic[Key]):
    """Turns the kernel's running totals into increases."""

    def __init__(self) -> None:
        self._last: Mapping[Key, Sequence[float]] = {}

    def advance(self, totals: Mapping[Key, Sequence[float]]) -> dict[Key, list[float]]:
        """A key that is new, or has a total that was reset or has wrapped, is left out once."""
        last, self._last = self._last, totals
        rises = {
            key: [now - before for now, before in zip(values, last[key], strict=True)]
            for key, values in totals.items()
            if key in last
        }
        return {key: values for key, values in rises.items() if min(values) >= 0}
