"""All of the server's models, as the transports see them, and who is calling."""

from collections.abc import Callable, Hashable
from functools import lru_cache, partial

from tailwatch.access import Denied, Gate
from tailwatch.config import Role, Serve
from tailwatch.errors import NotFound
from tailwatch_server.deployment import Deployment
from tailwatch_server.pending import FORWARDED
from tailwatch_server.protocol import BadRequest, Call, Served, error_reply, find

MAX_CLIENT_BYTES = 128
NO_TOKEN = error_reply(401, "Send a token, as `Authorization: Bearer TOKEN`.")
LOOP = error_reply(508, "This node has remotes of its own, so it cannot be another's remote.")


class Models:
    """A `Catalog`."""

    def __init__(self, deployments: list[Deployment], gate: Gate, serve: Serve) -> None:
        self.by_name = {model.name: model for model in deployments}
        self._gate = gate
        self.needs_token = serve.require_token
        self._client_header = serve.client_header.lower().encode() if serve.client_header else None
        # Callers repeat a few values, and judging one costs more than the rest of a request.
        self.holder = lru_cache(256)(self._holder)

    def named(self, name: str | None) -> Deployment:
        if name is None:
            return next(iter(self.by_name.values()))
        if name not in self.by_name:
            raise NotFound(f"There is no model {name!r}; this server has {list(self.by_name)}.")
        return self.by_name[name]

    def served(self) -> list[Served]:
        return [
            Served(model.name, version, driver.signature, driver.is_ready())
            for model in self.by_name.values()
            for version, driver in model.intake.drivers.items()
        ]

    def is_ready(self) -> bool:
        """A model whose fallback can answer keeps the server in its load balancer."""
        return all(
            any(driver.is_ready() for driver in model.intake.drivers.values())
            or (model.settings.policy.fallback.enabled and model.started.is_set())
            for model in self.by_name.values()
        )

    def forwards(self, name: str | None) -> bool:
        return name in self.by_name and bool(self.named(name).settings.setup.remotes)

    def catch_up(self) -> None:
        for model in self.by_name.values():
            for driver in model.intake.drivers.values():
                driver.catch_up()

    def infer(self, call: Call, model: str, version: str) -> None:
        self.route(call.headers, model, version)(call)

    def route(
        self, headers: dict[bytes, bytes], model: str, version: str
    ) -> Callable[[Call], None]:
        """What takes calls with these headers, whatever settings change later."""
        client: Hashable = None
        if b"authorization" in headers:
            client = self.holder(headers[b"authorization"])
        if self.needs_token and client is None:
            return lambda call: call.answer(NO_TOKEN)
        if self._client_header and self._client_header in headers:
            client = headers[self._client_header][:MAX_CLIENT_BYTES]
        forwarded = FORWARDED in headers
        if version or forwarded or model not in self.by_name:
            return partial(self._infer_if_served, model, version, client, forwarded)
        return partial(self.by_name[model].intake.infer, "", client, False)

    def _infer_if_served(
        self, model: str, version: str, client: Hashable, forwarded: bool, call: Call
    ) -> None:
        found = self.by_name.get(model)
        if found is None or (version and version not in found.intake.drivers):
            try:
                find(self, model, version)
            except BadRequest as error:
                call.answer(error_reply(error.status, str(error)))
        elif forwarded and self.forwards(model):
            call.answer(LOOP)
        else:
            found.intake.infer(version, client, forwarded, call)

    def _holder(self, authorization: bytes) -> str | None:
        """The name of the token, of any role."""
        for role in (Role.VIEWER, Role.INGEST) if self._gate.tokens else ():
            try:
                return self._gate.admit({"authorization": authorization.decode("latin-1")}, role)
            except Denied:
                continue
        return None
