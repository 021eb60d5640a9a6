"""Finds in the store the two sets of requests that a comparison asks for."""

from collections.abc import Iterable
from typing import NamedTuple

import pandas as pd

from tailwatch.api import Arm, ComparisonRequest
from tailwatch.conventions import NS_PER_S
from tailwatch.errors import NotFound, UserError
from tailwatch_analyzer.moments import unix_ns
from tailwatch_store.queries import Telemetry, Window, arms

LOOKBACK_NS = 7 * 86400 * NS_PER_S  # From the newest request, where no start is given.
NEAR_NS = 3600 * NS_PER_S
TOGETHER_NS = 10 * NS_PER_S
MOST_SAMPLES = 2_000_000  # Of an arm. More are thinned.
MOST_BY_ATTRIBUTE = 5_000_000
MOST_LISTED = 8


class Side(NamedTuple):
    value: str | None
    rows: pd.DataFrame


def find_arms(telemetry: Telemetry, asked: ComparisonRequest) -> tuple[arms.Scope, Side, Side]:
    environment, service, last_ns = _service(telemetry, asked)
    scope = arms.Scope(environment, service, asked.route, asked.model)
    windows = [_window(arm, last_ns) for arm in (asked.baseline, asked.candidate)]
    values = [asked.baseline.value, asked.candidate.value]
    by_value = values != [None, None] or windows[0] == windows[1]
    column = arms.COLUMNS.get(asked.by) if by_value else "service"

    surveys = {window: _Survey(telemetry, scope, window, column, asked.by) for window in {*windows}}
    if windows[0] == windows[1]:
        seen = surveys[windows[0]].seen
        if not surveys[windows[0]].samples:
            filters = {"route": asked.route, "model": asked.model}
            named = " and ".join(f"{k} {v!r}" for k, v in filters.items() if v is not None)
            where = f" with {named}" if named else ""
            raise NotFound(f"{service} has no requests in this range{where}. Widen the search.")
        values = _values(seen, asked, service)
        if asked.baseline.start is None and values[1] in seen.index:
            windows[0] = _near(windows[0], seen.loc[values[0]], seen.loc[values[1]])
            surveys[windows[0]] = surveys[windows[1]]
    apart = windows[0].to_ns < windows[1].from_ns or windows[1].to_ns < windows[0].from_ns
    if not apart and (values[0] == values[1] or None in values):
        raise UserError("The arms share requests. Give them different values, or separate ranges.")
    baseline, candidate = (
        Side(value, surveys[window].rows(window, value))
        for value, window in zip(values, windows, strict=True)
    )
    if baseline.rows.empty:
        raise NotFound(f"The baseline has no requests of {service}. Check its range and filters.")
    guessed = values[0] != asked.baseline.value and column == "model_version"
    models = (set(side.rows["model"].unique()) for side in (baseline, candidate))
    if guessed and len(candidate.rows) and not set.intersection(*models):
        raise UserError(
            f"Versions {_listed(filter(None, values))} are of different models. "
            "Name the model, or the baseline."
        )
    return scope, baseline, candidate


