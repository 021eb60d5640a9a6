"""A broken rule in words."""

from tailwatch_analyzer.alerting.episodes import Episode
from tailwatch_analyzer.detection.excursion import Excursion
from tailwatch_analyzer.wording import milliseconds


def broken_rule(excursion: Excursion) -> str:
    _, service, measure, subject = excursion.signal
    rule = excursion.rule
    what = {
        "duration": f"{service} {subject}".rstrip(),
        "own_time": f"the own time of {service} {subject}",
        "link_gap": f"the time between {subject} and {service}",
    }[measure]
    learned = "the limit for this incident" if rule.worsening else "its learned limit"
    limit = "its SLO" if rule.source == "slo" else learned
    return f"p{rule.percentile:g} of {what} is above {limit} of {milliseconds(rule.limit_ms)}"


def first_impression(episode: Episode) -> str:
    """Stands for the explanation until there is one."""
    return f"{broken_rule(episode.deciding[0])}."
