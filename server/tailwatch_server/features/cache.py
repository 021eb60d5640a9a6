"""Cache-aside in front of a feature store. Call it on the event loop only.

cache = FeatureCache(config, policy.feature_cache)
task = asyncio.create_task(cache.run())  # Prefetches; closes the store when cancelled.
cache.configure(policy.feature_cache)  # After each change of policy.

# A request whose parameter `config.parameter` names a key:
if lookup := cache.get(key):  # At once, in about 0.5 µs.
    go_on(lookup)
else:
    cache.fetch(key, go_on)  # Called once, on a later turn, within `timeout_ms`.

# In go_on, `lookup.result` goes into the `Record` as `cache`.
if lookup.status == 200:
    checked = checker.attach(checked, {config.input: lookup.values})
else:
    ...  # Refuse with `lookup.status`, `lookup.message` and the `Record`'s `lookup.failure`.
         # At a 503 the fallback may answer, if it does not need the features.
"""

import asyncio
import logging
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable

from tailwatch.config.features import MAX_KEY_BYTES, Features
from tailwatch.conventions import NS_PER_S
from tailwatch.policy import FeatureCache as Settings
from tailwatch.scheduling.breaker import Breaker, BreakerState
from tailwatch_server.features.lookups import Entry, Lookup, Result, entry_of, unavailable
from tailwatch_server.features.stores import MAX_CONNECTIONS, BadValue, StoreDown, open_store
from tailwatch_server.telemetry.facts import CacheStatus

MAX_WAITING = 4096  # Requests that wait for a fetch, and also fetches. More are refused.
REFRESH_AT_RATIO = 0.8  # A hit this far into its TTL refetches, so a hot key never goes stale.
UNKNOWN_FOR_S = 1  # A key that was absent or bad may be written at any moment.
PREFETCH_AT_ONCE = 8
FETCH_RESULTS = ("found", "unknown", "bad_value", "failed", "timed_out")
BAD_KEY = Lookup(
    Result.BAD_KEY,
    400,
    message=f"A feature key is 1 to {MAX_KEY_BYTES} bytes of printable text, and not . or ..",
)

log = logging.getLogger("tailwatch")
Waiter = Callable[[Lookup], None]