class _Survey:
    """The values that the requests of a window have. `seen` has a row for each."""

    def __init__(
        self, telemetry: Telemetry, scope: arms.Scope, window: Window, column: str | None, by: str
    ) -> None:
        self._telemetry, self._scope, self._column = telemetry, scope, column
        found = arms.values_of(telemetry, scope, window, column)
        seen = pd.DataFrame(found, columns=["value", "samples", "first_ns", "last_ns"])
        self.samples = int(seen["samples"].sum())
        if column:
            self.seen = seen[seen["value"].fillna("") != ""].set_index("value")
            return
        if self.samples > MOST_BY_ATTRIBUTE:
            raise UserError(
                f"A comparison by an attribute reads at most {MOST_BY_ATTRIBUTE:,} requests, and "
                f"this range has {self.samples:,}. Shorten it."
            )
        self._rows = arms.by_attribute(telemetry, scope, window, by).to_pandas()
        times = self._rows.groupby("value")["end_ns"]
        self.seen = times.agg(samples="size", first_ns="min", last_ns="max")

    def rows(self, window: Window, value: str | None) -> pd.DataFrame:
        if not self._column:
            rows = self._rows[self._rows["end_ns"].between(*window)]
            return rows if value is None else rows[rows["value"] == value]
        samples = self.samples if value is None else int(self.seen["samples"].get(value, 0))
        if samples > MOST_SAMPLES:  # The window may have been narrowed since.
            counted = arms.values_of(self._telemetry, self._scope, window, self._column)
            samples = sum(each["samples"] for each in counted if value in (None, each["value"]))
        stride = max(-(-samples // MOST_SAMPLES), 1)
        found = arms.by_column(self._telemetry, self._scope, window, self._column, value, stride)
        return found.to_pandas()


def _service(telemetry: Telemetry, asked: ComparisonRequest) -> tuple[str, str, int]:
    stored = arms.stored_services(telemetry, asked.service)
    found = [each for each in stored if asked.environment in (None, each["environment"])]
    if stored and not found:
        environments = _listed(each["environment"] for each in stored)
        raise NotFound(f"There is no environment {asked.environment!r}. Try {environments}.")
    if not found:
        others = _listed(each["service"] for each in arms.stored_services(telemetry, None))
        raise NotFound(
            f"No traced requests of {asked.service!r} are stored. These have some: {others}."
            if others
            else "No traced requests are stored. Send or import some, or check the data folder."
        )
    for name in ("service", "environment"):
        if len(choices := {each[name] for each in found}) > 1:
            raise UserError(f"Name the {name}: there are {_listed(choices)}.")
    return found[0]["environment"], found[0]["service"], found[0]["last_ns"]


def _window(arm: Arm, last_ns: int) -> Window:
    to_ns = unix_ns(arm.end) - 1 if arm.end else 2**63 - 1
    from_ns = unix_ns(arm.start) if arm.start else max(min(to_ns, last_ns) - LOOKBACK_NS, 0)
    if not 0 <= from_ns <= to_ns < 2**63:
        raise UserError("A range must start before it ends, and between the years 1970 and 2262.")
    return Window(from_ns, to_ns)


def _values(seen: pd.DataFrame, asked: ComparisonRequest, service: str) -> list[str | None]:
    """What is not named is the newest, and the last that ran before or beside it."""
    baseline, candidate = asked.baseline.value, asked.candidate.value
    if seen.empty:
        raise NotFound(
            f"No request of {service} in this range has a value of {asked.by!r}. "
            "Compare by something else, or compare two time ranges."
        )
    if baseline is not None and baseline not in seen.index:
        raise NotFound(f"No request has {asked.by} {baseline!r}. There are {_listed(seen.index)}.")
    others = seen.drop([baseline, candidate], errors="ignore")
    missing = [baseline, candidate].count(None)
    if len(others) < missing:
        raise UserError(
            f"The only {asked.by} of {service} in this range is {_listed(seen.index)}. "
            "Widen the range, or compare two time ranges."
        )
    if missing and len(others) > missing and arms.COLUMNS.get(asked.by) != "model_version":
        raise UserError(f"Name the baseline and the candidate: there are {_listed(seen.index)}.")
    if candidate is None:
        # Arms that began together go by name: a and b, control and treatment, 9 and 10.
        newest = others.index[others["first_ns"] >= others["first_ns"].max() - TOGETHER_NS]
        candidate = max(newest, key=lambda name: (len(name), name))
    if baseline is None:
        baseline = others["last_ns"].drop(candidate, errors="ignore").idxmax()
    return [baseline, candidate]


def _near(window: Window, baseline: pd.Series, candidate: pd.Series) -> Window:
    """Last week's baseline says little of a candidate's first ten minutes."""
    reach_ns = max(int(candidate["last_ns"] - candidate["first_ns"]), NEAR_NS)
    from_ns = int(min(candidate["first_ns"], baseline["last_ns"])) - reach_ns
    to_ns = int(max(candidate["last_ns"], baseline["first_ns"])) + reach_ns
    return Window(max(from_ns, window.from_ns), min(to_ns, window.to_ns))


def _listed(names: Iterable[str]) -> str:
    distinct = sorted(set(names))
    more = ", ..." if len(distinct) > MOST_LISTED else ""
    return ", ".join(map(repr, distinct[:MOST_LISTED])) + more
