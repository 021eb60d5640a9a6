"""All the services that Apprise knows, from e-mail to SMS."""

import logging
import re
from collections.abc import Callable
from typing import Any

from tailwatch.api import Notice, Severity
from tailwatch.errors import UserError
from tailwatch_analyzer.alerting.page import Page


def message(notice: Notice, page: Page) -> dict[str, Any]:
    """The link comes early, as a long message is cut to fit."""
    first, *rest = map(_defused, page.lines(notice))
    urgency = "failure" if page.severity is Severity.CRITICAL else "warning"
    return {
        "title": _defused(page.heading(notice)),
        "body": "\n".join([page.url, first, f"{page.period}.", *rest]),
        "notify_type": "success" if page.ended_at else urgency,
    }


def notifier(url: str, name: str) -> Callable[[dict[str, Any]], bool]:
    try:
        import apprise
    except ImportError:
        raise UserError(
            f"The webhook {name!r} needs Apprise. Install it with: pip install 'tailwatch[apprise]'"
        ) from None
    for library in ("apprise", "urllib3"):  # Their warnings quote URLs.
        logging.getLogger(library).setLevel(logging.CRITICAL + 1)
    service = apprise.Apprise.instantiate(url)
    if service is None:
        raise UserError(
            f"Apprise cannot use the url of the webhook {name!r}. "
            "Try it with: apprise --dry-run -vv --body test URL"
        )
    if service.overflow_mode == apprise.OverflowMode.UPSTREAM:
        service.overflow_mode = apprise.OverflowMode.TRUNCATE
    services = apprise.Apprise(service)
    return lambda body: bool(services.notify(**body, body_format=apprise.NotifyFormat.TEXT))


def _defused(text: str) -> str:
    """Apprise passes on mentions such as `@everyone` and `<!channel>`, even in plain text."""
    return re.sub(r"[@<](?=\S)", "\\g<0>\N{ZERO WIDTH SPACE}", text)
