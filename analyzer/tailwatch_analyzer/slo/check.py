"""Burning budgets as conditions: one for an SLO, and none for what an incident accounts for."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import cache

from tailwatch.api import IncidentType, Severity
from tailwatch.config.slos import Slo
from tailwatch_analyzer.alerting.condition import Condition
from tailwatch_analyzer.moments import at_second
from tailwatch_analyzer.slo.budgets import Budgets, Service
from tailwatch_analyzer.slo.burn import LEAST_BAD, Finding, policy_for
from tailwatch_analyzer.slo.ledger import Account
from tailwatch_analyzer.slo.tally import DAY_S, HOUR_S, MINUTE_S, Tally
from tailwatch_analyzer.slo.wording import burn_advice, burn_summary
from tailwatch_store.control.database import Control

SETTLE_S = 30  # A minute is judged this long after its end, once the detector has had its say.
MARGIN_S = 30  # An incident's first and last bad requests may lie just outside it.
LEAST_NORMAL_S = 900
TELLING_BAD = 4 * LEAST_BAD  # A minute with this many bad requests can be explained by itself.

Spans = Mapping[Service, list[tuple[float, float]]]


class BudgetCheck:
    """A `Check`. It judges whole minutes, so between two of them it repeats its answer."""

    def __init__(self, budgets: Budgets, control: Control) -> None:
        self._budgets, self._control = budgets, control
        self._judged_s: int | None = None
        self._found: list[Condition] = []

    def __call__(self, now_s: float, held: Mapping[str, Condition]) -> list[Condition]:
        until_s = int(now_s - SETTLE_S) // MINUTE_S * MINUTE_S
        if self._budgets.slos and until_s != self._judged_s:
            self._found, self._judged_s = self._judge(now_s, until_s, held), until_s
        return self._found

    def _judge(self, now_s: float, until_s: int, held: Mapping[str, Condition]) -> list[Condition]:
        # Where the record has nothing of a service any more, that is no recovery.
        found = {
            key: each
            for key, each in held.items()
            for slo in self._budgets.slos
            if slo.covers(each.environment, each.service)
            and key == _key(slo, each.environment, each.service)
        }
        accounted = cache(lambda: self._accounted(now_s))
        with self._budgets.ledger(now_s) as ledger:
            for account in ledger.accounts:

                def excused(tally: Tally, of: Account = account) -> Tally:
                    spans_s = accounted().get((of.environment, of.service), ())
                    return tally.excusing(spans_s, ledger.minutes_from_s)

                key = _key(account.slo, account.environment, account.service)
                if condition := _condition(key, account, until_s, found.pop(key, None), excused):
                    found[key] = condition
        return list(found.values())

    def _accounted(self, now_s: float) -> Spans:
        """When each service's bad requests were some incident's, or may yet turn out to be."""
        spans = defaultdict(list)

        def note(environment: str, names: set[str], start: datetime, end: datetime | None) -> None:
            to_s = end.timestamp() + MARGIN_S if end else math.inf
            for name in names:
                spans[environment, name].append((start.timestamp() - MARGIN_S, to_s))

        longest_s = max(slo.period_days for slo in self._budgets.slos) * DAY_S
        with self._control.read() as records:
            for row in records.incidents_since(at_second(now_s - longest_s)):
                over = row.type == IncidentType.BUDGET and row.ended_at
                if over or row.type in (IncidentType.LATENCY, IncidentType.ERRORS):
                    names = {row.service, *row.services}
                    note(row.environment, names, row.started_at, row.ended_at)
            for spike in records.open_spikes():
                note(spike.environment, {spike.service, *spike.services}, spike.started_at, None)
        return spans


def _key(slo: Slo, environment: str, service: str) -> str:
    """An SLO whose terms change is another SLO."""
    return json.dumps([environment, service, slo.name, slo.period_days, slo.limits_ms])


def _condition(
    key: str,
    account: Account,
    until_s: int,
    held: Condition | None,
    excused: Callable[[Tally], Tally],
) -> Condition | None:
    """About the limit that burns the worst."""
    slo, burns = account.slo, []
    for percentile in slo.limits_ms:
        policy = policy_for(percentile, slo.period_days)
        tally = account.tally(percentile, until_s - 1)
        new = policy.burning(tally, until_s) and policy.burning(excused(tally), until_s)
        severities = {new and new.severity}
        if held:
            # The slow windows remember a burn long after it is over.
            severities.discard(Severity.WARNING)
            severities.add(policy.still(tally, until_s, Finding(held.severity, held.since_s)))
        if (onset := held or new) and any(severities):
            urgent = Severity.CRITICAL in severities
            rate = tally.from_slot(onset.since_s).total.bad_ratio / policy.allowed
            burns.append((urgent, rate, percentile, onset.since_s, tally))
    if not burns:
        return None
    urgent, _, percentile, since_s, tally = max(burns, key=lambda burn: burn[:3])
    burn = tally.from_slot(since_s)
    if held and not len(burn.since(until_s - HOUR_S)):
        return held
    from_s, to_s = _telling(burn)
    return Condition(
        key=key,
        type=IncidentType.BUDGET,
        severity=Severity.CRITICAL if urgent else Severity.WARNING,
        environment=account.environment,
        service=account.service,
        since_s=since_s,
        summary=burn_summary(account, percentile, tally, burn, until_s),
        advice=burn_advice(urgent),
        during_s=(from_s, to_s),
        normal_s=(since_s - max(to_s - from_s, LEAST_NORMAL_S), since_s),
    )


def _telling(burn: Tally) -> tuple[int, int]:
    """The part of a burn to explain: its worst minute lately, or else all of its last hours."""
    lately = burn.since(burn.start_s[-1] - 6 * HOUR_S)
    worst = int(lately.counts[:, 1].argmax())
    if lately.counts[worst, 3] >= TELLING_BAD:
        lately = lately[worst : worst + 1]
    return int(lately.start_s[0]), int(lately.start_s[-1]) + MINUTE_S
