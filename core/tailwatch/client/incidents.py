"""Incidents and notices."""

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
        """Take the incident's latency as the new normal. A broken SLO keeps it open."""
        return self._call(api.Incident, f"/incidents/{incident_id:d}/accept", body={})

    def deliveries(self, incident_id: int | None = None, limit: int = 100) -> list[api.Delivery]:
        return self._call(list[api.Delivery], "/deliveries", incident_id=incident_id, limit=limit)
