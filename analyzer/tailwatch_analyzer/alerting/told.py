"""What one webhook has been told of one incident, and which notices follow from that."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from tailwatch.api import IncidentType, Notice, Severity

MOST_PAGES = 3  # An incident pages again when the blame moves to another service, but not for ever.
BLAMING = (IncidentType.LATENCY, IncidentType.ERRORS)
MOST_CORRECTIONS = 5
CORRECT_EVERY_S = 60  # After the first, which goes at once. A young explanation can waver.


@dataclass(frozen=True)
class State:
    """Of the incident, as far as it decides who hears what."""

    type: IncidentType
    severity: Severity
    service: str
    gist: str  # A change of it is worth a correction. Empty while the cause is not known.
    acknowledged: bool
    silenced: bool
    ended: bool


@dataclass(frozen=True)
class Told:
    type: IncidentType
    severity: Severity
    blamed: tuple[str, ...]  # By its pages, in order.
    gist: str
    acknowledged: bool = False
    corrections: int = 0
    corrected_s: float = 0


class News(NamedTuple):
    told: Told | None  # After these notices. None: it has no open page.
    notices: tuple[tuple[Notice, Told], ...] = ()


def news(state: State, told: Told | None, routed: bool, now_s: float) -> News:
    """A route and a silence decide who is paged. Whoever was paged always hears the end."""
    if state.ended:
        return News(None, ((Notice.RESOLVED, told),) if told else ())
    fresh = Told(state.type, state.severity, (state.service,), state.gist)
    if told is None:
        return _one(Notice.FIRING, fresh) if routed and not state.silenced else News(None)
    if state.severity != told.severity and not state.silenced:
        if routed:
            # Receivers route by severity, and would not ring again for a page that they know.
            return News(fresh, ((Notice.FIRING, fresh), (Notice.REPLACED, told)))
        if state.severity is Severity.WARNING:
            return News(None, ((Notice.RESOLVED, told),))
    if state.acknowledged and not told.acknowledged:
        return _one(Notice.ACKNOWLEDGED, replace(told, acknowledged=True))
    if state.silenced or not state.gist:
        return News(told)
    moved = state.service not in told.blamed and state.type in BLAMING
    corrected = replace(told, gist=state.gist)
    if moved and not state.acknowledged and len(told.blamed) < MOST_PAGES:
        return _one(Notice.FIRING, replace(corrected, blamed=(*told.blamed, state.service)))
    rested = abs(now_s - told.corrected_s) >= CORRECT_EVERY_S
    if corrected != told and rested and told.corrections < MOST_CORRECTIONS:
        counted = replace(corrected, corrections=told.corrections + 1, corrected_s=now_s)
        return _one(Notice.UPDATED, counted)
    return News(told)


def _one(notice: Notice, told: Told) -> News:
    return News(told, ((notice, told),))
