"""All that an explanation may look at: a spike's telemetry beside that of normal times."""

from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd


@dataclass(frozen=True)
class Contrast:
    """The same kind of rows from normal times and from the spike."""

    normal: pd.DataFrame
    during: pd.DataFrame

    def where(self, **equal: str) -> "Contrast":
        def matching(rows: pd.DataFrame) -> pd.DataFrame:
            for column, value in equal.items():
                is_equal = rows[column] == value
                rows = rows if is_equal.all() else rows[is_equal]
            return rows

        return self.map(matching)

    def map(self, change: Callable[[pd.DataFrame], pd.DataFrame]) -> "Contrast":
        return Contrast(change(self.normal), change(self.during))


@dataclass(frozen=True)
class Scene:
    services: list[str]  # Those that the detector found slow. The cause may lie in another.
    end_ns: int
    requests: Contrast
    links: Contrast
    gauges: Contrast  # name, service, place, device, time_ns, value. They go on past `end_ns`.
