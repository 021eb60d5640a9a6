"""Finds the record that a what-if asks about. It needs only the data folder."""

import time
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tailwatch import api, replay_record
from tailwatch.config.slos import Slo
from tailwatch.conventions import NS_PER_S
from tailwatch.errors import NotFound, UserError
from tailwatch_analyzer.moments import at_ns, unix_ns
from tailwatch_analyzer.replay import settings
from tailwatch_analyzer.replay.prediction import Limits
from tailwatch_analyzer.replay.record import Record, record_of
from tailwatch_store.control.database import Control
from tailwatch_store.control.models import Incident
from tailwatch_store.queries import Telemetry, Window, replays

USUAL_NS = 300 * NS_PER_S  # With no start. Of a longer incident, it is the latest part.
LONGEST_NS = 3600 * NS_PER_S
# Batches from before the window tell of other sizes and versions, and those after it end its work.
BEFORE_NS, AFTER_NS = 900 * NS_PER_S, 10 * NS_PER_S
MOST_BYTES = 24 << 20
# Requests in one replay, and in all of a what-if's. With no start, the window is cut to a part.
MOST_REQUESTS, MOST_IN_ALL, USUAL_PART = 500_000, 2_000_000, 0.2
SEARCH_REPLAYS = 15  # About what a search costs.
UNRECORDED_NS = 5 * NS_PER_S
# Where the newest record is looked for, before all time is.
RECENT_NS = 3600 * NS_PER_S, 86_400 * NS_PER_S
ALL_TIME = 2**63 - 1 - LONGEST_NS
CURE = "Only `tailwatch serve` sends one: start it with --otlp, and leave telemetry.replay on."


class Question(NamedTuple):
    """The arguments of `answer`."""

    record: Record
    asked: api.WhatIfRequest
    slo_ms: Limits


def question(
    telemetry: Telemetry, control: Control, slos: Iterable[Slo], asked: api.WhatIfRequest
) -> Question:
    """Whatever is refused, is refused here, before any replay."""
    record = stored_record(telemetry, control, asked)
    for change in asked.changes:
        settings.validate(record, change)
    given = {50.0: asked.p50_ms, 99.0: asked.p99_ms}
    slo_ms = {p: ms for p, ms in given.items() if ms} or limits_of(slos, record)
    if asked.search and not slo_ms:
        raise UserError(
            f"A search needs an SLO, and {record.service!r} has none. Give a limit for p99 "
            "(--p99-ms), or add an [[slo]] to the config."
        )
    return Question(record, asked, slo_ms)


def limits_of(slos: Iterable[Slo], record: Record) -> Limits:
    """The tightest of the SLOs that are about the duration of all of the service's requests."""
    limits = [
        limit
        for slo in slos
        if slo.covers(record.environment, record.service) and set(slo.selectors) <= {"environment"}
        for limit in slo.limits_ms.items()
    ]
    return dict(sorted(limits, key=lambda limit: (limit[0], -limit[1])))


def stored_record(telemetry: Telemetry, control: Control, asked: api.WhatIfRequest) -> Record:
    environment, service = asked.environment, asked.service
    from_ns, to_ns = (None if each is None else unix_ns(each) for each in (asked.start, asked.end))
    earliest_ns = 0
    if asked.incident_id is not None:
        with control.read() as records:
            incident = records.get(Incident, asked.incident_id)
            environment, service = incident.environment, service or incident.service
            earliest_ns = unix_ns(incident.started_at)
            to_ns = to_ns or unix_ns(incident.ended_at or incident.last_data_at) + NS_PER_S
    if not 0 <= (from_ns or 0) < (ALL_TIME if to_ns is None else to_ns) <= ALL_TIME:
        raise UserError("The start must come before the end, and both between 1970 and 2262.")

    if to_ns is not None:
        windows = [
            Window(max(to_ns - USUAL_NS, earliest_ns) if from_ns is None else from_ns, to_ns)
        ]
    elif from_ns is not None:
        windows = [Window(from_ns, ALL_TIME)]
    else:
        windows = [Window(time.time_ns() - ns, ALL_TIME) for ns in RECENT_NS]
        windows.append(Window(0, ALL_TIME))
    source = _source(telemetry, windows, environment, service)
    last_ns = min(to_ns or ALL_TIME, source.last_ns + 1)
    first_ns = max(last_ns - USUAL_NS, earliest_ns) if from_ns is None else from_ns
    if last_ns - first_ns > LONGEST_NS:
        raise UserError("A replay covers at most an hour. Move the start or the end.")

    around = Window(first_ns - BEFORE_NS, last_ns + AFTER_NS)
    recordings = replay_record.read(replays.chunks(telemetry, source, around, MOST_BYTES))
    at_ns = (
        np.sort(np.concatenate([[0], *(each.arrivals["unix_us"] for each in recordings)])) * 1000
    )
    at_ns = at_ns[(max(first_ns, 1) <= at_ns) & (at_ns < last_ns)]
    notes = []
    most = _most_requests(asked)
    if from_ns is None and len(at_ns) > (usual := max(int(most * USUAL_PART), 1)):
        first_ns = int(at_ns[-usual])
        notes.append(f"Only the last {usual:,} requests are replayed. Give a start for others.")
    elif len(at_ns) > most:
        raise UserError(
            f"The window has more than {most:,} requests, the most for this traffic and this many "
            f"settings. Start at {_told(int(at_ns[-most]) + NS_PER_S)} or later, or ask for less."
        )
    elif len(at_ns) and (from_ns or earliest_ns) and at_ns[0] - first_ns > UNRECORDED_NS:
        notes.append(f"No request is recorded before {_told(int(at_ns[0]))}.")
    if len(at_ns) and to_ns and to_ns - at_ns[-1] > UNRECORDED_NS:
        notes.append(f"No request is recorded after {_told(int(at_ns[-1]))}.")
    record = record_of(recordings, first_ns, last_ns, *source[:2], tuple(notes))
    if record is None:
        raise NotFound(
            f"No request to {source.service!r} is recorded from {_told(first_ns)} to "
            f"{_told(last_ns)}. Choose other times."
        )
    return record


def _most_requests(asked: api.WhatIfRequest) -> int:
    replays = 1 + len(asked.changes) + SEARCH_REPLAYS * asked.search
    return int(min(MOST_REQUESTS, MOST_IN_ALL / replays) / max(asked.traffic, 1))


def _source(
    telemetry: Telemetry, windows: list[Window], environment: str | None, service: str | None
) -> replays.Recorded:
    """The one that is meant, in the first window that has any."""
    for window in windows:
        known = replays.recorded(telemetry, window)
        found = [
            each
            for each in known
            if service in (None, each.service) and environment in (None, each.environment)
        ]
        if len(names := sorted({each.service for each in found})) > 1:
            raise UserError(f"Name the service: there are {_listed(names)}.")
        if len(found) > 1:
            raise UserError(f"Name the environment: there are {_listed(f[0] for f in found)}.")
        if found:
            return found[0]
    whose = f" of {service!r}" if service else ""
    whose += f" in the environment {environment!r}" if environment else ""
    when = f" from {_told(window.from_ns)}" if window.from_ns else ""
    when += f" to {_told(window.to_ns)}" if window.to_ns < ALL_TIME else ""
    others = f"These have one: {_listed(sorted({k.service for k in known}))}. " if known else ""
    raise NotFound(f"There is no replay record{whose}{when}. {others}{CURE}")


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, list(names)[:10]))


def _told(ns: int) -> str:
    return f"{at_ns(ns):%Y-%m-%dT%H:%M:%SZ}"
