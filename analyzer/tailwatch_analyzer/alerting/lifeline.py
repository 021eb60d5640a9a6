"""Reaches on-call when no incident can be written, as on a full disk: one page, from memory."""

import hashlib
import logging
import socket
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

from tailwatch.api import Notice, Severity
from tailwatch_analyzer.alerting.condition import Condition
from tailwatch_analyzer.alerting.outbox import Outbox
from tailwatch_analyzer.alerting.page import Page, own_page
from tailwatch_analyzer.alerting.sender import REPEAT_EVERY_S
from tailwatch_analyzer.alerting.watchdog import RECORDING, SEE_LOG, Watchdog
from tailwatch_analyzer.moments import at_second
from tailwatch_store.folder import Folder

log = logging.getLogger("tailwatch")


class Lifeline:
    def __init__(self, folder: Folder, outbox: Outbox, watchdog: Watchdog) -> None:
        self._outbox, self._watchdog = outbox, watchdog
        # The cure often comes with a restart, after which the page must still be resolved.
        # An empty file can usually be made even on a full disk.
        self._marker = folder.root / "unrecorded-page"
        place = f"{socket.gethostname()} {folder.root}"
        self._key = f"unrecorded-{hashlib.sha256(place.encode()).hexdigest()[:12]}"
        self._page: Page | None = None
        self._told_s: dict[str, float] = {}  # By webhook.
        self._due_s: dict[str, float] = {}
        with suppress(FileNotFoundError):
            since_s = self._marker.stat().st_mtime
            self._page = self._new_page("tailwatch could not record incidents.", since_s)
            self._told_s = dict.fromkeys(self._audience(self._page), since_s)

    def check(self, now_s: float, held: Mapping[str, Condition]) -> list[Condition]:
        """The watchdog's check, less what this page already stands for."""
        found = self._watchdog.check(now_s, held)
        paging = self._page and not self._page.ended_at
        return [each for each in found if each.key in held or not paging]

    def step(self, now_s: float) -> None:
        senders = self._outbox.senders
        own = (each for each in self._watchdog.troubles if each.key not in senders)
        grave = {each.key: each for each in own if each.severity is Severity.CRITICAL}
        page = self._page
        if RECORDING in grave and (page is None or page.ended_at):
            summary = " ".join(each.summary for each in grave.values())
            page = self._new_page(summary, min(each.first_s for each in grave.values()))
            log.error("%s On-call is being told.", summary)
            with suppress(OSError):
                self._marker.touch()
        elif page and not page.ended_at and not grave and self._watchdog.is_sure(now_s):
            page = replace(page, ended_at=at_second(now_s), resolution="tailwatch works again.")
        self._page = page
        if page is None:
            return
        waiting = list(self._told_s) if page.ended_at else self._unaware(page, now_s)
        with ThreadPoolExecutor(max(len(waiting), 1)) as pool:
            list(pool.map(lambda webhook: self._send(webhook, page, now_s), waiting))
        if page.ended_at and not self._told_s:
            self._page = None
            self._marker.unlink(missing_ok=True)

    def _new_page(self, summary: str, since_s: float) -> Page:
        page = own_page(self._key, summary, at_second(since_s), self._outbox.config.dashboard_url)
        return replace(page, advice=SEE_LOG)

    def _audience(self, page: Page) -> set[str]:
        return self._outbox.audience(page.type, page.severity, page.environment, [page.service])

    def _unaware(self, page: Page, now_s: float) -> list[str]:
        def is_unaware(webhook: str) -> bool:
            if webhook not in self._told_s:
                return True
            forgets = self._outbox.senders[webhook].channel.format.repeated
            return forgets and now_s - self._told_s[webhook] >= REPEAT_EVERY_S

        return list(filter(is_unaware, self._audience(page)))

    def _send(self, webhook: str, page: Page, now_s: float) -> None:
        if now_s < self._due_s.get(webhook, 0):
            return
        sender = self._outbox.senders[webhook]
        notice = Notice.RESOLVED if page.ended_at else Notice.FIRING
        message_id = f"msg_{page.key}_{page.started_at.timestamp():.0f}_{notice}"
        outcome = sender.channel.send(message_id, sender.channel.format.body(notice, page))
        sender.note(outcome)
        if outcome.error:
            self._due_s[webhook] = now_s + outcome.retry_after_s
        elif page.ended_at:
            del self._told_s[webhook]
        else:
            self._told_s[webhook] = now_s
