"""What on-call is told of an incident, whatever the format."""

from dataclasses import dataclass
from datetime import datetime

from tailwatch import api
from tailwatch.api import IncidentType
from tailwatch_analyzer.alerting.told import Told
from tailwatch_analyzer.wording import milliseconds

OWN_SERVICE = "tailwatch"  # In routes and silences, its own trouble goes by this name.

MOST_RULES = 5
NOTABLE = 1.2
LONGEST_TEXT = 2000  # Names come from telemetry, and can be of any length.
LONGEST_NAME = 200

TROUBLES = {
    IncidentType.LATENCY: "{} is slow",
    IncidentType.ERRORS: "{} is failing requests",
    IncidentType.DRIFT: "{} has drifted from its usual latency",
    IncidentType.BUDGET: "{} is burning its error budget",
    IncidentType.SILENCE: "{} stopped sending telemetry",
    IncidentType.TAILWATCH: "tailwatch needs attention",
}


@dataclass(frozen=True)
class Page:
    # These are its identity at the receiver, and stay the same from `firing` to `resolved`.
    key: str
    incident_id: int | None
    type: IncidentType
    severity: api.Severity
    environment: str
    service: str

    title: str
    summary: str
    started_at: datetime
    url: str
    base_url: str
    ended_at: datetime | None = None
    description: str = ""
    advice: str = ""
    pattern: str = ""
    acknowledged_by: str = ""
    resolution: str = ""
    test: bool = False

    @property
    def details(self) -> dict[str, str]:
        """In the order in which to read them."""
        names = ("resolution", "acknowledged_by", "summary", "description", "advice", "pattern")
        texts = ((name, getattr(self, name)) for name in names)
        return {name: shortened(text, LONGEST_TEXT) for name, text in texts if text}

    @property
    def period(self) -> str:
        began = f"{self.started_at:%F %T} UTC"
        if self.ended_at is None:
            return f"Since {began}"
        return f"Began {began}, lasted {lasting((self.ended_at - self.started_at).total_seconds())}"

    def lines(self, notice: api.Notice) -> list[str]:
        """For a chat, where all but a page and its correction should be short."""
        details = self.details
        if actor := details.pop("acknowledged_by", None):
            details["acknowledged_by"] = f"{actor} is on it."
        if notice is api.Notice.ACKNOWLEDGED:
            return [details["acknowledged_by"]]
        wanted = ("resolution", "summary") if self.ended_at else details
        return [details[name] for name in wanted if name in details] or [self.title]

    def heading(self, notice: api.Notice) -> str:
        state = self.severity if notice is api.Notice.FIRING else notice
        return f"{state.capitalize()}: {self.title}"


def page_of(incident: api.Incident, told: Told, base_url: str) -> Page:
    # Two installations that share a receiver each have an incident 1.
    opened_s = (incident.opened_at or incident.started_at).timestamp()
    key = f"tailwatch-{incident.id}-{opened_s:.3f}-{told.severity}"
    accepted = incident.ended_at and incident.accepted_by
    what = {IncidentType.ERRORS: "these errors", IncidentType.SILENCE: "this silence"}
    return Page(
        key,
        incident.id,
        told.type,
        told.severity,
        shortened(incident.environment, LONGEST_NAME),
        shortened(told.blamed[0], LONGEST_NAME),
        title=_title(incident),
        summary=incident.summary,
        started_at=incident.started_at,
        ended_at=incident.ended_at,
        url=f"{base_url}/incidents/{incident.id}",
        base_url=base_url,
        description=_description(incident),
        advice=incident.advice,
        pattern=_pattern(incident.pattern) if incident.pattern else "",
        acknowledged_by=incident.acknowledged_by or "",
        resolution=f"{accepted} accepted {what.get(incident.type, 'this latency')} as normal."
        if accepted
        else "",
    )


def own_page(key: str, summary: str, started_at: datetime, base_url: str) -> Page:
    """About tailwatch itself, with no incident behind it."""
    kind, critical = IncidentType.TAILWATCH, api.Severity.CRITICAL
    identity = f"tailwatch-{key}", None, kind, critical, "", OWN_SERVICE
    return Page(*identity, TROUBLES[kind], summary, started_at, f"{base_url}/", base_url)


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "\N{HORIZONTAL ELLIPSIS}"


def lasting(seconds: float) -> str:
    for unit, unit_s in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * unit_s:
            return f"{seconds / unit_s:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def _title(incident: api.Incident) -> str:
    crowd = incident.type is IncidentType.SILENCE and len(incident.services) > 1
    who = f"{len(incident.services)} services" if crowd else shortened(incident.service, 80)
    where = f" ({shortened(incident.environment, 40)})" if incident.environment else ""
    return " ".join((TROUBLES[incident.type].format(who) + where).split())


def _description(incident: api.Incident) -> str:
    explanation = incident.explanation
    lines = [] if explanation.summary == incident.summary else [explanation.summary]
    for name in ("p50", "p90", "p99"):
        during, normal = (
            getattr(x, f"{name}_ms") for x in (explanation.during, explanation.normal)
        )
        if during and normal and during >= NOTABLE * normal:
            change = f"{milliseconds(normal)} to {milliseconds(during)}"
            lines.append(f"{name} of {explanation.service} went from {change}.")
    # A broken promise matters more than an unusual level.
    alerts = sorted(incident.alerts, key=lambda alert: alert.rule != "slo")
    lines += [f"{alert.summary}." for alert in alerts[:MOST_RULES]]
    if len(alerts) > MOST_RULES:
        lines.append(f"{len(alerts) - MOST_RULES} more rules are broken.")
    return "\n".join(lines)


def _pattern(pattern: api.Pattern) -> str:
    seen = "for the first time" if pattern.spike_count == 1 else f"{pattern.spike_count} times"
    clock = f", every {lasting(pattern.period_s)}" if pattern.period_s else ""
    lines = [f"Pattern {pattern.id}, seen {seen}{clock}: {pattern.name}"]
    for fix in pattern.fixes[:2]:
        lines.append(f"What helped ({fix.helped} of {fix.tried} times): {fix.summary}")
    if pattern.note:
        lines.append(f"Note: {shortened(pattern.note, 500)}")
    return "\n".join(lines)
