"""What a check returns, and the figures that it gives as evidence."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tailwatch.api import Evidence
from tailwatch.conventions import Stage
from tailwatch_analyzer.diagnosis.kinds import Kind
from tailwatch_analyzer.diagnosis.scene import Contrast
from tailwatch_analyzer.percentiles import percentiles
from tailwatch_analyzer.wording import milliseconds

GROWN = 1.3  # A smaller change in load or speed is not worth naming.


@dataclass(frozen=True)
class Finding:
    kind: Kind
    stages: Collection[Stage]  # Those whose growth it can account for.
    fact: str  # A clause with the deciding figure. Empty where the stage's time says it all.
    evidence: Sequence[Evidence] = ()
    # How many times more work, or less capacity, it makes. Findings share a queue by this.
    # None: as much as its stages became slower.
    factor: float | None = None
    instance: str | None = None  # None: whichever stands out in its stages.
    title: str | None = None  # Where it can be more exact than its kind's.

    @property
    def of_the_queue(self) -> bool:
        """Its stage is where the time went, since it makes no stage slower."""
        return self.kind.startswith(("queue.", "replica.", "scaling.down", "gpu.kv", "process."))


def quantile(rows: pd.DataFrame, column: str, percentile: int = 50) -> float:
    values = rows[column].to_numpy(float, na_value=np.nan)
    known = ~np.isnan(values)
    if not known.any():
        return np.nan
    return percentiles(values[known], rows["weight"].to_numpy()[known], [percentile])[0]


def most_telling(rows: Contrast, column: str, name: str, unit: str = "ms") -> Evidence:
    """The median, unless the change is in the tail."""
    names = {50: "Median", 90: "p90", 99: "p99"}
    normal, during = (
        np.array([quantile(frame, column, each) for each in names])
        for frame in (rows.normal, rows.during)
    )
    growth = np.log1p(during) - np.log1p(np.nan_to_num(normal))
    index = int(np.argmax(growth >= min(growth.max(), growth.max() / 2)))
    what = f"{list(names.values())[index]} {name}"
    return figure(what, normal[index], during[index], unit, len(rows.during))


def more_often(rows: Contrast, column: str) -> tuple[float, float] | None:
    """The shares of rows for which the column is true, if it has grown well beyond chance."""
    sides = rows.normal, rows.during
    if not all(map(len, sides)):
        return None
    before, now = (float(np.average(side[column], weights=side["weight"])) for side in sides)
    pooled = np.average([before, now], weights=[len(side) for side in sides])
    chance = 3 * np.sqrt(pooled * (1 - pooled) * sum(1 / len(side) for side in sides))
    return (before, now) if now > max(GROWN * before, before + chance) else None


def figure(what: str, normal: float | None, during: float, unit: str, samples: int) -> Evidence:
    """A share is given from 0 to 1, with the unit `%`."""
    scale = 100 if unit == "%" else 1
    return Evidence(
        what=what[0].upper() + what[1:],
        normal=None if normal is None or np.isnan(normal) else scale * normal,
        during=scale * during,
        unit=unit,
        samples=samples,
    )


def against_normal(evidence: Evidence) -> str:
    """Such as `40 ms (normally 6 ms)`."""
    during = _amount(evidence.during, evidence.unit)
    if evidence.normal is None:
        return during
    return f"{during} (normally {_amount(evidence.normal, evidence.unit)})"


def said(evidence: Evidence) -> str:
    """Such as `the median batch size is 16 (normally 2)`."""
    return f"the {evidence.what[0].lower()}{evidence.what[1:]} is {against_normal(evidence)}"


def _amount(value: float, unit: str) -> str:
    if unit == "ms":
        return milliseconds(value)
    number = f"{value:,.0f}" if value >= 9.95 or unit == "%" else f"{round(value, 2):.2g}"
    return f"{number}{'' if unit in ('', '%', '/s') else ' '}{unit}"