class FeatureCache:
    def __init__(self, config: Features, settings: Settings) -> None:
        self.config = config
        self._store = open_store(config)
        self._breaker = Breaker()
        self._connections = asyncio.Semaphore(MAX_CONNECTIONS)
        self._entries: OrderedDict[str, Entry] = OrderedDict()  # The least recently used first.
        self._fetches: dict[str, tuple[asyncio.Task[None], list[Waiter]]] = {}
        self._bytes = self._waiting = 0
        self._lookups = dict.fromkeys(map(str, Result), 0)
        self._fetched = dict.fromkeys(FETCH_RESULTS, 0)
        self._problem = ""
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        """A new TTL applies to the entries that are already held."""
        self._settings = settings
        self._refresh_s = REFRESH_AT_RATIO * settings.ttl_s
        self._evict()

    def status(self) -> CacheStatus:
        size = len(self._entries), self._bytes
        return CacheStatus(self._lookups, self._fetched, *size, self._breaker.state)

    def get(self, key: str) -> Lookup | None:
        """The answer, if it needs no wait. Otherwise call `fetch`."""
        if (entry := self._entries.get(key)) is None:
            return None
        age_s, lookup, settings = time.monotonic() - entry.asked_s, entry.hit, self._settings
        if not entry.found:
            if age_s >= min(UNKNOWN_FOR_S, settings.ttl_s):
                return None
        elif age_s >= self._refresh_s:
            if age_s >= settings.ttl_s + settings.stale_s:
                return None
            if age_s >= settings.ttl_s:
                lookup = entry.named(Result.STALE)
            self._start(key)
        self._entries.move_to_end(key)
        self._lookups[lookup.result] += 1
        return lookup

    def fetch(self, key: str, waiter: Waiter) -> None:
        """Ask the store. Requests for a key that is being fetched share that fetch."""
        if not _is_key(key):
            self._tell(waiter, BAD_KEY)
        elif self._waiting < MAX_WAITING and self._start(key):
            self._waiting += 1
            self._fetches[key][1].append(waiter)
        elif self._breaker.state is BreakerState.CLOSED:
            self._tell(waiter, unavailable(f"{MAX_WAITING} requests already wait for it"))
        else:
            self._tell(waiter, unavailable(f"its breaker is open, after: {self._problem}"))

    async def prefetch(self, keys: Iterable[str]) -> int:
        """Load keys, a few at a time so that requests come first. Return how many are held."""
        wanted = dict.fromkeys(filter(_is_key, keys))
        queue = iter(wanted)

        async def load() -> None:
            for key in queue:
                if self._settings.enabled and self._start(key):
                    await asyncio.wait([self._fetches[key][0]])

        await asyncio.gather(*(load() for _ in range(PREFETCH_AT_ONCE)))
        return sum(key in self._entries and self._entries[key].found for key in wanted)

    async def run(self) -> None:
        try:
            if keys := self.config.prefetch:
                log.info("Prefetched %d of %d feature keys.", await self.prefetch(keys), len(keys))
            await asyncio.Event().wait()
        finally:
            for task, _ in self._fetches.values():
                task.cancel()
            await self._store.close()

    def _start(self, key: str) -> bool:
        """Return whether the key is now being fetched."""
        if key not in self._fetches:
            if len(self._fetches) >= MAX_WAITING or not self._breaker.admit(time.monotonic_ns()):
                return False
            self._fetches[key] = asyncio.create_task(self._load(key)), []
        return True

    async def _load(self, key: str) -> None:
        lookup = unavailable("the fetch was cut short")
        try:
            entry = await self._ask(key)
            lookup = entry.named(Result.MISS) if entry.found else entry.hit
            self._keep(key, entry)
        except StoreDown as error:
            lookup = unavailable(str(error))
        finally:
            _, waiters = self._fetches.pop(key)
            self._waiting -= len(waiters)
            for waiter in waiters:
                self._tell(waiter, lookup)

    async def _ask(self, key: str) -> Entry:
        timeout_ms, asked_s = self._settings.timeout_ms, time.monotonic()
        value: bytes | BadValue | None
        try:
            async with asyncio.timeout(timeout_ms / 1000), self._connections:
                value = await self._store.get(self.config.key_prefix + key)
        except BadValue as error:
            value = error
        except TimeoutError:
            self._judge("timed_out", f"no answer in {timeout_ms:g} ms")
            raise StoreDown(self._problem) from None
        except StoreDown as error:
            self._judge("failed", str(error))
            raise
        entry = entry_of(value, self.config, asked_s)
        self._judge("unknown" if value is None else "found" if entry.found else "bad_value")
        return entry

    def _judge(self, result: str, problem: str = "") -> None:
        breaker, settings = self._breaker, self._settings
        self._fetched[result] += 1
        self._problem = problem or self._problem
        was_closed = breaker.state is BreakerState.CLOSED
        cool_down_ns = round(settings.breaker_cool_down_s * NS_PER_S)
        breaker.record(not problem, time.monotonic_ns(), settings.breaker_errors, cool_down_ns)
        if was_closed and breaker.state is not BreakerState.CLOSED:
            log.warning("The feature store fails (%s). Check it, and `features.url`.", problem)
        elif not was_closed and breaker.state is BreakerState.CLOSED:
            log.info("The feature store answers again.")

    def _tell(self, waiter: Waiter, lookup: Lookup) -> None:
        self._lookups[lookup.result] += 1
        asyncio.get_running_loop().call_soon(waiter, lookup)

    def _keep(self, key: str, entry: Entry) -> None:
        if old := self._entries.pop(key, None):
            self._bytes -= old.bytes
        entry.bytes += len(key)
        if entry.bytes <= self._settings.max_bytes:
            self._entries[key] = entry
            self._bytes += entry.bytes
            self._evict()

    def _evict(self) -> None:
        settings = self._settings
        most = settings.max_entries if settings.enabled else 0
        while len(self._entries) > most or self._bytes > settings.max_bytes:
            self._bytes -= self._entries.popitem(last=False)[1].bytes


def _is_key(key: str) -> bool:
    # As a part of a URL's path, dots alone would climb out of it.
    return key.isprintable() and 0 < len(key.encode()) <= MAX_KEY_BYTES and key not in (".", "..")
