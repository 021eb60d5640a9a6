"""What on-call is told: the body of an Alertmanager webhook, version 4."""

import hashlib
from typing import Any, Literal

from tailwatch.api import Incident
from tailwatch_analyzer.wording import milliseconds

NOT_ENDED = "0001-01-01T00:00:00Z"  # As Alertmanager writes it.
MOST_RULES = 5
NOTABLE = 1.2


def alertmanager_body(
    incident: Incident, notice: Literal["firing", "resolved"], service: str, base_url: str
) -> dict[str, Any]:
    """Labels are an alert's identity, so `service` is the one that its first page blamed."""
    labels = {
        "alertname": "LatencySpike",
        "incident": str(incident.id),
        "service": service,
        "severity": incident.severity,
    }
    if incident.environment:
        labels["environment"] = incident.environment
    annotations = _annotations(incident)
    identity = f"{sorted(labels.items())}".encode()
    alert = {
        "status": notice,
        "labels": labels,
        "annotations": annotations,
        "startsAt": f"{incident.started_at:%FT%TZ}",
        "endsAt": f"{incident.ended_at:%FT%TZ}" if incident.ended_at else NOT_ENDED,
        "generatorURL": f"{base_url}/incidents/{incident.id}",
        "fingerprint": hashlib.sha256(identity).hexdigest()[:16],
    }
    return {
        "version": "4",
        "groupKey": f'{{}}:{{incident="{incident.id}"}}',
        "truncatedAlerts": 0,
        "status": notice,
        "receiver": "tailwatch",
        "groupLabels": {"incident": labels["incident"]},
        "commonLabels": labels,
        "commonAnnotations": annotations,
        "externalURL": base_url,
        "alerts": [alert],
    }


def _annotations(incident: Incident) -> dict[str, str]:
    explanation = incident.explanation
    # A broken promise matters more than an unusual level.
    alerts = sorted(incident.alerts, key=lambda alert: alert.rule != "slo")
    lines = [f"{alert.summary}." for alert in alerts[:MOST_RULES]]
    if len(alerts) > MOST_RULES:
        lines.append(f"{len(alerts) - MOST_RULES} more rules are broken.")
    for name in ("p99", "p50"):
        during, normal = (
            getattr(x, f"{name}_ms") for x in (explanation.during, explanation.normal)
        )
        if during and normal and during >= NOTABLE * normal:
            change = f"{milliseconds(normal)} to {milliseconds(during)}"
            lines.insert(0, f"{name} of {incident.service} went from {change}.")
    annotations = {"summary": incident.summary, "description": "\n".join(lines)}
    if incident.ended_at and incident.accepted_by:
        annotations["resolution"] = f"{incident.accepted_by} accepted this latency as normal."
    if incident.advice:
        annotations["advice"] = incident.advice
    if pattern := incident.pattern:
        seen = "for the first time" if pattern.spike_count == 1 else f"{pattern.spike_count} times"
        annotations["pattern"] = f"Pattern {pattern.id}, seen {seen}: {pattern.name}"
    return annotations
