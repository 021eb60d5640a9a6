"""Each type of incident in words."""

from tailwatch import api
from tailwatch.api import IncidentType
from tailwatch_dashboard import words

SPIKES = (IncidentType.LATENCY, IncidentType.ERRORS)

# What follows `fraud is`, the worst first.
STATES = {
    IncidentType.ERRORS: "failing requests",
    IncidentType.LATENCY: "slow",
    IncidentType.SILENCE: "sending no telemetry",
    IncidentType.TAILWATCH: "not working as it should",
    IncidentType.BUDGET: "burning through the error budget",
    IncidentType.DRIFT: "slower than usual",
}


def is_crowd(incident: api.Incident) -> bool:
    return incident.type is IncidentType.SILENCE and len(incident.services) > 1


def title(incident: api.Incident) -> str:
    if incident.type is IncidentType.LATENCY:
        return words.symptom(incident)
    firing = incident.status == "firing"
    if is_crowd(incident):
        subject = f"{len(incident.services)} services {'are' if firing else 'were'}"
    else:
        subject = f"{incident.service} {'is' if firing else 'was'}"
    return f"{subject} {STATES[incident.type]}"
