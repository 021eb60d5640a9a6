"""A running service with its callers, and the handles by which a fault can reach it."""

import json
import mmap
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import httpx

from tailwatch import control
from tailwatch.children import start_child, stop_children
from tailwatch.config import Config, Serve
from tailwatch.errors import UserError
from tailwatch.network import listen, local_url
from tailwatch_cli import parts
from tailwatch_cli.demo.lab import workload
from tailwatch_cli.demo.lab.caller import REGULARS, Caller
from tailwatch_cli.demo.lab.neighbours import LOOPBACK, FeatureStore, Proxy, listening

START_S = 120


@dataclass(frozen=True)
class Costs:
    """Of one batch."""

    work_ms: float = 0
    device_ms: float = 0  # A wait, as for an accelerator.
    weights_bytes: int = 0  # Mapped from a file, and read in full.
    table_bytes: int = 0  # Held in memory, and read in full.
    reads: int = 0  # From disk, past the cache.
    detour_ms: float = 0  # More work, for `detour_ratio` of the batches.
    detour_ratio: float = 0


@dataclass(frozen=True)
class Profile:
    name: str
    costs: Costs
    usual_ms: float  # About its median latency, of which a fault's strength is a multiple.
    rate_per_s: float = 30
    replicas: int = 2
    batch_size: int = 32
    store_ms: float = 1
    stranger_ratio: float = 0.7
    proxied: bool = False


COMPUTE = Profile("compute", Costs(work_ms=1.5), usual_ms=5)
DATA = Profile(
    "data",
    Costs(work_ms=0.5, weights_bytes=8 << 20, reads=14),
    usual_ms=4,
    store_ms=70,
    stranger_ratio=0.02,
)
# A neighbour can about halve the speed of memory. That hurts only a busy replica that lives on it.
SCAN = Profile("scan", Costs(table_bytes=256 << 20), 11, rate_per_s=45, replicas=1, batch_size=1)
# One replica alone can just carry its traffic.
DEVICE = Profile(
    "device", Costs(device_ms=20), 22, rate_per_s=44, replicas=3, batch_size=1, proxied=True
)


@dataclass
class Service:
    name: str
    profile: Profile
    home: Path
    url: str
    caller: Caller
    proxy: Proxy
    store: FeatureStore
    pids: Callable[[], dict[str, int]]  # Of its warm replicas, by instance.

    @contextmanager
    def knobs(self, **knobs: float) -> Iterator[None]:
        self._write_knobs(knobs)
        try:
            yield
        finally:
            self._write_knobs({})

    def _write_knobs(self, knobs: dict[str, float]) -> None:
        (draft := self.home / ".knobs.json").write_text(json.dumps(knobs))
        draft.replace(self.home / "knobs.json")

    def state(self) -> control.ServerState:
        return _call(self.url, "GET", control.STATE_PATH)

    def change(self, policy: dict[str, Any]) -> None:
        _call(self.url, "PATCH", control.STATE_PATH, revision=self.state().revision, policy=policy)

    def restart(self, instance: str) -> None:
        """Return once its successor serves."""
        old, revision = self.pids()[instance], self.state().revision
        _call(self.url, "POST", control.RESTART_PATH, revision=revision, instance=instance)
        wait_until(lambda: self.pids().get(instance, old) != old, f"{instance} to restart")

    def release(self, **costs: float) -> str:
        """Write the model's next version."""
        version = str(sum(path.is_dir() for path in self.home.glob("[0-9]*")) + 1)
        _write_version(self.home / version, replace(self.profile.costs, **costs))  # type: ignore[arg-type]
        return version


def write_model(home: Path, costs: Costs) -> None:
    _write_version(home / "1", costs)
    (home / "knobs.json").write_text("{}")
    (home / workload.LOCK).touch()
    with (home / workload.INDEX).open("wb") as index:
        index.write(os.urandom(workload.INDEX_PAGES * mmap.PAGESIZE))
        os.fsync(index.fileno())


@contextmanager
def called(name: str, profile: Profile, port: int, seed: int) -> Iterator[tuple[Caller, Proxy]]:
    proxy = Proxy(port)
    with ExitStack() as held:
        door = held.enter_context(listening(proxy)) if profile.proxied else port
        url = f"{local_url(LOOPBACK, door)}/v2/models/{name}/infer"
        with closing(Caller(url, profile.rate_per_s, profile.stranger_ratio, seed)) as caller:
            yield caller, proxy


@contextmanager
def served(
    name: str,
    profile: Profile,
    folder: Path,
    otlp: str | None,
    seed: int = 0,
    **settings: object,
) -> Iterator[Service]:
    """`tailwatch serve`, under traffic. Faults of disk and memory need `folder` on a disk."""
    home, store = folder / name, FeatureStore(profile.store_ms)
    write_model(home, profile.costs)
    with listen(LOOPBACK, 0, "--port") as listener, listening(store) as store_port:
        port = listener.getsockname()[1]
        url = local_url(LOOPBACK, port)
        serve = {
            "replicas": profile.replicas,
            "state_dir": folder / "state",
            "otlp": otlp,
            "features": {
                "url": local_url(LOOPBACK, store_port) + "/{key}",
                "input": "history",
                "prefetch": [f"{key:09d}" for key in range(REGULARS)],
            },
            "policy": {
                "routing": "round_robin",  # Any other would hide a slow replica.
                "batching": {"max_size": profile.batch_size},
                "feature_cache": {"timeout_ms": 4000},
            },
        }

        def pids() -> dict[str, int]:
            replicas = _call(url, "GET", control.STATE_PATH).replicas
            return {each.instance: each.pid for each in replicas if each.pid and each.ready}

        config = Config(serve=Serve.model_validate(serve | settings))
        server = start_child(name, parts.server, config, home, listener)
        try:
            listener.close()  # Or a call to a server that has died would wait for it.
            wait_until(lambda: len(pids()) == profile.replicas, f"{name} to start")
            with called(name, profile, port, seed) as (caller, proxy):
                yield Service(name, profile, home, url, caller, proxy, store, pids)
        finally:
            stop_children([server])


def wait_until(check: Callable[[], object], what: str) -> None:
    until_s = time.monotonic() + START_S
    while not check():
        if time.monotonic() > until_s:
            raise UserError(f"Waited {START_S} s for {what}. Is this machine too busy?")
        time.sleep(0.1)


def _call(url: str, method: str, path: str, **body: object) -> control.ServerState:
    try:
        # Without `verify`, which plain HTTP has no use for, each call would load the certificates.
        reply = httpx.request(
            method, url + path, json=body or None, timeout=START_S, trust_env=False, verify=False
        )
    except httpx.TransportError:
        raise UserError("The model server has ended. Its reason is above.") from None
    if not reply.is_success:
        raise UserError(f"The model server refuses {method} {path}: {reply.text}")
    return control.ServerState.model_validate_json(reply.content)


def _write_version(folder: Path, costs: Costs) -> None:
    folder.mkdir(parents=True)
    (folder / "model.json").write_text(json.dumps(asdict(costs)))
    shutil.copy(workload.__file__, folder / "model.py")
