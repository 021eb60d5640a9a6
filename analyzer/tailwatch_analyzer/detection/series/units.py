"""Lengths of time, and how the state's numbers are kept short."""

HOUR_S = 3600
DAY_S = 24 * HOUR_S
WEEK_S = 7 * DAY_S


def short(value: float) -> float:
    """Rounded when it is learned, not when it is saved, so that a restart changes no verdict."""
    return float(f"{value:.4g}")
