"""Numbers and times as people read them. Every time is in UTC, and says so."""

from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import islice

from tailwatch import api

UNKNOWN = "\N{EN DASH}"
TIMES = "\N{MULTIPLICATION SIGN}"
PERCENTILES = (50, 90, 99)
CLEAR_RISE = 1.2  # Percentiles of half a minute wander by about this factor on their own.


def percentile_ms(latency: api.Latency, percentile: int) -> float | None:
    return {50: latency.p50_ms, 90: latency.p90_ms, 99: latency.p99_ms}[percentile]


def number(value: float) -> str:
    """About three significant digits, and never an exponent."""
    if abs(value) >= 100:
        return f"{value:,.0f}"
    decimals = 1 if abs(value) >= 10 else 2 if abs(value) >= 0.1 else 3
    return f"{value:.{decimals}f}".rstrip("0").rstrip(".")


def ms(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    return f"{number(value / 1000)} s" if abs(value) >= 1000 else f"{number(value)} ms"


def error_share(latency: api.Latency) -> str:
    if not latency.requests:
        return UNKNOWN
    return f"{number(100 * latency.errors / latency.requests)}%"


def factor(ratio: float) -> str:
    return f"{ratio:,.0f}{TIMES}" if ratio >= 10 else f"{ratio:.1f}{TIMES}"


def count(amount: float, noun: str) -> str:
    return f"{amount:,.0f} {noun}{'' if round(amount) == 1 else 's'}"


def listing(names: Sequence[str], most: int = 3) -> str:
    """Such as `a, b and c`, or `a, b, c and 4 more`."""
    shown = [*names[:most], f"{len(names) - most} more"] if len(names) > most else list(names)
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def lasting(start: datetime, end: datetime) -> str:
    seconds = max(0, round((end - start).total_seconds()))
    if seconds < 120:
        return f"{seconds} s"
    minutes = seconds // 60
    if minutes < 120:
        return f"{minutes} min"
    hours = minutes // 60
    return f"{hours} h {minutes % 60} min" if hours < 48 else f"{hours // 24} days"


def clock(time: datetime) -> str:
    return f"{time.astimezone(UTC):%H:%M:%S} UTC"


def when(time: datetime, now: datetime) -> str:
    """The time of day, after the date unless that is today's."""
    day = time.astimezone(UTC).date()
    return clock(time) if day == now.astimezone(UTC).date() else f"{day} {clock(time)}"


def symptom(incident: api.Incident) -> str:
    """What is wrong, without why: the highest percentile whose rise is near the largest."""
    headline = f"{incident.service} {'is' if incident.status == 'firing' else 'was'} slow"
    rises = {}
    for percentile in reversed(PERCENTILES):
        during_ms = percentile_ms(incident.explanation.during, percentile)
        normal_ms = percentile_ms(incident.explanation.normal, percentile)
        if during_ms and normal_ms and during_ms >= CLEAR_RISE * normal_ms:
            rise = f"p{percentile} rose from {ms(normal_ms)} to {ms(during_ms)}"
            rises[rise] = during_ms / normal_ms
    telling = (rise for rise, times in rises.items() if times**2 >= max(rises.values()))
    return ": ".join([headline, *islice(telling, 1)])


def seen(pattern: api.Pattern) -> str:
    return f"seen {count(pattern.spike_count, 'time')}"


def amount(value: float | None, unit: str) -> str:
    """A figure of an explanation's evidence."""
    if value is None or unit == "ms":
        return ms(value)
    return f"{number(value)}{'' if unit in ('', '%', '/s') else ' '}{unit}"
