"""The conditions that the detector can tell: drift and silence."""

from collections.abc import Iterator, Mapping

from tailwatch.api import IncidentType, Severity
from tailwatch_analyzer.alerting.condition import Condition
from tailwatch_analyzer.alerting.rules import watched
from tailwatch_analyzer.detection.detector import Detector
from tailwatch_analyzer.detection.series import Alert, Kind
from tailwatch_analyzer.detection.signals import ServiceKey, Signal
from tailwatch_analyzer.detection.trend import STEP_S, UNFELT_MS
from tailwatch_analyzer.moments import at_second
from tailwatch_analyzer.wording import milliseconds

VERBS = {Kind.SPIKE: "has jumped", Kind.SHIFT: "has shifted", Kind.DRIFT: "has crept up"}
EXPLAINED_S = 3600  # Of a drift, the latest part.
ESTABLISHED_S = 3600  # A service that was heard for less than this may have been a trial.
GONE_S = 86400  # A route that alone has had no traffic for this long holds no drift open.


def drifts(detector: Detector) -> Iterator[Condition]:
    """One for each service, about the level that has risen most."""
    for service in detector.services:
        if not (alerts := _alerts(detector, service)):
            continue
        signal, percentile, alert = max(alerts, key=lambda each: each[2].level / each[2].usual)
        usual, level = (milliseconds(max(ms - UNFELT_MS, 0)) for ms in (alert.usual, alert.level))
        newest_s = detector.services[service][signal].newest_s
        yield Condition(
            _key(service),
            IncidentType.DRIFT,
            Severity.WARNING,
            *service,
            since_s=min(each.onset_s for *_, each in alerts) - STEP_S,
            summary=f"p{percentile} of {watched(signal)} {VERBS[alert.kind]} "
            f"from {usual} to {level}.",
            advice="Look at what has changed since it began. If it is meant, accept it as normal.",
            during_s=(max(alert.onset_s - STEP_S, newest_s - EXPLAINED_S), newest_s),
            normal_s=alert.usual_period,
            callers=_callers(detector, service),
        )


def silences(
    detector: Detector, now_s: float, still_open: Mapping[str, Condition]
) -> Iterator[Condition]:
    """An open incident shows its own lack of data, so its services are left out."""
    for service, pulse in detector.pulses.items():
        was_silent = (before := still_open.get(_key(service))) and pulse.heard_s <= before.since_s
        if before and was_silent and not pulse.accepted:
            yield before  # Neither a restart nor a quiet hour is a sign of life.
        elif pulse.is_silent(now_s, detector.listening_since_s) and not detector.alerts(service):
            yield Condition(
                _key(service),
                IncidentType.SILENCE,
                Severity.CRITICAL if pulse.covered_s >= ESTABLISHED_S else Severity.WARNING,
                *service,
                since_s=pulse.heard_s,
                summary=f"{service[1]} has reported no request since "
                f"{at_second(pulse.heard_s):%F %T} UTC, so its latency is unknown.",
                advice="Check that it runs, gets traffic and can reach the collector. If it is "
                "retired or idle at such hours, accept the silence as normal.",
                callers=_callers(detector, service),
            )


def _alerts(detector: Detector, service: ServiceKey) -> list[tuple[Signal, int, Alert]]:
    heard_s = pulse.heard_s if (pulse := detector.pulses.get(service)) else 0
    return [
        (watch.signal, percentile, alert)
        for watch, trend in detector.trends(service)
        if heard_s - watch.newest_s < GONE_S
        for percentile, alert in trend.alerts.items()
    ]


def _callers(detector: Detector, service: ServiceKey) -> tuple[str, ...]:
    return tuple(sorted(detector.calls.waiting_for(service)))


def _key(service: ServiceKey) -> str:
    return repr(service)
