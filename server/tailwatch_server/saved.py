"""Live settings on disk, so that they survive a restart.

The file holds the settings, and what the config said when they were saved. Comparing that with
today's config shows which keys have been edited since. For each key the later change wins.
"""

import asyncio
import hashlib
import logging
import os
import socket
from copy import deepcopy
from pathlib import Path
from typing import Any
from urllib.parse import quote

from pydantic import BaseModel, ValidationError

from tailwatch.config import Serve
from tailwatch.control import Setup, problems
from tailwatch.errors import UserError
from tailwatch.policy import Policy
from tailwatch_server.catalog import Entry, Source, newness

# Tables whose entries make sense only together, and so are never mixed from both sides.
WHOLE = {"versions"}

log = logging.getLogger("tailwatch")


class Saved(BaseModel, frozen=True):
    revision: int
    configured: dict[str, Any]
    live: dict[str, Any]
    # What served when `versions` was changed live without weights. The candidate of a trial has a
    # higher number, and a restart must not promote it, during the trial or after it.
    pinned: str | None = None


class Live(BaseModel, frozen=True):
    policy: Policy
    setup: Setup


def state_folder(serve: Serve, port: int) -> Path:
    """Named after the listening address, which no two servers on a machine can share."""
    name = f"{serve.host}-{port}"
    if serve.state_dir:
        return serve.state_dir.expanduser().absolute() / name
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111
    # A home folder may be mounted on many machines.
    return Path(home, "tailwatch", socket.gethostname(), name)


class LiveSettings:
    policy: Policy
    setup: Setup
    _kept: list[str]  # The keys whose live value differs from the config at start.

    def __init__(self, entry: Entry, folder: Path) -> None:
        # Another model that is later served under the same name must not inherit these.
        digest = hashlib.sha256(os.fsencode(entry.source.path)).hexdigest()[:8]
        self.path = folder / f"{quote(entry.name, safe='')[:100]}-{digest}.json"
        self.revision = 1
        self.unsaved: str | None = None
        self._name = entry.name
        self._configured = live = _configured(entry)
        self._pinned: str | None = None
        if saved := self._read():
            edited = saved.configured["policy"]["versions"] != live["policy"]["versions"]
            if not edited and saved.pinned in entry.source.versions():
                self._pinned = saved.pinned
            live = reconcile(saved.configured, self._configured, saved.live)
            self._drop_missing_versions(live, entry)
        self._adopt(live)
        if saved:
            self.revision = saved.revision + (self.dump() != saved.live)
        newest = _newest(entry.source, but=self.policy.versions.shadow)
        self.default_version = self._pinned or newest
        if self.default_version != newest:
            log.warning(
                "%s keeps serving version %s. To serve %s, give it a weight or delete %s",
                *(self._name, self.default_version, newest, self.path),
            )
        if self._kept:
            log.info("%s keeps its live %s, from %s", self._name, ", ".join(self._kept), self.path)
        if saved and saved != self._saved():
            self._write()

    def give_up(self, error: UserError, *suspects: str) -> None:
        """At start: the first of these keys that is live returns to the config. Or this raises."""
        key = next((key for key in suspects if key in self._kept), None)
        if key is None:
            raise error
        self._adopt(self._dropped(self.dump(), key, str(error)))
        self.revision += 1
        self._write()

    def blamed(self, error: UserError) -> UserError:
        """An error at start, which a saved setting may have caused."""
        cure = f" Or delete {self.path}, which holds live changes to {', '.join(self._kept)}."
        return UserError(f"{error}{cure}") if self._kept else error

    async def save(self, policy: Policy, setup: Setup) -> None:
        if policy.versions != self.policy.versions:
            self._pinned = None if policy.versions.weights else self.default_version
        self.policy, self.setup = policy, setup
        self.revision += 1
        await asyncio.to_thread(self._write)

    def dump(self) -> dict[str, Any]:
        return Live(policy=self.policy, setup=self.setup).model_dump(mode="json")

    def _adopt(self, live: dict[str, Any]) -> None:
        """Live keys that clash with today's config give way, as few of them as will do."""
        while errors := _errors(live):
            place = ".".join(map(str, errors[0]["loc"][:2]))
            keys = [key for key in _live_keys(self._configured, live) if key.startswith(place)]
            why = f"Bad setting: {problems(errors[:1])}."
            if not keys:
                raise UserError(why)
            key = min(keys, key=lambda key: len(_errors(_reverted(live, self._configured, key))))
            live = self._dropped(live, key, why)
        valid = Live.model_validate(live)
        self.policy, self.setup = valid.policy, valid.setup
        self._kept = differences(self._configured, live)

    def _dropped(self, live: dict[str, Any], key: str, why: str) -> dict[str, Any]:
        log.warning("%s drops its live %s; the config applies. %s", self._name, key, why)
        return _reverted(live, self._configured, key)

    def _drop_missing_versions(self, live: dict[str, Any], entry: Entry) -> None:
        versions, configured = live["policy"]["versions"], self._configured["policy"]["versions"]
        gone = {*versions["weights"], versions["shadow"]} - {None, *entry.source.versions()}
        only_shadow = set(entry.source.versions()) == {versions["shadow"]}
        if (gone or only_shadow) and versions != configured:
            lost = f"version {min(gone)}" if gone else "a version besides its shadow"
            log.warning("%s no longer has %s; the config applies.", self._name, lost)
            live["policy"]["versions"] = configured

    def _saved(self) -> Saved:
        return Saved(
            revision=self.revision,
            configured=self._configured,
            live=self.dump(),
            pinned=self._pinned,
        )

    def _read(self) -> Saved | None:
        try:
            if not os.access(self.path, os.F_OK):
                return None
            return Saved.model_validate_json(self.path.read_bytes())
        except (OSError, ValidationError):
            raise UserError(
                f"Cannot read the saved settings in {self.path}. "
                "Delete that file to start from the config, or choose another --state-dir."
            ) from None

    def _write(self) -> None:
        """A full or read-only disk must not keep an operator from fixing a server."""
        draft = self.path.with_suffix(".draft")
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with draft.open("w") as file:
                file.write(self._saved().model_dump_json(indent=2) + "\n")
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self.path)
            self.unsaved = None
        except OSError as error:
            self.unsaved = (
                f"Cannot write {self.path}: {error.strerror}. Choose another --state-dir."
            )
            log.warning("The change will not survive a restart. %s", self.unsaved)


