"""Silences and maintenance windows. Their incidents are recorded, and page nobody meanwhile."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta

from tailwatch import api
from tailwatch.config.webhooks import DAYS, Maintenance
from tailwatch.errors import Conflict, UserError
from tailwatch_analyzer.alerting.names import matches, matches_service
from tailwatch_store.control.models import Incident, Pattern, Silence
from tailwatch_store.control.oncall import silences_ending_after
from tailwatch_store.control.records import Records

LONGEST = timedelta(days=api.LONGEST_SILENCE_DAYS)
FURTHEST = timedelta(days=366)


def add_silence(
    records: Records, request: api.SilenceRequest, author: str, now: datetime
) -> api.Silence:
    starts_at = max(request.starts_at or now, now)
    if starts_at - now > FURTHEST:
        raise UserError("A silence must start within a year. Choose an earlier starts_at.")
    duration = timedelta(seconds=request.duration_s or 0)
    ends_at = request.ends_at or min(request.starts_at or now, starts_at) + duration
    if ends_at <= starts_at:
        raise UserError(
            "A silence must end in the future, and after it starts. Choose a later end."
        )
    if ends_at - starts_at > LONGEST:
        raise UserError(f"A silence lasts {LONGEST.days} days at most. Choose an earlier end.")
    if request.pattern_id:
        records.get(Pattern, request.pattern_id)
    given = request.model_dump(include={*api.SilenceScope.model_fields, "reason"})
    times = {"starts_at": starts_at.astimezone(UTC), "ends_at": ends_at.astimezone(UTC)}
    return api.Silence.model_validate(records.add(Silence(**given, **times, author=author)))


def end_silence(records: Records, silence_id: int, actor: str, now: datetime) -> api.Silence:
    silence = records.get(Silence, silence_id)
    if silence.ends_at <= now:
        raise Conflict(f"Silence {silence_id} has already ended.")
    silence.starts_at, silence.ends_at, silence.ended_by = min(silence.starts_at, now), now, actor
    return api.Silence.model_validate(silence)


def unfinished(
    records: Records, windows: Iterable[Maintenance], now: datetime
) -> list[api.Silence]:
    """Those in force or still to come, the earliest first. Of a window, its next turn."""
    stored = map(api.Silence.model_validate, silences_ending_after(records, now))
    found = [*stored, *(next_turn(window, now) for window in windows)]
    return sorted(found, key=lambda each: each.starts_at)


def next_turn(window: Maintenance, now: datetime) -> api.Silence:
    """It lasts its full time even when the clocks change in it."""
    today = now.astimezone(window.timezone).date()
    duration = timedelta(minutes=window.duration_minutes)
    days = (today + timedelta(days=offset) for offset in range(-8, 9))
    starts = (
        datetime.combine(day, window.start, window.timezone).astimezone(UTC)
        for day in days
        if DAYS[day.weekday()] in window.days
    )
    start = next(each for each in starts if each + duration > now)
    scope = window.model_dump(include={"service", "environment", "type", "reason"})
    return api.Silence(id=None, starts_at=start, ends_at=start + duration, author="config", **scope)


def silence_of(
    incident: Incident, silences: Sequence[api.Silence], now: datetime
) -> api.Silence | None:
    """Work on one service excuses all that it slows, but not the others that fell silent."""
    fitting = [each for each in silences if each.starts_at <= now and _fits(each, incident)]
    fitting.sort(key=lambda each: each.ends_at, reverse=True)
    crowd = incident.type == api.IncidentType.SILENCE
    found = None
    for service in incident.services if crowd else [incident.service]:
        found = next((s for s in fitting if matches_service(s.service or "*", service)), None)
        if found is None:
            break
    return found


def _fits(silence: api.Silence, incident: Incident) -> bool:
    own = incident.type == api.IncidentType.TAILWATCH
    pattern_id = incident.spike.pattern_id if silence.pattern_id and incident.spike else None
    return (
        (silence.type == incident.type if silence.type else not own)
        and silence.pattern_id == pattern_id
        and (silence.environment is None or matches(silence.environment, incident.environment))
    )
