"""Explains a window for which no alert speaks. What the asker leaves open is found in the data."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

import pandas as pd

from tailwatch.api import Explanation
from tailwatch.conventions import NS_PER_S
from tailwatch.errors import NotFound, UserError
from tailwatch_analyzer.diagnosis.scene import Contrast
from tailwatch_analyzer.diagnosis.trouble import Trouble, troubles, worst_period
from tailwatch_analyzer.gathering import ENOUGH_REQUESTS, Normal, Question, answer
from tailwatch_analyzer.moments import at_ns
from tailwatch_store.queries import Telemetry, Window
from tailwatch_store.queries.samples import calls, extent, tally

SEARCH_STEPS = 200
SMALL_SHARE = 0.5  # Slow routes with less of a service's traffic are looked at alone.
STRIKING_SCORE = 0.7  # Twice as slow, which is worth telling even of a few requests.
ALL_TIME = 2**63 - 1
NEVER = Window(0, 0)


def explained_between(
    telemetry: Telemetry,
    environment: str | None,
    service: str | None,
    during: Window,
    normal_of: Callable[[str, Collection[str]], Normal],  # For an environment's services.
) -> Explanation:
    """Why a service, or something that it calls, was slow. With none named, the troubled one."""
    cells = _cells(telemetry, environment, service, during)
    contrasts = [
        Contrast(_usual(telemetry, own, normal_of(str(name), set(own["service"]))), own)
        for name, own in cells.groupby("environment")
    ]
    found = _troubles(contrasts, _felt) or _troubles(contrasts, _durations)
    cells = _durations(cells)
    busiest = cells.groupby(["environment", "service"])["weight"].sum().idxmax()
    environment, foremost = found[0][:2] if found else busiest
    found = [each for each in found if each.environment == environment]
    slow = list(dict.fromkeys([foremost, *(each.service for each in found)]))

    pairs = calls(telemetry, environment, during)
    pairs += [] if service else [(callee, caller) for caller, callee in pairs]
    services = _reached(slow, pairs)
    normal = normal_of(environment, services)
    routes = _small_routes(found, cells[cells["environment"] == environment])
    question = Question(environment, slow, services, during, normal, routes)
    explanation = answer(telemetry, question)
    is_striking = any(cause.score >= STRIKING_SCORE for cause in explanation.causes)
    if service or found or is_striking or not explanation.normal_period:
        return explanation
    # Among many services, one is always a little slower by chance.
    summary = "No service is clearly slower than normal, or fails more."
    return explanation.model_copy(update={"summary": summary, "causes": [], "metrics": []})


def explained_worst(
    telemetry: Telemetry, environment: str | None, service: str | None, search: Window
) -> Explanation:
    """The part of `search` that stands out most, against what precedes it or else what follows."""
    if known := extent(telemetry, search.to_ns):
        search = search._replace(from_ns=max(search.from_ns, known.from_ns))
    step_ns = (search.to_ns - search.from_ns) // SEARCH_STEPS + 1
    cells = _cells(telemetry, environment, service, search, step_ns)
    felt = _felt(cells)
    felt = felt.assign(route=felt["measure"] + " " + felt["route"])  # Each is a series of its own.
    worst = worst_period(felt, step_ns, search.from_ns)
    if worst is None and cells["streamed"].any():
        worst = worst_period(_durations(cells), step_ns, search.from_ns)
    if worst is None:
        normal = Normal([NEVER], [NEVER])
        found = explained_between(telemetry, environment, service, search, lambda *_: normal)
        summary = (
            "Cannot tell: latency does not clearly change in this period, so there is nothing to "
            "compare. Say when the trouble began, or give a baseline."
        )
        return found.model_copy(update={"summary": summary, "causes": []})
    during = Window(worst[0], min(worst[1], search.to_ns))
    before, after = Window(search.from_ns, during.from_ns), Window(during.to_ns, search.to_ns)
    lengths_ns = [each.to_ns - each.from_ns for each in (before, after)]
    if lengths_ns[0] >= lengths_ns[1] / 10:
        normal = Normal.before(during.from_ns, lambda _: (), search.from_ns)
        if lengths_ns[0] < 60 * NS_PER_S:  # Too short to give any of it up.
            normal = replace(normal, periods=[before])
    else:
        normal = Normal([after], [after])
    return explained_between(telemetry, environment, service, during, lambda *_: normal)


def _durations(cells: pd.DataFrame) -> pd.DataFrame:
    return cells[cells["measure"] == "duration"]


def _felt(cells: pd.DataFrame) -> pd.DataFrame:
    """A long answer is not a slow one, so where the token times are known, they come first."""
    return cells[(cells["measure"] != "duration") | ~cells["streamed"]]


def _troubles(
    contrasts: Iterable[Contrast], view: Callable[[pd.DataFrame], pd.DataFrame]
) -> list[Trouble]:
    """The clearest first."""
    found = [
        trouble
        for cells in (each.map(view) for each in contrasts)
        for measure in cells.during["measure"].unique()
        for trouble in troubles(cells.where(measure=measure))
    ]
    return sorted(found, key=lambda each: -each.evidence)


def _usual(telemetry: Telemetry, cells: pd.DataFrame, normal: Normal) -> pd.DataFrame:
    """Normal times' cells, for those of one environment."""
    past, environment = normal.telemetry or telemetry, cells["environment"].iloc[0]
    for window in normal.periods:
        usual: pd.DataFrame = tally(
            past, environment, window, ALL_TIME, normal.spikes(window)
        ).to_pandas()
        own = _durations(usual[usual["service"].isin(cells["service"])])
        if own["samples"].sum() >= ENOUGH_REQUESTS:
            break
    return usual


def _cells(
    telemetry: Telemetry,
    environment: str | None,
    service: str | None,
    window: Window,
    step_ns: int = ALL_TIME,
) -> pd.DataFrame:
    cells: pd.DataFrame = tally(telemetry, environment, window, step_ns).to_pandas()
    if cells.empty:
        known = extent(telemetry)
        where = "" if environment is None else f" in the environment {environment!r}"
        cure = f"There are some from {_told(known)}." if known else "Send or import some traces."
        raise NotFound(f"No request{where} ended from {_told(window)}. {cure}")
    if service is None:
        return cells
    if not (cells["service"] == service).any():
        names = ", ".join(map(repr, sorted(cells["service"].unique())[:10]))
        raise NotFound(f"{service!r} had no requests from {_told(window)}. These had: {names}.")
    return cells[cells["service"] == service]


def checked(from_ns: int, to_ns: int) -> Window:
    if not 0 <= from_ns < to_ns <= ALL_TIME:
        raise UserError("The start must come before the end, and both between 1970 and 2262.")
    return Window(from_ns, to_ns)


def _told(window: Window) -> str:
    return " to ".join(f"{at_ns(ns):%Y-%m-%dT%H:%M:%SZ}" for ns in window)


def _reached(services: Collection[str], pairs: Sequence[tuple[str, str]]) -> set[str]:
    found = set(services)
    while further := {other for one, other in pairs if one in found} - found:
        found |= further
    return found


def _small_routes(found: Iterable[Trouble], cells: pd.DataFrame) -> dict[str, list[str]]:
    weights = cells.groupby(["service", "route"])["weight"].sum()
    shares: dict[str, dict[str, float]] = {}
    for each in found:
        own = weights[each.service]
        shares.setdefault(each.service, {})[each.route] = own[each.route] / own.sum()
    return {name: list(own) for name, own in shares.items() if sum(own.values()) < SMALL_SHARE}
