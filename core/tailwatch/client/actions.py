"""Fixes and actions."""

from tailwatch import api
from tailwatch.client.connection import Connection
from tailwatch.control import ServerState


class Actions(Connection):
    def remedies(self, incident_id: int) -> api.Remedies:
        """What to change on the blamed service's model server, or why no setting will help."""
        return self._call(api.Remedies, f"/incidents/{incident_id:d}/fixes")

    def fixes(self, incident_id: int) -> list[api.Fix]:
        """The changes that should help, best first."""
        return self.remedies(incident_id).fixes

    def server(self, service: str) -> ServerState:
        """The live state of a model server that is a target."""
        return self._call(ServerState, "/server", service=service)

    def actions(
        self, service: str | None = None, incident_id: int | None = None, limit: int = 100
    ) -> list[api.Action]:
        wanted = {"service": service, "incident_id": incident_id, "limit": limit}
        return self._call(list[api.Action], "/actions", **wanted)

    def action(self, action_id: int) -> api.Action:
        return self._call(api.Action, f"/actions/{action_id:d}")

    def preview(self, request: api.ActionRequest) -> api.Preview:
        """Check it and show what it would do. Pass the preview's `request` to `act`."""
        return self._call(api.Preview, "/actions/preview", body=request.model_dump(mode="json"))

    def act(self, request: api.ActionRequest) -> api.Action:
        return self._call(api.Action, "/actions", body=request.model_dump(mode="json"))

    def undo(self, action_id: int) -> api.Action:
        """Put back what the action changed, except what has been changed again since."""
        return self._request("POST", api.Action, f"/actions/{action_id:d}/undo")