def _newest(source: Source, but: str | None) -> str:
    if source.default_version != but:
        return source.default_version
    return max(source.versions().keys() - {but}, key=newness, default=source.default_version)


def _configured(entry: Entry) -> dict[str, Any]:
    settings = entry.settings
    policy = settings.policy.model_dump(mode="json")
    # So that a new --replicas counts as an edit, and wins over an older live change.
    policy["scaling"]["replicas"] = settings.policy.scaling.replicas or settings.replicas
    setup = settings.model_dump(mode="json", include=set(Setup.model_fields))
    return {"policy": policy, "setup": setup}


def _errors(live: dict[str, Any]) -> list[Any]:
    try:
        Live.model_validate(live)
    except ValidationError as error:
        return error.errors()
    return []


def _live_keys(configured: dict[str, Any], live: dict[str, Any]) -> list[str]:
    paths = (key.split(".") for key in differences(configured, live))
    return [".".join(path[:2] if path[1] in WHOLE else path) for path in paths]


def _reverted(live: dict[str, Any], configured: dict[str, Any], key: str) -> dict[str, Any]:
    *tables, last = key.split(".")
    result = table = deepcopy(live)
    for name in tables:
        table, configured = table[name], configured[name]
    table[last] = configured[last]
    return result


def reconcile(then: Any, now: Any, live: Any, key: str = "") -> Any:
    """`live`, except where the config has changed from `then` to `now`."""
    if key in WHOLE or not all(isinstance(side, dict) for side in (then, now, live)):
        return live if now == then else now
    return {
        name: reconcile(then.get(name), value, live[name], name) if name in live else value
        for name, value in now.items()
    }


def differences(before: Any, after: Any, key: str = "") -> list[str]:
    """The dotted names of the keys that differ."""
    if not (isinstance(before, dict) and isinstance(after, dict)):
        return [] if before == after else [key]
    return [
        found
        for name in before | after
        for found in differences(before.get(name), after.get(name), f"{key}.{name}".lstrip("."))
    ]
