"""A `tailwatch serve` as a target of actions, through its control API."""

from functools import reduce
from typing import Any

import httpx
from pydantic import ValidationError

from tailwatch.config.targets import Address
from tailwatch.control import RESTART_PATH, STATE_PATH, ServerState
from tailwatch.errors import Unavailable, UserError
from tailwatch_analyzer.remediation.target import InDoubt, Settings, Snapshot, stale_revision

TIMEOUT_S = 5
CHANGE_TIMEOUT_S = 150  # A change is answered once the versions that it names are warm.
WEIGHTS = "versions.weights"  # One setting: a share means nothing without the others.
NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)


class ModelServer:
    def __init__(self, address: Address, http: httpx.Client) -> None:
        self._address, self._http = address, http
        self._name = (
            f"The model server of {address.service!r} at {address.url.host}:{address.url.port}"
        )

    def state(self) -> ServerState:
        return self._call("GET", STATE_PATH)

    def read(self) -> Snapshot:
        return snapshot_of(self.state())

    def rehearse(self, revision: int, values: Settings) -> Settings:
        return snapshot_of(self._patch(revision, values, dry_run=True)).settings

    def change(self, revision: int, values: Settings) -> Snapshot:
        return snapshot_of(self._patch(revision, values, dry_run=False))

    def restart(self, revision: int, replica: str) -> Snapshot:
        body = {"revision": revision, "instance": replica}
        return snapshot_of(self._call("POST", RESTART_PATH, body, is_order=True))

    def _patch(self, revision: int, values: Settings, dry_run: bool) -> ServerState:
        policy: dict[str, Any] = {}
        for key, value in values.items():
            if key == WEIGHTS and isinstance(value, dict):  # The server would merge them.
                value = dict.fromkeys(self.state().policy.versions.weights) | value
            *tables, name = key.split(".")
            reduce(lambda table, inner: table.setdefault(inner, {}), tables, policy)[name] = value
        body = {"revision": revision, "policy": policy, "dry_run": dry_run}
        return self._call("PATCH", STATE_PATH, body, is_order=not dry_run)

    def _call(
        self, method: str, path: str, body: object = None, is_order: bool = False
    ) -> ServerState:
        service, token = self._address.service, self._address.token
        try:
            reply = self._http.request(
                method,
                str(self._address.url).rstrip("/") + path,
                params={"model": service},
                json=body,
                timeout=httpx.Timeout(TIMEOUT_S, read=CHANGE_TIMEOUT_S if is_order else TIMEOUT_S),
                headers={"Authorization": f"Bearer {token.get_secret_value()}"} if token else {},
            )
        except httpx.TransportError as error:
            if is_order and not isinstance(error, NEVER_SENT):
                raise InDoubt(f"{self._name} got the order, and did not answer.") from None
            untrusted = "CERTIFICATE_VERIFY_FAILED" in str(error)
            cure = "Set ca_file in its [[target]]." if untrusted else "Is it running?"
            raise Unavailable(f"{self._name} does not answer: {error}. {cure}") from None
        if reply.status_code == 409:
            raise stale_revision(service)
        if body and reply.status_code in (400, 404, 422):
            raise UserError(f"{self._name} refuses it: {_reason(reply)}")
        if not reply.is_success:  # A proxy may have given up on a server that went on.
            kind = InDoubt if is_order and reply.is_server_error else Unavailable
            raise kind(f"{self._name} answered {reply.status_code}: {_reason(reply)}")
        try:
            state = ServerState.model_validate_json(reply.content)
        except ValidationError:
            raise Unavailable(f"{self._name} is no `tailwatch serve`. Check its URL.") from None
        if state.model != service:
            raise Unavailable(f"{self._name} serves {state.model!r} instead. Check its URL.")
        return state


def snapshot_of(state: ServerState) -> Snapshot:
    settings: dict[str, Any] = {}
    for name, value in state.policy.model_dump(mode="json").items():
        table = value if isinstance(value, dict) else None
        settings |= {f"{name}.{key}": v for key, v in table.items()} if table else {name: value}
    # With no weights the server keeps whichever version it serves, so an undo must name one.
    settings[WEIGHTS] = settings[WEIGHTS] or dict.fromkeys(state.loaded_versions[:1], 1.0)
    return Snapshot(
        state.revision,
        settings,
        sorted({replica.instance for replica in state.replicas}),
        settled=all(replica.phase != "starting" for replica in state.replicas),
    )


def _reason(reply: httpx.Response) -> str:
    try:
        return str(reply.json()["error"])[:500]
    except (ValueError, LookupError, TypeError):
        return reply.text[:200]
