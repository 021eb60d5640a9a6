"""A model's way in: picks a version, checks the request, adds its features and queues it."""

import time
from collections.abc import Hashable
from contextlib import suppress
from functools import partial

from tailwatch.conventions import NS_PER_MS
from tailwatch.policy import Policy
from tailwatch.scheduling.limiter import RateLimiter
from tailwatch.scheduling.messages import ShedReason
from tailwatch.scheduling.splitter import Splitter
from tailwatch_server.backlog import BEHIND_NS, TOO_BUSY, UPLOAD_BYTES, Backlog
from tailwatch_server.driver import Driver
from tailwatch_server.fallback import cache_key
from tailwatch_server.features.cache import FeatureCache
from tailwatch_server.features.lookups import Lookup
from tailwatch_server.outcomes import Outcomes
from tailwatch_server.pending import Pending
from tailwatch_server.protocol import BadRequest, Call, error_reply

LOADING = error_reply(503, "The model is loading.")
CATCH_UP_EVERY = 32  # Requests.


class Intake:
    def __init__(self, ends: Outcomes, features: FeatureCache | None) -> None:
        self.drivers: dict[str, Driver] = {}
        self._ends, self._features = ends, features
        self._calls = 0
        self._limiter = RateLimiter()

    def route(self, drivers: dict[str, Driver], policy: Policy) -> None:
        """From now on. The first driver is the default version's."""
        self.drivers = drivers
        self._splitter = Splitter(policy.versions, drivers, next(iter(drivers)))
        self._shadows = policy.versions.shadow is not None
        self._backlog = Backlog(policy)
        self._caches = policy.fallback.cached_reply
        self._limit = policy.rate_limit if policy.rate_limit.per_s else None

    def infer(self, call: Call, version: str, client: Hashable, direct: bool = False) -> None:
        """`version` is empty, or one that is loaded."""
        self._calls += 1
        if not self._calls % CATCH_UP_EVERY:
            for driver in self.drivers.values():
                driver.catch_up()
        driver = self.drivers[version or self._splitter.pick()]
        if driver.checker is None:
            self._ends.reject(call, LOADING, driver.version, "loading")
            return
        if call.received_ns - call.began_ns <= BEHIND_NS:
            self._backlog.late = 0
        elif self._backlog.refuses(call):
            self._ends.reject(call, TOO_BUSY, driver.version, "overloaded")
            return
        try:
            checked = call.check(driver.checker)
        except BadRequest as error:
            self._ends.reject(call, error_reply(error.status, str(error)), driver.version)
            return
        request = Pending(call, checked, client, direct, len(call.body))
        # Here and not in the scheduler, which hears of a request only after its features' fetch.
        if self._limit and not self._limiter.allows(client, self._limit, time.monotonic_ns()):
            assert driver.signature
            request.arrived_ns, request.queue_depth = time.monotonic_ns(), driver.scheduler.waiting
            self._ends.shed(request, driver.signature, ShedReason.RATE_LIMITED, False)
            return
        if self._caches:
            request.cache_key = cache_key(driver.version, checked.job, self._key(request) or "")
        if checked.missing:
            self._look_up(request, driver, version)
        else:
            self._queue(request, call, driver, version)

    def _queue(self, request: Pending, call: Call, driver: Driver, asked: str) -> None:
        request.arrived_ns = now_ns = time.monotonic_ns()
        timeout_ns = request.checked.timeout_ns
        # Time spent unread, or waiting for features, is part of the deadline. An upload is not.
        since_ns = call.began_ns if request.body_bytes < UPLOAD_BYTES else call.received_ns
        if now_ns - since_ns > NS_PER_MS:
            timeout_ns = max(1, driver.timeout_ns(request.checked) - (now_ns - since_ns))
        driver.submit(request, timeout_ns)
        if self._shadows and not asked and (to := self._splitter.shadow(request.queue_depth)):
            self._copy(request, self.drivers[to])

    def _copy(self, request: Pending, shadow: Driver) -> None:
        if not (request.call and shadow.checker):
            return
        with suppress(BadRequest):
            checked = request.call.check(shadow.checker)
            if checked.missing:
                row = request.lookup.values if request.lookup else None
                checked = shadow.checker.attach(checked, {checked.missing[0]: row})
            copy = Pending(None, checked, None, False, request.body_bytes, request.arrived_ns)
            shadow.submit(copy, checked.timeout_ns)

    def _key(self, request: Pending) -> str | None:
        features = self._features
        return request.checked.parameters.get(features.config.parameter) if features else None

    def _look_up(self, request: Pending, driver: Driver, asked: str) -> None:
        assert self._features and request.call
        config = self._features.config
        if (key := self._key(request)) is None:
            text = f"Send the input {config.input!r}, or the parameter {config.parameter!r}."
            self._ends.reject(request.call, error_reply(400, text), driver.version)
        elif lookup := self._features.get(key):
            self._attach(request, driver, asked, lookup)
        else:
            self._features.fetch(key, partial(self._attach, request, driver, asked))

    def _attach(self, request: Pending, driver: Driver, asked: str, lookup: Lookup) -> None:
        call, request.lookup = request.call, lookup
        assert call and driver.signature
        try:
            if lookup.status != 200:
                raise BadRequest(lookup.message, lookup.status)
            # Its version may have been swapped out while the store was asked.
            successor = self.drivers.get(asked or self._splitter.pick()) if driver.retired else None
            if successor and successor.checker:
                driver, request.checked = successor, call.check(successor.checker)
            elif driver.retired:
                raise BadRequest(f"The version {asked!r} has been unloaded.", 404)
            assert driver.checker
            rows = dict.fromkeys(request.checked.missing, lookup.values)
            request.checked = driver.checker.attach(request.checked, rows)
        except BadRequest as error:
            assert driver.signature
            why = "features_unavailable" if error.status >= 500 else None
            reply = error_reply(error.status, str(error))
            self._ends.fail(request, driver.signature, reply, why, error.status == 503)
            return
        request.body_bytes += lookup.values.nbytes * request.checked.rows
        self._queue(request, call, driver, asked)
