"""Conversions between the detector's seconds, the store's nanoseconds and people's datetimes."""

from datetime import UTC, datetime, timedelta

EPOCH = datetime.fromtimestamp(0, UTC)


def at_second(unix_s: float) -> datetime:
    return datetime.fromtimestamp(unix_s, UTC)


def at_ns(unix_ns: int) -> datetime:
    return EPOCH + timedelta(microseconds=unix_ns // 1000)


def unix_ns(moment: datetime) -> int:
    """A time with no zone is in UTC."""
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - EPOCH) // timedelta(microseconds=1) * 1000
