"""The latest requests that got no answer, for an operator to look at and send again."""

import time
from collections import OrderedDict
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct

from tailwatch.control import DeadLetter
from tailwatch.policy import DeadLetters


class Letter(Struct, gc=False):
    unix_s: float
    version: str
    status: int
    reason: str
    body_bytes: int
    payload: Any


class DeadLetterQueue:
    """In memory only. When it is full the oldest letter goes."""

    def __init__(self, settings: DeadLetters) -> None:
        self.settings = settings
        self.letters: OrderedDict[int, Letter] = OrderedDict()
        self._last_id = 0
        self._payload_bytes = 0

    def add(self, version: str, status: int, reason: str, body_bytes: int, payload: Any) -> None:
        if self.settings.keep_payloads and body_bytes <= self.settings.max_bytes:
            self._payload_bytes += body_bytes
        else:
            payload = None
        self._last_id += 1
        letter = Letter(time.time(), version, status, reason, body_bytes, payload)
        self.letters[self._last_id] = letter
        if self._payload_bytes:
            self._trim()
        elif len(self.letters) > self.settings.max_count:
            self.letters.popitem(False)

    def change(self, settings: DeadLetters) -> None:
        self.settings = settings
        if not settings.keep_payloads:
            self._payload_bytes = 0
            for letter in self.letters.values():
                letter.payload = None
        self._trim()

    def drop(self, letter_id: int) -> None:
        letter = self.letters.pop(letter_id, None)
        if letter and letter.payload is not None:
            self._payload_bytes -= letter.body_bytes

    def clear(self) -> None:
        self.letters.clear()
        self._payload_bytes = 0

    def newest(self, limit: int) -> list[DeadLetter]:
        return [
            DeadLetter(
                id=letter_id,
                time=datetime.fromtimestamp(letter.unix_s, UTC),
                version=letter.version,
                status=letter.status,
                reason=letter.reason,
                body_bytes=letter.body_bytes,
                replayable=letter.payload is not None,
            )
            for _, (letter_id, letter) in zip(
                range(limit), reversed(self.letters.items()), strict=False
            )
        ]

    def _trim(self) -> None:
        settings = self.settings
        while len(self.letters) > settings.max_count or self._payload_bytes > settings.max_bytes:
            self.drop(next(iter(self.letters)))
