"""The state of every SLO's budgets, for the API and the check, which share one ledger."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from tailwatch import api
from tailwatch.config.slos import Slo
from tailwatch.conventions import NS_PER_S
from tailwatch_analyzer.slo.burn import policy_for
from tailwatch_analyzer.slo.ledger import Account, Ledger
from tailwatch_analyzer.slo.tally import MINUTE_S
from tailwatch_store.queries import Telemetry, Window

# Budgets are worked out again this often, so that polling them takes a bounded share of a core.
FRESH_S, FRESH_EACH_S = 2, 0.15

Service = tuple[str, str]  # Its environment and full name.


class Budgets:
    def __init__(self, slos: Sequence[Slo], telemetry: Telemetry) -> None:
        self.slos = slos
        self._ledger = Ledger(slos, telemetry)
        self._turn = threading.Lock()
        self._known: list[tuple[Account, dict[float, api.Budget]]] = []
        self._known_s: float | None = None

    @contextmanager
    def ledger(self, now_s: float) -> Iterator[Ledger]:
        """Up to date, and for this thread alone."""
        with self._turn:
            self._ledger.catch_up(now_s)
            yield self._ledger

    def statuses(self, now_s: float) -> list[api.SloStatus]:
        """The most troubled first."""
        if not self.slos:
            return []
        with self._turn:
            self._refresh(now_s)
            accounts = [account for account, _ in self._known]
            minute = Window(int((now_s - MINUTE_S) * NS_PER_S), int((now_s + MINUTE_S) * NS_PER_S))
            recent = self._ledger.within(accounts, minute)
            found = []
            for (account, budgets), counts in zip(self._known, recent, strict=True):
                met = {
                    percentile: policy_for(percentile, account.slo.period_days).is_met(each)
                    for percentile, each in counts.items()
                }
                found.append(_status(account, budgets, met))
        seen = {status.name for status in found}
        unseen = (slo for slo in self.slos if slo.name not in seen)
        found += [_status(Account(slo, slo.environment or "", slo.service)) for slo in unseen]
        return sorted(found, key=_trouble)

    def objectives(
        self, services: Iterable[Service], now_s: float
    ) -> dict[Service, list[api.Objective]]:
        """In the order of the config. A service need not be in the ledger yet."""
        known = {(s.name, s.environment, s.service): s for s in self.statuses(now_s)}
        return {
            service: [
                objective
                for slo in self.slos
                if slo.covers(*service)
                for objective in (
                    known.get((slo.name, *service)) or _status(Account(slo, *service))
                ).objectives
            ]
            for service in services
        }

    def _refresh(self, now_s: float) -> None:
        fresh_s = min(FRESH_S + FRESH_EACH_S * len(self._known), MINUTE_S)
        if self._known_s is not None and 0 <= now_s - self._known_s < fresh_s:
            return
        self._ledger.catch_up(now_s)
        self._known = []
        for account in self._ledger.accounts:
            slo = account.slo
            budgets = {
                each: policy_for(each, slo.period_days).budget(account.tally(each, now_s), now_s)
                for each in slo.limits_ms
            }
            self._known.append((account, budgets))
        self._known_s = now_s


def chooser(environment: str | None, service: str | None) -> Callable[[str, str], bool]:
    """Tells whether an environment and a service are these. None matches all."""
    return lambda *its: environment in (None, its[0]) and service in (None, its[1])


def _status(
    account: Account,
    budgets: dict[float, api.Budget] | None = None,
    met: dict[float, bool | None] | None = None,
) -> api.SloStatus:
    slo, name = account.slo, account.slo.name
    objectives = [
        api.Objective(
            slo=name,
            route=slo.route,
            model=slo.model,
            measure=slo.measure,
            percentile=percentile,
            limit_ms=limit_ms,
            period_days=slo.period_days,
            met=met.get(percentile) if met else None,
            budget=budgets[percentile] if budgets else api.Budget(),
        )
        for percentile, limit_ms in slo.limits_ms.items()
    ]
    return api.SloStatus(
        name=name, environment=account.environment, service=account.service, objectives=objectives
    )


def _trouble(status: api.SloStatus) -> tuple[tuple[int, float], str, str]:
    return min(each.budget.trouble for each in status.objectives), status.service, status.name
