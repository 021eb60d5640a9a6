"""Which metrics left their normal level with the latency, or before it.

A series is cut where two means fit it best, near the latency's onset. It has moved if its mean in
the spike is many standard deviations from the readings before the cut. Neighbouring readings are
alike, so they count for less than their number: a series that wanders or climbs proves little.
"""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np
import orjson
import pandas as pd
from numpy.typing import NDArray

from tailwatch.api import Mover
from tailwatch.conventions import NS_PER_S
from tailwatch_analyzer.diagnosis import chance
from tailwatch_analyzer.diagnosis.chance import Floats
from tailwatch_analyzer.diagnosis.scene import Contrast

SERIES = ["name", "unit", "labels", "place"]

LONGEST_LEAD_S, LONGEST_LAG_S = 120, 10
BLUR_S = 2  # Of an onset.
LEAST_READINGS = 3  # Of normal times.
LEAST_DEVIATIONS = 3
LEAST_CHANGE = 0.15  # Of the larger of the two levels.
LEAST_SPREAD = 0.01  # Likewise, so that a constant has one.
LEAST_POINTS = 5  # Of a percentage.
FALSE_FINDINGS = 0.01  # The test is on the safe side already: it sets a mean against readings.
MOST_TOLD, MOST_CHARACTERS = 8, 120

_RESTATES = re.compile(
    r"latency(?<!disk.latency)|time_(to|per)_|scrape_|"
    r"(request|server|client|operation|inference|response).*(duration|time|seconds)"
)


class _Move(NamedTuple):
    normal: float
    during: float
    lead_s: float | None
    evidence: float
    deviations: float


def movers(readings: Contrast, onset_ns: int, end_ns: int) -> list[Mover]:
    """The rows have `SERIES`, time_ns and value. Those of the spike may go on past `end_ns`."""
    rows = pd.concat([readings.normal.assign(calm=True), readings.during.assign(calm=False)])
    names = [name for name in rows["name"].unique() if not _RESTATES.search(name)]
    rows = rows[rows["name"].isin(names)].sort_values(["calm", "time_ns"], ascending=[False, True])
    seconds = ((rows["time_ns"] - onset_ns) / NS_PER_S).to_numpy(float)
    values, calm = rows["value"].to_numpy(float), rows["calm"].to_numpy(bool)
    series: dict[tuple[str, ...], NDArray[np.intp]] = rows.groupby(SERIES).indices
    pasts: dict[tuple[str, ...], list[NDArray[np.intp]]] = {}
    for key, at in series.items():
        pasts.setdefault(key[:-1], []).append(at[calm[at]])

    found, bar = [], chance.bar(len(series), FALSE_FINDINGS)
    for key, at in series.items():
        if is_new := not calm[at].any():  # A new pod has no past, but its predecessors had one.
            at = np.concatenate([*pasts[key[:-1]], at])
        move = _move(seconds[at], values[at], calm[at], (end_ns - onset_ns) / NS_PER_S, is_new)
        if move and move.evidence >= bar:
            found.append((key, move))

    counts, told = Counter(key[0] for key, _ in found), {}
    for (name, unit, labels, place), move in sorted(found, key=lambda pair: -_rank(pair[1])):
        if name not in told and (unit != "%" or abs(move.during - move.normal) >= LEAST_POINTS):
            pairs = (f"{key}={value}" for key, value in orjson.loads(labels).items())
            told[name] = Mover(
                name=name[:MOST_CHARACTERS],
                source=" ".join(filter(None, [place, *pairs]))[:MOST_CHARACTERS],
                unit=unit[:MOST_CHARACTERS],
                normal=move.normal,
                during=move.during,
                lead_s=move.lead_s,
                others=counts[name] - 1,
            )
    return list(told.values())[:MOST_TOLD]


def _rank(move: _Move) -> float:
    """What moved first is likelier to be the cause, and what moved after to be an effect."""
    return float(np.log(move.deviations) + 2 * np.sign(move.lead_s or 0))


def _move(
    seconds: Floats, values: Floats, calm: NDArray[np.bool_], end_s: float, is_new: bool
) -> _Move | None:
    """`seconds` count from the onset. The normal readings come first."""
    first = int(calm.sum())
    within = int((seconds[first:] <= end_s).sum())
    # A gauge that is read once a minute shows a spike only afterwards.
    count = min(first + within + (within < LEAST_READINGS), len(values))
    seconds, values = seconds[:count], values[:count]
    if count == first or first < LEAST_READINGS or not 0 < np.ptp(values) < 1e100:
        return None
    steps_s = np.abs(np.diff(seconds))
    step_s = float(np.median(steps_s))

    cuts = np.arange(max(LEAST_READINGS, first // 2), count)
    is_near = (seconds[cuts] >= -LONGEST_LEAD_S) & (seconds[cuts] <= LONGEST_LAG_S + 2 * step_s)
    cuts = cuts[(cuts == first) | (is_near & (not is_new))]
    sums = np.cumsum(values - values.mean())[cuts - 1]
    cut = int(cuts[np.argmax(sums**2 / (cuts * (count - cuts)))])

    before, after = values[: min(cut, first)], values[max(cut, first) :]
    if cut <= first and cut > 3 * LEAST_READINGS:
        before = before[:-1]  # It may straddle the change.
    normal, during = float(before.mean()), float(after.mean())
    change, scale = abs(during - normal), max(abs(during), abs(normal))
    spread = max(float(before.std(ddof=1)), LEAST_SPREAD * scale)
    if not change or change < LEAST_CHANGE * scale or change < LEAST_DEVIATIONS * spread:
        return None
    moved = (after - normal) * np.sign(during - normal) >= change / 2
    early = moved[: max(len(moved) // 2, 1)]
    if moved.sum() < min(2, (count - first) / 2) or not early.any():  # A blip, or a late effect.
        return None

    centred = before - normal
    likeness = max(float(centred[1:] @ centred[:-1]) / (len(before) * spread**2), 0)
    samples = max(len(before) * (1 - likeness) / (1 + likeness), LEAST_READINGS)
    lead_s: float | None = None
    if not is_new and steps_s[cut - 1] <= 3 * step_s + 2 * BLUR_S:
        # It moved between two readings. Only what is sure of the lead is told.
        least_s, most_s = -seconds[cut], -seconds[cut - 1]
        lead_s = round(least_s if least_s > BLUR_S else most_s if most_s < -BLUR_S else 0)
    evidence = chance.of_deviation(change / spread, samples)
    return _Move(normal, during, lead_s, evidence, change / spread)
