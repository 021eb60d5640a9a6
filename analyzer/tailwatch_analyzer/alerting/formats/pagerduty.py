"""PagerDuty's Events API, version 2. The routing key is added as an event is sent."""

from typing import Any

from tailwatch.api import Notice
from tailwatch_analyzer.alerting.page import Page, shortened

LONGEST_SUMMARY = 1024


def event(notice: Notice, page: Page) -> dict[str, Any]:
    if page.ended_at or notice is Notice.ACKNOWLEDGED:
        action = "resolve" if page.ended_at else "acknowledge"
        return {"event_action": action, "dedup_key": page.key}
    # A second trigger of an open alert goes into its log, and rings no phone.
    summary = shortened(f"{page.title}: {page.summary}", LONGEST_SUMMARY)
    payload = {
        "summary": summary.encode()[:LONGEST_SUMMARY].decode(errors="ignore"),
        "source": page.service,
        "severity": page.severity,
        "timestamp": page.started_at.isoformat(),
        "class": page.type,
        "custom_details": page.details,
    }
    return {
        "event_action": "trigger",
        "dedup_key": page.key,
        "payload": payload | ({"group": page.environment} if page.environment else {}),
        "client": "tailwatch",
        "client_url": page.url,
        "links": [{"href": page.url, "text": "Open in tailwatch"}],
    }
