"""The time range of a chart, and the width of its steps."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

from fastapi import Depends

from tailwatch.conventions import NS_PER_S
from tailwatch.errors import UserError
from tailwatch_analyzer.moments import unix_ns
from tailwatch_store.queries import Window
from tailwatch_store.queries.latency import whole_steps
from tailwatch_store.rollups import HOUR_NS, MINUTE_NS

DEFAULT_RANGE = timedelta(minutes=15)
LONGEST_RANGE_DAYS = 366
STEPS_S = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 3 * 3600, 12 * 3600, 2 * 86400)
MOST_POINTS = 200


def _window(start: datetime | None = None, end: datetime | None = None) -> Window:
    to_ns = unix_ns(end or datetime.now(UTC))
    from_ns = unix_ns(start) if start else to_ns - DEFAULT_RANGE.seconds * NS_PER_S
    if not 0 <= from_ns < to_ns < 2**63:
        raise UserError("start must come before end, and both between the years 1970 and 2262.")
    if to_ns - from_ns > LONGEST_RANGE_DAYS * 86400 * NS_PER_S:
        raise UserError(f"The range is longer than {LONGEST_RANGE_DAYS} days. Shorten it.")
    return Window(from_ns, to_ns)


Range = Annotated[Window, Depends(_window)]


def step_for(window: Window) -> int:
    return step_from((window.to_ns - window.from_ns) / NS_PER_S / MOST_POINTS)


def step_from(least_s: float) -> int:
    return next(step for step in STEPS_S if step >= least_s)


def aligned(window: Window, step_s: int) -> Window:
    """Steps begin on round times. From a minute up, the last ends where a rollup does."""
    whole = whole_steps(window, step_s * NS_PER_S)
    if step_s < 60:
        return whole._replace(to_ns=window.to_ns)
    period_ns = HOUR_NS if step_s >= 3600 else MINUTE_NS
    return whole._replace(to_ns=whole_steps(Window(0, window.to_ns - 1), period_ns).to_ns)
