"""What answers when the model cannot: an earlier reply, or a small model in the front."""

import hashlib
import time
from collections import OrderedDict
from pathlib import Path

from tailwatch.conventions import NS_PER_MS
from tailwatch.errors import UserError
from tailwatch.policy import Fallback
from tailwatch_server.checking import Checker
from tailwatch_server.features.lookups import Lookup
from tailwatch_server.protocol import BadRequest, Call, Job, Reply, Signature
from tailwatch_server.replica import ReplicaSpec

ENTRY_BYTES = 300  # What Python needs for an entry besides its reply.
# The fallback runs on the loop that serves everyone. So it takes no large request, and after each
# run it owes the loop as long again, which is at most half of the loop's time.
MAX_VALUES = 1 << 14
BURST_NS = 100 * NS_PER_MS


class FallbackModel:
    def __init__(self, name: str, file: Path, looked_up: list[str]) -> None:
        # Only a front that has a fallback pays for loading ONNX Runtime.
        from tailwatch_server.batches import Runner

        if file.suffix != ".onnx":
            raise UserError(f"The fallback {file.name} runs in the front, so it must be ONNX.")
        self.file = file
        self._runner = Runner(ReplicaSpec(name, file, "fallback"))
        self.signature: Signature = self._runner.signature
        self._checker = Checker(self.signature, looked_up)
        self._paid_at_ns = 0

    def answer(self, call: Call, lookup: Lookup | None) -> Reply | None:
        began_ns = time.monotonic_ns()
        if self._paid_at_ns - began_ns > BURST_NS:
            return None
        try:
            checked = call.check(self._checker)
            if checked.missing:
                if lookup is None or lookup.status != 200:
                    return None
                checked = self._checker.attach(checked, {checked.missing[0]: lookup.values})
        except BadRequest:
            return None
        if checked.values > MAX_VALUES:
            return None
        (reply,) = self._runner.run([checked.job]).replies
        took_ns = time.monotonic_ns() - began_ns
        self._paid_at_ns = max(self._paid_at_ns, began_ns) + 2 * took_ns
        return reply if reply.status == 200 else None


class ReplyCache:
    """The latest reply to each input. When it is full the oldest goes."""

    def __init__(self, settings: Fallback) -> None:
        self._settings = settings
        self._entries: OrderedDict[bytes, tuple[float, Reply]] = OrderedDict()
        self._bytes = 0

    def change(self, settings: Fallback) -> None:
        self._settings = settings
        self._trim()

    def get(self, key: bytes) -> Reply | None:
        entry = self._entries.get(key)
        fresh = entry and time.monotonic() - entry[0] <= self._settings.cache_ttl_s
        return entry[1] if entry and fresh else None

    def put(self, key: bytes, reply: Reply) -> None:
        self._drop(key)
        if len(reply.body) + ENTRY_BYTES <= self._settings.cache_bytes:
            self._entries[key] = time.monotonic(), reply
            self._bytes += len(reply.body) + ENTRY_BYTES
            self._trim()

    def _drop(self, key: bytes) -> None:
        if entry := self._entries.pop(key, None):
            self._bytes -= len(entry[1].body) + ENTRY_BYTES

    def _trim(self) -> None:
        most_bytes = self._settings.cache_bytes if self._settings.cached_reply else 0
        while self._bytes > most_bytes:
            self._drop(next(iter(self._entries)))


def cache_key(version: str, job: Job, feature_key: str) -> bytes:
    parts: list[bytes | memoryview] = [version.encode(), feature_key.encode(), job.form, *job.data]
    digest = hashlib.sha256()
    for part in parts:
        digest.update(len(part).to_bytes(8))
        digest.update(part)
    return digest.digest()
