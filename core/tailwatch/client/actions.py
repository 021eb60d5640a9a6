"""Fixes and actions."""

from tailwatch import api
from tailwatch.client.connection import Connection
from tailwatch.control import ServerState


class Actions(Connection):
    def fixes(self, incident_id: int) -> list[api.Fix]:
        """Changes to the blamed service's model server that should help, best first."""
        return self._call(list[api.Fix], f"/incidents/{incident_id:d}/fixes")

    def server(self, service: str) -> ServerState:
        """The live state of a model server that the config lists as a `[[target]]`."""
        return self._call(ServerState, "/server", service=service)

    def actions(
        self, service: str | None = None, incident_id: int | None = None, limit: int = 100
    ) -> list[api.Action]:
        wanted = {"service": service, "incident_id": incident_id, "limit": limit}
        return self._call(list[api.Action], "/actions", **wanted)

    def act(self, request: api.ActionRequest) -> api.Action:
        return self._call(api.Action, "/actions", body=request.model_dump(mode="json"))
