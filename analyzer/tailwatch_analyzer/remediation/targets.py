"""The control APIs of the model servers that the config lists, or that have registered."""

import time
from collections.abc import Sequence

import httpx
from pydantic import ValidationError

from tailwatch.config import Target
from tailwatch.control import POLICY_PATH, STATE_PATH, PolicyUpdate, ServerState
from tailwatch.errors import Conflict, NotFound, Unavailable, UserError
from tailwatch_analyzer.remediation.registry import Registry

TIMEOUT_S = 5
CHANGE_TIMEOUT_S = 150  # A change is answered once the versions that it names are warm.


class Targets:
    def __init__(self, targets: Sequence[Target]) -> None:
        self._configured = {target.service: target for target in targets}
        self._registry = Registry()
        self._http = httpx.Client(timeout=TIMEOUT_S, trust_env=False)

    @property
    def services(self) -> list[str]:
        return sorted(self._targets())

    def register(self, target: Target) -> None:
        if target.service in self._configured:
            raise Conflict(f"The config has a [[target]] for {target.service!r}, which is kept.")
        self._registry.add(target, time.monotonic())

    def state(self, service: str) -> ServerState:
        return self._call(service, "GET", STATE_PATH)

    def update(self, service: str, update: PolicyUpdate) -> ServerState:
        return self._call(service, "PUT", POLICY_PATH, update.model_dump(mode="json"))

    def _targets(self) -> dict[str, Target]:
        return self._registry.targets(time.monotonic()) | self._configured

    def _call(self, service: str, method: str, path: str, body: object = None) -> ServerState:
        target = self._targets().get(service)
        if target is None:
            raise NotFound(
                f"tailwatch cannot change {service!r}. If it runs on `tailwatch serve`, start "
                "that with --register, or add a [[target]] with its service and url to the config."
            )
        server = f"The model server of {service!r} at {target.url.host}:{target.url.port}"
        token = target.token.get_secret_value() if target.token else None
        try:
            reply = self._http.request(
                method,
                str(target.url).rstrip("/") + path,
                params={"model": service},
                json=body,
                timeout=(TIMEOUT_S, CHANGE_TIMEOUT_S if body else TIMEOUT_S, TIMEOUT_S, TIMEOUT_S),
                headers={"Authorization": f"Bearer {token}"} if token else {},
            )
        except httpx.TransportError as error:
            raise Unavailable(f"{server} does not answer: {error}. Is it running?") from None
        if reply.status_code == 409:
            raise stale_revision(service)
        if reply.status_code == 422:
            raise UserError(f"{server} refused the change: {reply.text[:500]}")
        if not reply.is_success:
            raise Unavailable(f"{server} answered {reply.status_code}: {reply.text[:200]}")
        try:
            state = ServerState.model_validate_json(reply.content)
        except ValidationError:
            raise Unavailable(f"{server} is no `tailwatch serve`. Check its [[target]].") from None
        if state.model != service:
            raise Unavailable(f"{server} serves {state.model!r} instead. Check its [[target]].")
        return state


def stale_revision(service: str) -> Conflict:
    return Conflict(f"The settings of {service!r} have changed meanwhile. Look at them again.")
