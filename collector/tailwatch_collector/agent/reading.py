"""One value of one gauge. A probe gives no reading for what it cannot read."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tailwatch.conventions import Metric


@dataclass(frozen=True)
class Reading:
    metric: Metric
    value: float
    attributes: Mapping[str, str] = field(default_factory=dict)
    unit: str = "1"
