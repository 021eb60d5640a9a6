"""Watches tailwatch itself. It takes no lock and needs no disk, so it works when nothing else does.

A symptom stops the heartbeat at once. One that lasts is trouble, and becomes an incident.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import httpx

from tailwatch.api import IncidentType, Severity
from tailwatch.config import Config
from tailwatch.network import local_url
from tailwatch.tls import own_trust
from tailwatch_analyzer.alerting.cases import ANALYSIS, COLLECTOR
from tailwatch_analyzer.alerting.condition import Condition
from tailwatch_analyzer.alerting.faults import Faults
from tailwatch_analyzer.alerting.outbox import Outbox
from tailwatch_analyzer.alerting.page import OWN_SERVICE

RECORDING = "recording"  # Incidents cannot be written, so this one is sent by the `Lifeline`.
ANALYZE_JOB, CHECK_JOB = "analyze step", "check step"

OVERDUE_S = 30  # Each pass takes a second or so.
PATIENCE_S = 30  # A restart of the collector, or a jump of the clock, is over long before.
LAG_PATIENCE_S = 90  # A backlog after a restart clears by itself.
CLEAR_S = 15
SURE_AFTER_S = 75  # From the start. No symptom takes longer to show again.
PROBE_TIMEOUT_S = 5

SEE_LOG = "Read the log of `tailwatch up`, and check that the data folder's disk has room."


@dataclass
class Passes:
    """When the analyzer last got each thing done."""

    analyzed_s: float | None = None
    caught_up_s: float | None = None
    checked_s: float | None = None


@dataclass(frozen=True)
class Symptom:
    key: str
    summary: str
    advice: str = SEE_LOG
    severity: Severity = Severity.CRITICAL
    patience_s: float = PATIENCE_S
    first_s: float = 0
    last_s: float = 0


class Watchdog:
    def __init__(
        self, config: Config, passes: Passes, faults: Faults, outbox: Outbox, now_s: float
    ) -> None:
        self._config, self._passes, self._faults, self._outbox = config, passes, faults, outbox
        self._started_s = self._looked_s = now_s
        self._symptoms: dict[str, Symptom] = {}
        self._http: httpx.Client | None = None

    def look(self, now_s: float) -> None:
        kept = {k: each for k, each in self._symptoms.items() if abs(now_s - each.last_s) < CLEAR_S}
        for found in (*self._collector(), *self._analyzer(now_s), *self._webhooks(now_s)):
            first_s = kept[found.key].first_s if found.key in kept else now_s
            kept[found.key] = replace(found, first_s=first_s, last_s=now_s)
        self._symptoms, self._looked_s = kept, now_s

    @property
    def troubles(self) -> list[Symptom]:
        symptoms = self._symptoms.values()
        return [each for each in symptoms if each.last_s - each.first_s >= each.patience_s]

    def is_working(self, now_s: float) -> bool:
        """Whether a slow service would reach on-call.

        Not in its first half minute: an analyzer that dies over and over must not look alive.
        """
        if abs(now_s - self._started_s) <= OVERDUE_S or now_s - self._looked_s > OVERDUE_S:
            return False
        webhooks = set(self._outbox.senders)
        grave = {k for k, each in self._symptoms.items() if each.severity is Severity.CRITICAL}
        # While one webhook works, it tells of the others.
        return not grave or grave < webhooks

    def is_sure(self, now_s: float) -> bool:
        return abs(now_s - self._started_s) >= SURE_AFTER_S

    def check(self, now_s: float, held: Mapping[str, Condition]) -> list[Condition]:
        def may_hold(key: str) -> bool:
            sender = self._outbox.senders.get(key)
            unproven = sender is not None and not sender.proven
            return key in self._symptoms or unproven or not self.is_sure(now_s)

        found = {each.key: _condition(each) for each in self.troubles if each.key != RECORDING}
        return [*found.values(), *(c for k, c in held.items() if k not in found and may_hold(k))]

    def _collector(self) -> Iterator[Symptom]:
        config = self._config
        url = local_url(config.host, config.otlp_http_port, tls=config.tls is not None)
        self._http = self._http or httpx.Client(trust_env=False, verify=own_trust(config.tls))
        try:
            if not self._http.get(f"{url}/readyz", timeout=PROBE_TIMEOUT_S).is_success:
                yield Symptom(COLLECTOR, "The collector cannot store telemetry, and refuses it.")
        except httpx.HTTPError:
            yield Symptom(COLLECTOR, "The collector does not answer, so no telemetry is taken in.")

    def _analyzer(self, now_s: float) -> Iterator[Symptom]:
        def is_overdue(done_s: float | None) -> bool:
            return now_s - (done_s or self._started_s) > OVERDUE_S

        faults = self._faults.current(now_s)
        lasting = {job: streak.error for job, streak in faults.items() if streak.lasting}
        unseen = "so a slow service would page nobody"
        if error := lasting.pop(ANALYZE_JOB, None):
            yield Symptom(ANALYSIS, f"Analysis keeps failing, {unseen}. {error}.")
        elif is_overdue(self._passes.analyzed_s):
            yield Symptom(ANALYSIS, f"Analysis has stalled, {unseen}.")
        elif is_overdue(self._passes.caught_up_s):
            summary = "Analysis is behind the telemetry, so pages come late."
            advice = "Give tailwatch more CPU or send it fewer traces. After an import it recovers."
            yield Symptom(ANALYSIS, summary, advice, patience_s=LAG_PATIENCE_S)
        if is_overdue(self._passes.checked_s):
            why = f" {faults[CHECK_JOB].error}." if CHECK_JOB in faults else ""
            yield Symptom(RECORDING, f"tailwatch cannot record incidents.{why}", patience_s=5)
        lasting.pop(CHECK_JOB, None)
        if lasting:
            failures = (f"The {job} keeps failing. {error}." for job, error in lasting.items())
            yield Symptom("jobs", " ".join(failures), severity=Severity.WARNING)

    def _webhooks(self, now_s: float) -> Iterator[Symptom]:
        for key in self._outbox.failing(now_s):
            sender = self._outbox.senders[key]
            if failure := sender.failure:
                pages = any(Severity.CRITICAL in each.severities for each in sender.channel.routes)
                yield Symptom(
                    key,
                    f"The webhook {sender.channel.name} is not taking notices. {failure.error}",
                    "Its notices are kept and retried. Check the receiver and its `[[webhook]]` "
                    "table, then run `tailwatch webhook test`.",
                    Severity.CRITICAL if pages else Severity.WARNING,
                )


def _condition(symptom: Symptom) -> Condition:
    whose = IncidentType.TAILWATCH, symptom.severity, "", OWN_SERVICE
    return Condition(symptom.key, *whose, int(symptom.first_s), symptom.summary, symptom.advice)
