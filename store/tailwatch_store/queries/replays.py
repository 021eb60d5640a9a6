"""The spans that carry model servers' replay records."""

from typing import NamedTuple

from tailwatch.replay_record import SPAN_NAME
from tailwatch_store.queries import Telemetry, Window, within

CHUNKS = "FROM spans WHERE name = $name AND end_ns >= $from_ns AND start_ns < $to_ns"


class Recorded(NamedTuple):
    environment: str
    service: str
    last_ns: int


def recorded(telemetry: Telemetry, window: Window) -> list[Recorded]:
    """The services that have a record in the window."""
    sql = f"SELECT environment, service, max(end_ns) AS last_ns {CHUNKS} GROUP BY ALL ORDER BY ALL"
    found = within(telemetry.spans, window, sql, name=SPAN_NAME)
    return [Recorded(**row) for row in found.to_pylist()]


def chunks(telemetry: Telemetry, of: Recorded, window: Window, most_bytes: int) -> list[str]:
    """Their attributes. If they are too many, the latest."""
    sql = f"""
        SELECT attributes {CHUNKS} AND environment = $environment AND service = $service
        QUALIFY sum(strlen(attributes)) OVER (ORDER BY start_ns DESC) <= $most_bytes
    """
    which = {"name": SPAN_NAME, "environment": of.environment, "service": of.service}
    found = within(telemetry.spans, window, sql, most_bytes=most_bytes, **which)
    texts: list[str] = found["attributes"].to_pylist()
    return texts
