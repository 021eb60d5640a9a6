"""The one sentence that Now leads with."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from tailwatch import api
from tailwatch.api import ServiceState
from tailwatch_dashboard import troubles, words
from tailwatch_dashboard.pages.now.services import STATES, is_failing
from tailwatch_dashboard.widgets import Tone


@dataclass(frozen=True)
class Headline:
    tone: Tone
    sentence: str
    detail: str


def headline(
    services: Sequence[api.Service], firing: Sequence[api.Incident], stale: bool
) -> Headline:
    """The worst thing that is true. Silence and a stalled analyzer never read as all well."""
    if not services and not firing and not stale:
        waiting = "Send some in either way below, and this page fills in by itself."
        return Headline("info", "Waiting for the first traces.", waiting)
    states = Counter(service.state for service in services)
    tally = [f"{states[s]} {STATES[s][1].lower()}" for s in ServiceState if states[s]]
    detail = f"{words.count(len(services), 'service')}: {', '.join(tally)}" if services else ""
    return Headline(*_worst(services, firing, stale), detail)


def _worst(
    services: Sequence[api.Service], firing: Sequence[api.Incident], stale: bool
) -> tuple[Tone, str]:
    def in_state(state: ServiceState) -> list[str]:
        return [service.name for service in services if service.state == state]

    if firing:
        worst = min(firing, key=_rank)
        alike = [each for each in firing if each.type is worst.type]
        named = (each.services if troubles.is_crowd(each) else [each.service] for each in alike)
        what = f"{_are([name for names in named for name in names])} {troubles.STATES[worst.type]}"
        tone: Tone = "bad" if worst.severity is api.Severity.CRITICAL else "warn"
        return tone, f"{what}, with {words.count(len(firing), 'open incident')}."
    if stale:
        return "warn", "Cannot tell whether anything is wrong: the analyzer is behind."
    if names := in_state(ServiceState.FIRING) + in_state(ServiceState.SPIKING):
        return "warn", f"{_are(names)} slow, though not yet for long enough to page."
    if names := [s.name for s in services if any(o.met is False for o in s.objectives)]:
        return "warn", f"{_are(names)} over the SLO for the last minute."
    if names := [service.name for service in services if is_failing(service.recent)]:
        return "warn", f"Nothing is slow, but {_are(names)} failing requests."
    if names := in_state(ServiceState.NO_DATA):
        if len(names) == len(services):
            return "warn", "No traces are arriving, so nothing can be judged."
        return "warn", f"Nothing is slow, but {_are(names)} sending no traces."
    spent = api.BudgetState.EXHAUSTED
    if names := [s.name for s in services if any(o.budget.state is spent for o in s.objectives)]:
        return "warn", f"Nothing is slow now, but {_are(names)} out of error budget."
    if not in_state(ServiceState.HEALTHY):
        return "info", "Traces are arriving, and tailwatch is learning what is normal."
    return "good", "All is well: latency is normal."


def _rank(incident: api.Incident) -> tuple[int, int]:
    return list(api.Severity).index(incident.severity), list(troubles.STATES).index(incident.type)


def _are(names: list[str]) -> str:
    distinct = list(dict.fromkeys(names))
    return f"{words.listing(distinct)} {'is' if len(distinct) == 1 else 'are'}"
