"""Sorts conditions into cases, each of which is one incident: one for one cause."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from tailwatch.api import IncidentType, Severity
from tailwatch_analyzer.alerting.condition import Condition

TOGETHER_S = 120  # Services that were last heard from within this fell silent together...
CROWD = 3  # ...and this many show a dead link, which also hides those with thin traffic.
MOST_NAMED = 5
DRIFT_TOGETHER_S = 86400  # The beginning of a slow climb is known no better.

# Keys of tailwatch's own conditions under which it sees no service at all.
COLLECTOR, ANALYSIS = "collector", "analysis"

CROWD_ADVICE = (
    "Services seldom stop together. Check what they share on the way to tailwatch: "
    "the network, an agent or collector in between, a token or a certificate."
)


@dataclass(eq=False)
class Case:
    check: str
    conditions: list[Condition]  # Empty once it is over.
    incident_id: int | None = None

    @property
    def lead(self) -> Condition:
        return self.conditions[0]

    @property
    def services(self) -> list[str]:
        return list(dict.fromkeys(each.service for each in self.conditions))

    @property
    def severity(self) -> Severity:
        return min((each.severity for each in self.conditions), key=list(Severity).index)

    @property
    def summary(self) -> str:
        if len(names := self.services) == 1:
            return self.lead.summary
        if self.lead.type is IncidentType.DRIFT:
            return f"{self.lead.summary} Slower with it: {_named(names[1:])}."
        return f"{len(names)} services stopped sending telemetry together: {_named(names)}."

    @property
    def advice(self) -> str:
        crowd = self.lead.type is IncidentType.SILENCE and len(self.services) > 1
        return CROWD_ADVICE if crowd else self.lead.advice

    def takes(self, condition: Condition) -> bool:
        if not self.conditions or self.lead.environment != condition.environment:
            return False
        later_s = condition.since_s - self.lead.since_s
        if self.lead.type is condition.type is IncidentType.DRIFT:
            calls = condition.service in self.lead.callers or self.lead.service in condition.callers
            return calls and abs(later_s) <= DRIFT_TOGETHER_S
        together = abs(later_s) <= TOGETHER_S or (later_s < 0 and len(self.conditions) >= CROWD)
        return together and self.lead.type is condition.type is IncidentType.SILENCE


@dataclass
class Cover:
    """What the open and the latest incidents already account for."""

    spiking: set[tuple[str, str]] = field(default_factory=set)  # Environment and service.
    blind: bool = False

    def note(self, conditions: Iterable[Condition]) -> None:
        own = {each.key for each in conditions if each.type is IncidentType.TAILWATCH}
        self.blind |= bool(own & {COLLECTOR, ANALYSIS})

    def covers(self, condition: Condition) -> bool:
        if condition.type in (IncidentType.DRIFT, IncidentType.BUDGET):
            return (condition.environment, condition.service) in self.spiking
        return condition.type is IncidentType.SILENCE and self.blind


def follow(
    check: str, before: Sequence[Case], found: Iterable[Condition], cover: Cover
) -> list[Case]:
    """The check's cases as they are now, in their order, and then its new ones."""
    unplaced = {each.key: each for each in found}
    cases = [
        Case(
            check,
            [unplaced.pop(each.key) for each in case.conditions if each.key in unplaced],
            case.incident_id,
        )
        for case in before
    ]
    for condition in sorted(unplaced.values(), key=_precedence, reverse=True):
        if home := next((case for case in cases if case.takes(condition)), None):
            home.conditions.append(condition)
        elif not cover.covers(condition):
            cases.append(Case(check, [condition]))
    return cases


def _precedence(condition: Condition) -> tuple[int, int]:
    """A drift leads that of its callers. The busiest services tell best when a link died."""
    return len(condition.callers) if condition.type is IncidentType.DRIFT else 0, condition.since_s


def _named(names: Sequence[str]) -> str:
    more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
    return ", ".join(names[:MOST_NAMED]) + more
