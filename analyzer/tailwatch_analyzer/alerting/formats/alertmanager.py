"""Alertmanager's two formats: the webhook that it sends (version 4), and the API that it serves."""

import hashlib
from datetime import UTC, datetime, timedelta
from typing import Any

from tailwatch.api import IncidentType, Notice
from tailwatch_analyzer.alerting.page import Page

NOT_ENDED = "0001-01-01T00:00:00Z"  # As Alertmanager writes it.
# Alertmanager resolves an alert that is not repeated in time. With its default of five minutes,
# tailwatch's death would read as everyone's recovery.
HOLDS_FOR = timedelta(hours=24)

ALERT_NAMES = {
    IncidentType.LATENCY: "LatencySpike",
    IncidentType.ERRORS: "ErrorSpike",
    IncidentType.DRIFT: "LatencyDrift",
    IncidentType.BUDGET: "ErrorBudgetBurn",
    IncidentType.SILENCE: "TelemetrySilent",
    IncidentType.TAILWATCH: "TailwatchUnhealthy",
}


def api_alert(_notice: Notice, page: Page) -> dict[str, Any]:
    labels = {
        "alertname": "TailwatchTest" if page.test else ALERT_NAMES[page.type],
        "incident": str(page.incident_id or page.key),
        "service": page.service,
        "severity": str(page.severity),
    }
    if page.environment:
        labels["environment"] = page.environment
    ending = {"endsAt": _stamp(page.ended_at)} if page.ended_at else {}
    return {
        "labels": labels,
        "annotations": {"title": page.title, **page.details},
        "startsAt": _stamp(page.started_at),
        "generatorURL": page.url,
        **ending,
    }


def as_posted(alert: dict[str, Any], now: datetime) -> dict[str, Any]:
    """Its times come from a service's clock, and one in the future would keep it firing."""
    ends_at = min(alert["endsAt"], _stamp(now)) if "endsAt" in alert else _stamp(now + HOLDS_FOR)
    return alert | {"startsAt": min(alert["startsAt"], ends_at, _stamp(now)), "endsAt": ends_at}


def webhook_body(notice: Notice, page: Page) -> dict[str, Any]:
    status = "resolved" if page.ended_at else "firing"
    alert: dict[str, Any] = {"status": status, "endsAt": NOT_ENDED} | api_alert(notice, page)
    labels = alert["labels"]
    alert["fingerprint"] = hashlib.sha256(f"{sorted(labels.items())}".encode()).hexdigest()[:16]
    group = {name: labels[name] for name in ("incident", "severity")}
    matchers = ", ".join(f'{name}="{value}"' for name, value in group.items())
    return {
        "version": "4",
        "groupKey": f"{{}}:{{{matchers}}}",
        "truncatedAlerts": 0,
        "status": status,
        "receiver": "tailwatch",
        "groupLabels": group,
        "commonLabels": labels,
        "commonAnnotations": alert["annotations"],
        "externalURL": page.base_url,
        "alerts": [alert],
    }


def _stamp(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%FT%TZ}"
