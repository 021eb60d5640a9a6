"""A broken rule in words."""

from tailwatch_analyzer.alerting.episodes import Episode
from tailwatch_analyzer.detection import signals
from tailwatch_analyzer.detection.excursion import Excursion
from tailwatch_analyzer.detection.signals import Signal
from tailwatch_analyzer.wording import milliseconds, percent

WATCHED = {
    signals.DURATION: "{service} {subject}",
    signals.OWN_TIME: "the own time of {service} {subject}",
    signals.LINK_GAP: "the time between {subject} and {service}",
    signals.FIRST_TOKEN: "the time to first token of {service} {subject}",
    signals.PER_TOKEN: "the time per output token of {service} {subject}",
    **{
        name: f"the {stage} stage of {{service}} {{subject}}"
        for name, stage in signals.STAGES.items()
    },
}


def watched(signal: Signal) -> str:
    if signal.measure == signals.SLO:
        return f"{signal.service} ({signal.subject})" if signal.subject else signal.service
    return WATCHED[signal.measure].format(service=signal.service, subject=signal.subject)


def broken_rule(excursion: Excursion) -> str:
    signal, rule = excursion.signal, excursion.rule
    if signal.measure == signals.ERRORS:
        return (
            f"Over {percent(rule.budget)} of the requests to {signal.service} {signal.subject} fail"
        )
    learned = "the limit for this incident" if rule.worsening else "its learned limit"
    limit = "its SLO" if rule.source == "slo" else learned
    level = f"p{rule.percentile:g} of {watched(signal)}"
    return f"{level} is above {limit} of {milliseconds(rule.limit_ms)}"


def first_impression(episode: Episode) -> str:
    """Stands for the explanation until there is one."""
    return f"{broken_rule(episode.deciding[0])}."
