"""Slack's incoming webhooks. All text is `plain_text`, so no name can mention, link or format."""

import html
import re
from typing import Any

from tailwatch.api import Notice
from tailwatch_analyzer.alerting.page import Page

LONGEST_HEADER = 150
LONGEST_SECTION = 3000


def message(notice: Notice, page: Page) -> dict[str, Any]:
    heading, texts = page.heading(notice), page.lines(notice)
    link = f"<{html.escape(page.url, quote=False)}|Open in tailwatch>"
    footer = [_plain(page.period), {"type": "mrkdwn", "text": link, "verbatim": True}]
    return {
        "text": _escaped(f"{heading}. {texts[0]}", LONGEST_SECTION),  # For the phone's banner.
        "mrkdwn": False,
        "unfurl_links": False,
        "blocks": [
            {"type": "header", "text": _plain(heading, LONGEST_HEADER)},
            *({"type": "section", "text": _plain(text)} for text in texts),
            {"type": "context", "elements": footer},
        ],
    }


def _plain(text: str, most: int = LONGEST_SECTION) -> dict[str, Any]:
    return {"type": "plain_text", "text": _escaped(text, most), "emoji": False}


def _escaped(text: str, most: int) -> str:
    """The limit holds after escaping, and in UTF-16 units, which is the stricter way to count."""
    escaped = html.escape(text, quote=False)
    if len(units := escaped.encode("utf-16-le")) <= 2 * most:
        return escaped
    kept = units[: 2 * (most - 1)].decode("utf-16-le", errors="ignore")
    return re.sub(r"&\w*$", "", kept) + "\N{HORIZONTAL ELLIPSIS}"
