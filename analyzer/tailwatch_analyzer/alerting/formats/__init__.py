"""How each kind of receiver is spoken to."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tailwatch.api import Notice, WebhookFormat
from tailwatch_analyzer.alerting.formats import alertmanager, apprise, pagerduty, slack
from tailwatch_analyzer.alerting.page import Page


@dataclass(frozen=True)
class Format:
    body: Callable[[Notice, Page], dict[str, Any]]
    left_out: tuple[Notice, ...] = ()
    pause_s: float = 0  # Between two sends, for the receiver's rate limit.
    repeated: bool = False  # The receiver keeps alerts in memory, and must be told again and again.


# A receiver that we know nothing about may ring for every message, so it gets no corrections.
_QUIET = (Notice.UPDATED, Notice.ACKNOWLEDGED)

FORMATS: dict[WebhookFormat, Format] = {
    "alertmanager": Format(alertmanager.webhook_body, _QUIET),
    "alertmanager_api": Format(alertmanager.api_alert, repeated=True),
    "slack": Format(slack.message, (Notice.REPLACED,), pause_s=1),
    "pagerduty": Format(pagerduty.event, pause_s=0.5),
    "apprise": Format(apprise.message, (*_QUIET, Notice.REPLACED)),
}
