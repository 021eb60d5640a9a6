"""Chooses the stretches on either side of an action, and says when they can be judged."""

from datetime import datetime, timedelta
from typing import NamedTuple

import pandas as pd

from tailwatch import api
from tailwatch_analyzer.moments import at_ns, unix_ns
from tailwatch_analyzer.percentiles import latency_of
from tailwatch_analyzer.remediation.levers import RESTART, reach_of
from tailwatch_analyzer.remediation.trial import Trial
from tailwatch_analyzer.remediation.verdicts import early_verdict, verdict
from tailwatch_store.control.models import Action, Incident
from tailwatch_store.queries import Telemetry, Window, effects
from tailwatch_store.queries.latency import latency_bins

DRAIN = timedelta(seconds=1)  # Requests that come this soon meet the queue of the old settings.
LEAST_STRETCH = timedelta(seconds=5)
# A stretch is complete once requests this much later are in, or else after the longer wait.
OVERRUN, EXPORT_LAG = timedelta(seconds=3), timedelta(seconds=12)


class Measured(NamedTuple):
    before: api.Latency
    after: api.Latency
    verdict: api.Verdict | None


def measure(
    telemetry: Telemetry,
    action: Action,
    incident: Incident | None,
    previous: Action | None,
    now: datetime,
    analyzed_at: datetime,
) -> Measured:
    """Each stretch stops at the neighbouring change, so it shows one set of settings only."""
    length, sent = timedelta(seconds=action.request["watch_s"]), action.applied_at
    starts = [sent - length]
    since = (previous.effective_at or previous.applied_at) + DRAIN if previous else starts[0]
    # After changes in quick succession, harm must still be caught, though none can take credit.
    crowded_by = previous if since > sent - LEAST_STRETCH else None
    if not crowded_by:
        starts.append(since)
    if incident:
        starts.append(incident.started_at)  # Calm seconds would hide how bad it was.
    start, effective = min(max(starts), sent), (action.effective_at or now) + DRAIN
    end = effective + length
    cut_short = action.overtaken and (action.unchanged_at or sent) < end
    end = (action.unchanged_at or sent) if cut_short else end

    window = Window(unix_ns(start), unix_ns(end + EXPORT_LAG))
    rows = effects.requests(telemetry, action.service, window).to_pandas()
    environment = _environment(rows, action, incident)
    rows = rows[rows["environment"] == environment]
    newest = at_ns(int(rows["end_ns"].max())) if len(rows) else sent
    complete = newest > end + OVERRUN or analyzed_at > end + EXPORT_LAG

    def latency(since: datetime, until: datetime) -> api.Latency:
        if until <= since:
            return api.Latency()
        stretch = Window(unix_ns(since), unix_ns(until))
        bins = latency_bins(telemetry, stretch, service=action.service, environment=environment)
        return latency_of(bins.to_pandas())

    found = None
    if min(end, newest) - effective >= LEAST_STRETCH or (complete and not cut_short):
        trial = Trial(
            rows,
            effects.pauses(telemetry, action.service, window).to_pandas(),
            unix_ns(start),
            unix_ns(sent),
            unix_ns(effective),
            unix_ns(end if complete else min(end, newest)),
            reach_of([change["key"] for change in action.changes] or [RESTART]),
        )
        found = verdict(trial) if complete else early_verdict(trial)
        if found and crowded_by:
            found = _shared(found, crowded_by)
    elif cut_short and (complete or end - effective < LEAST_STRETCH):
        summary = "The settings were changed again before its effect could be measured."
        found = api.Verdict(outcome=api.Outcome.CANNOT_TELL, summary=summary)
    return Measured(latency(start, sent), latency(effective, end), found)


def _shared(found: api.Verdict, other: Action) -> api.Verdict:
    outcome = api.Outcome.CANNOT_TELL if found.outcome is api.Outcome.HELPED else found.outcome
    summary = f"{found.summary} That includes the effect of action {other.id}, just before it."
    return found.model_copy(update={"outcome": outcome, "summary": summary})


def _environment(rows: pd.DataFrame, action: Action, incident: Incident | None) -> str | None:
    """A service of the same name may run in another, where nothing has changed."""
    own = rows[rows["instance"].isin(action.replicas)]
    if own.empty and incident:
        return incident.environment
    return next(iter((rows if own.empty else own)["environment"].mode()), None)
