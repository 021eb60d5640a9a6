"""Calls a dead-man's switch while tailwatch works. When the calls stop, the switch pages."""

import logging
from collections.abc import Callable

import httpx

from tailwatch.config.webhooks import Heartbeat
from tailwatch_analyzer.alerting.channel import client_for, without_secrets

RETRY_AFTER_S = 10

log = logging.getLogger("tailwatch")


class Heart:
    def __init__(self, config: Heartbeat | None, is_working: Callable[[float], bool]) -> None:
        self.beat_s: float | None = None
        self.error: str | None = None
        self._config, self._is_working = config, is_working
        self._tried_s = 0.0

    def beat(self, now_s: float) -> None:
        if self._config is None or not self._is_working(now_s):
            return
        pause_s = min(RETRY_AFTER_S, self._config.every_s) if self.error else self._config.every_s
        if abs(now_s - self._tried_s) < pause_s:
            return
        self._tried_s, url = now_s, str(self._config.url.get_secret_value())
        try:
            with client_for(url) as http, http.stream("GET", url) as reply:
                error = None if reply.is_success else f"It answered {reply.status_code}."
        except httpx.HTTPError as failure:
            error = without_secrets(failure)
        if error and not self.error:
            log.warning("The heartbeat failed and will be retried. %s", error)
        self.error, self.beat_s = error, self.beat_s if error else now_s
