"""Incidents, silences and webhooks."""

from tailwatch import api
from tailwatch.client.connection import Connection


class Incidents(Connection):
    def status(self) -> api.Status:
        return self._call(api.Status, "/status")

    def alerts(self, limit: int = 100) -> list[api.Alert]:
        return self._call(list[api.Alert], "/alerts", limit=limit)

    def incidents(self, status: str | None = None, limit: int = 100) -> list[api.Incident]:
        """The newest first. `status` is `firing` or `resolved`."""
        return self._call(list[api.Incident], "/incidents", status=status, limit=limit)

    def incident(self, incident_id: int) -> api.Incident:
        return self._call(api.Incident, f"/incidents/{incident_id:d}")

    def accept(self, incident_id: int) -> api.Incident:
        """Take what is wrong as the new normal. A broken SLO keeps it open."""
        return self._call(api.Incident, f"/incidents/{incident_id:d}/accept", body={})

    def acknowledge(self, incident_id: int) -> api.Incident:
        """Say that someone is on it. It pages again only if its severity rises."""
        return self._call(api.Incident, f"/incidents/{incident_id:d}/acknowledge", body={})

    def silences(self, ended: bool = False, limit: int = 100) -> list[api.Silence]:
        """Those in force or still to come, with the config's maintenance windows."""
        return self._call(list[api.Silence], "/silences", ended=ended, limit=limit)

    def silence(self, request: api.SilenceRequest) -> api.Silence:
        return self._call(api.Silence, "/silences", body=request.model_dump(mode="json"))

    def end_silence(self, silence_id: int) -> api.Silence:
        return self._call(api.Silence, f"/silences/{silence_id:d}/end", body={})

    def webhooks(self) -> list[api.Webhook]:
        return self._call(list[api.Webhook], "/webhooks")

    def test_webhooks(self, name: str | None = None) -> list[api.Delivery]:
        """Send a real page that says it is a test, to one webhook or to all."""
        return self._call(list[api.Delivery], "/webhooks/test", body={"name": name})

    def deliveries(self, incident_id: int | None = None, limit: int = 100) -> list[api.Delivery]:
        return self._call(list[api.Delivery], "/deliveries", incident_id=incident_id, limit=limit)
