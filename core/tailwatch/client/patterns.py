"""Spikes and patterns."""

from tailwatch import api
from tailwatch.client.connection import Connection


class Patterns(Connection):
    def spikes(
        self, service: str | None = None, pattern_id: int | None = None, limit: int = 100
    ) -> list[api.Spike]:
        wanted = {"service": service, "pattern_id": pattern_id, "limit": limit}
        return self._call(list[api.Spike], "/spikes", **wanted)

    def patterns(self, limit: int = 100) -> list[api.Pattern]:
        return self._call(list[api.Pattern], "/patterns", limit=limit)
