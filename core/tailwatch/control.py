"""The model server's control API: its paths and messages.

Every path takes `?model=NAME`, and without it means the server's first model.
"""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field, HttpUrl

from tailwatch.policy import Policy, Settings

MODELS_PATH = "/control/v1/models"  # GET gives a ServerState for each model.
STATE_PATH = "/control/v1/state"  # GET gives a ServerState. So does PATCH, for a Change.
POLICY_PATH = "/control/v1/policy"  # PUT a PolicyUpdate; gives a ServerState.
RESTART_PATH = "/control/v1/restart"  # POST a Restart; gives a ServerState.
DEAD_LETTERS_PATH = "/control/v1/dead-letters"  # GET gives DeadLetters; DELETE drops them.
REPLAY_PATH = "/control/v1/dead-letters/replay"  # POST a Replay; gives a Replayed for each.
PREFETCH_PATH = "/control/v1/features/prefetch"  # POST a Prefetch; gives a Prefetched.

REGISTER_PATH = "/api/v1/targets"  # On `tailwatch up`.
REGISTER_EVERY_S = 5

Index = Annotated[int, Field(ge=0, lt=4096)]


def _bare(url: HttpUrl) -> HttpUrl:
    if url.username or url.password or url.query:
        raise ValueError("a node's URL holds no credentials or query: set serve.remote_token")
    return url


class Resources(Settings, frozen=True):
    """What a replica starts with. A change starts new replicas, and drains the old ones."""

    threads: int = Field(1, ge=1, le=256, description="Threads of each replica's model calls.")
    cpus: tuple[Index, ...] = Field((), description="Cores, of which each replica gets `threads`.")
    memory_mb: int | None = Field(None, ge=64, description="Memory limit of each replica.")
    device: Literal["cpu", "cuda"] = "cpu"
    gpus: tuple[Index, ...] = Field((0,), min_length=1, description="Replicas take these in turn.")
    remotes: tuple[Annotated[HttpUrl, AfterValidator(_bare)], ...] = Field(
        (), max_length=64, description="Other `tailwatch serve` nodes, used as replicas."
    )
    remote_slots: int = Field(2, ge=1, le=64, description="Batches that a node is sent at once.")


class Setup(Resources, frozen=True):
    """The live settings that are not the scheduler's."""

    fallback_model: str | None = Field(
        None, min_length=1, description="In the model's folder. Unset: fallback.onnx."
    )


class PolicyUpdate(Settings, frozen=True):
    revision: int = Field(description="The revision that the caller last read.")
    policy: Policy


class Change(Settings, frozen=True):
    """Changes only the keys that it names. A null gives a key its default, or removes an entry."""

    revision: int = Field(description="The revision that the caller last read.")
    policy: dict[str, Any] = Field({}, description="Part of a Policy.")
    setup: dict[str, Any] = Field({}, description="Part of a Setup.")
    dry_run: bool = Field(False, description="Check it and show the result, but change nothing.")
    force: bool = Field(
        False, description="Allow a version that takes other requests than today's."
    )


class Prefetch(Settings, frozen=True):
    keys: list[Annotated[str, Field(min_length=1)]] = Field(min_length=1, max_length=1000)


class Prefetched(BaseModel, frozen=True):
    held: int = Field(description="How many of the keys the cache now has features for.")


class Restart(Settings, frozen=True):
    revision: int = Field(description="It goes up, so a call that is repeated restarts once.")
    instance: str


class ReplicaState(BaseModel, frozen=True):
    instance: str = Field(description="Its `service.instance.id` in telemetry.")
    pid: int | None
    ready: bool
    outstanding: int = Field(description="Requests queued for it or running on it.")
    version: str = "1"
    phase: str = Field("serving", description="starting, spare, serving or draining.")
    breaker: str = Field("closed", description="closed, open or half_open.")
    isolated: bool = False
    remote: bool = False
    slowness: float = Field(1, description="Its recent batch times over the usual ones.")
    start_up_s: float | None = Field(None, description="How long it took to load and warm up.")


class ServerState(BaseModel, frozen=True):
    model: str
    revision: int
    policy: Policy
    setup: Setup = Setup()
    replicas: list[ReplicaState]
    waiting: int = Field(0, description="Requests queued, for one replica or for any.")
    loaded_versions: list[str] = []
    available_versions: list[str] = Field([], description="Those in the model's folder.")
    has_fallback_model: bool = Field(False, description="Whether there is one to turn on.")
    dead_letters: int = 0
    state_file: str | None = Field(None, description="Where changes are saved.")
    unsaved: str | None = Field(None, description="Why the last change will not survive a restart.")


class DeadLetter(BaseModel, frozen=True):
    id: int
    time: datetime
    version: str
    status: int
    reason: str
    body_bytes: int
    replayable: bool = Field(description="Whether its payload was kept.")


class Replay(Settings, frozen=True):
    ids: list[int] = Field(min_length=1, max_length=100)


class Replayed(BaseModel, frozen=True):
    id: int
    status: int
    reply: Any


def problems(errors: Iterable[Mapping[str, Any]]) -> str:
    """Pydantic's errors on one line, and without the values, which may be secret."""
    return "; ".join(
        f"{'.'.join(map(str, each['loc'])) or 'body'}: {each['msg'].removeprefix('Value error, ')}"
        for each in errors
    )


def patched(old: Any, change: Any) -> Any:
    """JSON Merge Patch (RFC 7386)."""
    if not isinstance(change, dict):
        return change
    old = old if isinstance(old, dict) else {}
    merged = old | {key: patched(old.get(key), value) for key, value in change.items()}
    return {key: value for key, value in merged.items() if change.get(key, True) is not None}
