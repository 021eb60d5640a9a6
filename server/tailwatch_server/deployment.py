"""One model on this server: its live settings, and the versions that they have loaded."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from pathlib import Path

from tailwatch.config import Serve
from tailwatch.control import Resources, Setup
from tailwatch.errors import Conflict, NotFound, UserError
from tailwatch.policy import Policy
from tailwatch.scheduling.limiter import RateLimiter
from tailwatch.scheduling.messages import RestartAsked
from tailwatch_server.catalog import Entry
from tailwatch_server.compatibility import mismatch
from tailwatch_server.driver import Driver
from tailwatch_server.fallback import FallbackModel
from tailwatch_server.fallback_file import FallbackFile
from tailwatch_server.features.cache import FeatureCache
from tailwatch_server.intake import Intake
from tailwatch_server.outcomes import Outcomes
from tailwatch_server.plan import Plan, is_named
from tailwatch_server.replica import ReplicaSpec
from tailwatch_server.saved import LiveSettings
from tailwatch_server.status import status_of
from tailwatch_server.telemetry.hub import Telemetry

MAX_VERSIONS = 8


class Deployment:
    def __init__(self, entry: Entry, serve: Serve, folder: Path, telemetry: Telemetry) -> None:
        self.name, self.source = entry.name, entry.source
        self.settings = LiveSettings(entry, folder)
        policy, features = self.settings.policy, entry.settings.features
        self.features = FeatureCache(features, policy.feature_cache) if features else None
        self.ends = Outcomes(policy, telemetry.watch(self.name, lambda: status_of(self)))
        self.intake = Intake(self.ends, self.features)
        self.running: dict[Driver, asyncio.Task[None]] = {}  # Also those that warm up or drain.
        self._entry, self._serve, self._telemetry = entry, serve, telemetry
        self._looked_up = [features.input] if features else []
        self._fallback_file = FallbackFile(self.name, self.source, self._looked_up)
        self.started = asyncio.Event()
        self._limiter = RateLimiter()
        self._changing = False

    async def start(self) -> None:
        """Requests are served from the first warm replica on. This returns when all are warm."""
        policy, setup = self.settings.policy, self.settings.setup
        try:
            files = self._files(policy)
            drivers = {name: self._load(name, file, policy, setup) for name, file in files.items()}
            self.intake.route(drivers, policy)
            await self._start_fallback(drivers)
            for driver in drivers.values():
                await driver.first_replica()
            self._check_fit(policy, drivers, force=True)
            await self._start_fallback(drivers)  # Now that it is known what it must fit.
            self.started.set()
            await _warm(drivers.values())
        except UserError as error:
            raise self.settings.blamed(error) from None

    async def stop(self) -> None:
        for task in self.running.values():
            task.cancel()
        await asyncio.gather(*self.running.values(), return_exceptions=True)

    def check(self, revision: int, policy: Policy, setup: Setup) -> None:
        """All that can be known without loading anything."""
        if revision != self.settings.revision:
            raise Conflict(
                f"The settings are at revision {self.settings.revision}, not {revision}. "
                "Read them again before you change them."
            )
        self._files(policy)
        held, needed = self._fallback_wanted(policy, setup)
        if needed and not held:
            self._fallback_file.require(setup.fallback_model)
        for name in set(policy.isolated) - set(self.settings.policy.isolated):
            self._replicas_named(name, UserError)

    async def change(self, revision: int, policy: Policy, setup: Setup, force: bool) -> None:
        """All or nothing: traffic moves only once everything that is new has warmed up."""
        await self.started.wait()
        self.check(revision, policy, setup)
        async with self._alone():
            files = self._files(policy)
            old, resources = self.intake.drivers, _resources(setup)
            drivers = {
                name: old[name]
                if name in old and old[name].plan.resources == resources
                else self._load(name, file, policy, setup)
                for name, file in files.items()
            }
            fresh = set(drivers.values()) - set(old.values())
            try:
                async with asyncio.timeout(self._serve.load_timeout_s):
                    await _warm(fresh)
                    self._check_fit(policy, drivers, force)
                    fallback = await self._fallback(policy, setup, drivers)
            except BaseException as error:
                for driver in fresh:
                    self.running[driver].cancel()
                if isinstance(error, TimeoutError):
                    raise UserError("Loading took too long. Raise serve.load_timeout_s.") from None
                raise
            self.ends.fallback_model = fallback
            self._apply(policy, drivers)
            await self.settings.save(policy, setup)

    async def restart(self, revision: int, instance: str) -> None:
        self.check(revision, self.settings.policy, self.settings.setup)
        async with self._alone():
            for driver, index in self._replicas_named(instance, NotFound):
                driver.tell(RestartAsked(index))
            await self.settings.save(self.settings.policy, self.settings.setup)

    async def _start_fallback(self, drivers: dict[str, Driver]) -> None:
        """A live change to a fallback that has since gone bad must not keep the model down."""
        settings = self.settings
        await asyncio.sleep(0)  # A driver takes changes only once it runs.
        while True:
            try:
                fallback = await self._fallback(settings.policy, settings.setup, drivers)
            except UserError as error:
                settings.give_up(error, "policy.fallback.enabled", "setup.fallback_model")
                self.ends.fallback_model = None
                self._apply(settings.policy, drivers)
            else:
                self.ends.fallback_model = fallback
                return

    def _apply(self, policy: Policy, drivers: dict[str, Driver]) -> None:
        old = self.intake.drivers
        self.ends.change(policy)
        if self.features:
            self.features.configure(policy.feature_cache)
        self.intake.route(drivers, policy)
        for driver in {*old.values(), *drivers.values()}:
            if driver in drivers.values():
                driver.change(policy)
            else:
                driver.retire()

    @asynccontextmanager
    async def _alone(self) -> AsyncIterator[None]:
        if self._changing:
            raise Conflict("Another change is being applied. Read the settings again after it.")
        self._changing = True
        try:
            yield
        finally:
            self._changing = False

    def _files(self, policy: Policy) -> dict[str, Path]:
        """Of each version, with the one that has most traffic first."""
        weights = policy.versions.weights or {self.settings.default_version: 1}
        if weights.get(shadow := policy.versions.shadow or ""):
            raise UserError(
                f"Version {shadow} has all traffic, so it cannot be the shadow. "
                "Give another version a weight in policy.versions.weights."
            )
        names = sorted(weights, key=lambda name: -weights[name])
        names += [shadow] if shadow else []
        if len(set(names)) > MAX_VERSIONS:
            raise UserError(f"At most {MAX_VERSIONS} versions can be loaded. Unload one.")
        loaded = {name: driver.plan.spec.path for name, driver in self.intake.drivers.items()}
        # What is loaded stays usable if its file is removed.
        return {name: loaded.get(name) or self.source.version(name) for name in names}

    def _load(self, version: str, file: Path, policy: Policy, setup: Setup) -> Driver:
        suffix = "" if version == self.source.own_version else f"@{version}"
        follows = bool(policy.scaling.max_replicas) and version in self._with_traffic(policy)
        token = self._serve.remote_token
        plan = Plan(
            ReplicaSpec(self.name, file, version, warm_up_rows=policy.batching.max_size),
            _resources(setup),
            self._entry.settings.replicas,
            max((each.serving() for each in self.intake.drivers.values()), default=0) * follows,
            lambda name: self._telemetry.instance(name + suffix),
            self._looked_up,
            token.get_secret_value() if token else None,
        )
        driver = Driver(plan, policy, self._limiter, self.ends)
        self.running[driver] = asyncio.create_task(driver.run())
        self.running[driver].add_done_callback(lambda _: self.running.pop(driver))
        return driver

    def _fallback_wanted(self, policy: Policy, setup: Setup) -> tuple[FallbackModel | None, bool]:
        """The loaded fallback if it may stay, and whether the settings need one."""
        if setup.fallback_model == self.settings.setup.fallback_model:
            return self.ends.fallback_model, policy.fallback.enabled
        return None, policy.fallback.enabled or setup.fallback_model is not None

    async def _fallback(
        self, policy: Policy, setup: Setup, drivers: dict[str, Driver]
    ) -> FallbackModel | None:
        held, needed = self._fallback_wanted(policy, setup)
        model = next(iter(drivers.values())).signature
        fallback = await self._fallback_file.choose(setup.fallback_model, held, needed, model)
        if policy.fallback.enabled:
            self._fallback_file.check_fit(fallback, model)
        return fallback

    def _check_fit(self, policy: Policy, drivers: dict[str, Driver], force: bool) -> None:
        """Whatever begins to get the callers' requests must be able to answer them."""
        signatures = {name: each.signature for name, each in drivers.items() if each.signature}
        first = next(iter(signatures.values()))
        before = None if force else next(iter(self.intake.drivers.values())).signature
        had_traffic = set() if force else self._with_traffic(self.settings.policy)
        for name, signature in signatures.items():
            if not set(self._looked_up) <= {spec.name for spec in signature.inputs}:
                raise UserError(f"Version {name} has no input {self._looked_up[0]!r} for features.")
            old = None if force else self.intake.drivers.get(name)
            if old and old.signature and (problem := mismatch(old.signature, signature)):
                raise UserError(
                    f"The file of version {name} has changed, and cannot take today's requests: "
                    f"{problem}. Put the old file back, or load the new one with `force`."
                )
            if name not in self._with_traffic(policy) - had_traffic:
                continue
            # With no traffic to go by, it is enough that one can take the other's requests.
            if problem := (
                mismatch(before, signature)
                if before
                else mismatch(signature, first) and mismatch(first, signature)
            ):
                raise UserError(
                    f"Version {name} cannot take the requests of version "
                    f"{(before or first).version}: {problem}. "
                    "Give it the weight 0, or give it all traffic with `force`."
                )

    def _with_traffic(self, policy: Policy) -> set[str]:
        weights = policy.versions.weights
        return {name for name in weights if weights[name]} or {self.settings.default_version}

    def _replicas_named(self, name: str, error: type[UserError]) -> list[tuple[Driver, int]]:
        replicas = [(d, r) for d in self.intake.drivers.values() for r in d.replicas.values()]
        if found := [(d, r.index) for d, r in replicas if is_named(r.instance, name)]:
            return found
        known = sorted({replica.instance.rpartition("/")[2] for _, replica in replicas})
        raise error(f"There is no replica {name!r}, only {', '.join(known)}.")


def _resources(setup: Setup) -> Resources:
    return Resources(**{name: getattr(setup, name) for name in Resources.model_fields})


async def _warm(drivers: Iterable[Driver]) -> None:
    for driver in drivers:
        await driver.warm_up()
