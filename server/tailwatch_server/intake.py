"""A model's way in: picks a version, checks the request, adds its features and queues it."""

import time
from collections.abc import Hashable
from contextlib import suppress
from functools import partial

from tailwatch.policy import Policy
from tailwatch.scheduling.messages import ShedReason
from tailwatch.scheduling.splitter import Splitter
from tailwatch_server.driver import Driver
from tailwatch_server.fallback import cache_key
from tailwatch_server.features.cache import FeatureCache
from tailwatch_server.features.lookups import Lookup
from tailwatch_server.outcomes import Outcomes
from tailwatch_server.pending import Pending
from tailwatch_server.protocol import BadRequest, Call, error_reply

LOADING = error_reply(503, "The model is loading.")


class Intake:
    def __init__(self, ends: Outcomes, features: FeatureCache | None) -> None:
        self.drivers: dict[str, Driver] = {}
        self._ends, self._features = ends, features

    def route(self, drivers: dict[str, Driver], policy: Policy) -> None:
        """From now on. The first driver is the default version's."""
        self.drivers = drivers
        self._splitter = Splitter(policy.versions, drivers, next(iter(drivers)))
        self._shadows = policy.versions.shadow is not None
        self._caches = policy.fallback.cached_reply

    def infer(self, version: str, client: Hashable, direct: bool, call: Call) -> None:
        """`version` is empty, or one that is loaded. With no `client`, that is the call's peer."""
        driver = self.drivers[version or self._splitter.pick()]
        if driver.checker is None:
            self._ends.reject(call, LOADING, driver.version, "loading")
            return
        try:
            checked = call.check(driver.checker)
        except BadRequest as error:
            self._ends.reject(call, error_reply(error.status, str(error)), driver.version)
            return
        if driver.cutoffs:
            kind = (
                checked.batch_key,
                checked.rows,
                checked.values,
                checked.timeout_ns,
                checked.priority,
            )
            if call.received_ns < driver.cutoffs.get(kind, 0) and not checked.missing:
                driver.turn_away((call, checked, client or call.peer, direct))
                return
        request = Pending(call, checked, client or call.peer, direct, len(call.body))
        if self._caches:
            request.cache_key = cache_key(driver.version, checked.job, self._key(request) or "")
        if checked.missing:
            self._look_up(request, driver, version)
        else:
            self._queue(request, call, driver, version)

    def _queue(self, request: Pending, call: Call, driver: Driver, asked: str) -> None:
        driver.submit(request, call.received_ns)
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
            copy = Pending(None, checked, None, False, request.body_bytes)
            shadow.submit(copy, None)

    def _key(self, request: Pending) -> str | None:
        features = self._features
        return request.checked.parameters.get(features.config.parameter) if features else None

    def _look_up(self, request: Pending, driver: Driver, asked: str) -> None:
        assert self._features and request.call
        config = self._features.config
        if not driver.scheduler.charge(request.client, now_ns := time.monotonic_ns()):
            assert driver.signature
            request.arrived_ns, request.queue_depth = now_ns, driver.scheduler.waiting
            self._ends.shed(request, driver.signature, ShedReason.RATE_LIMITED, False)
        elif (key := self._key(request)) is None:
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
