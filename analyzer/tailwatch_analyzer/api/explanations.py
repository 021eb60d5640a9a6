"""Explanations of any stored window."""

from datetime import datetime

from fastapi import APIRouter

from tailwatch import api
from tailwatch_analyzer.api.context import Running
from tailwatch_analyzer.moments import unix_ns
from tailwatch_analyzer.scenes import explained_range

router = APIRouter()


@router.get("/explanation")
def explanation(
    analyzer: Running,
    start: datetime | None = None,
    end: datetime | None = None,
    service: str | None = None,
    environment: str | None = None,
) -> api.Explanation:
    """Why requests were slow from `start` to `end`, against the time before.

    `end` defaults to the newest request. With no `start`, it explains the worst part of the hour
    before `end`; with no `service`, the one that is in most trouble.
    """
    from_ns, to_ns = (None if each is None else unix_ns(each) for each in (start, end))
    return explained_range(
        analyzer.telemetry, analyzer.control, environment, service, from_ns, to_ns
    )
