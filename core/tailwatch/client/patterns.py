"""Spikes and patterns."""

from tailwatch import api
from tailwatch.client.connection import Connection


class Patterns(Connection):
    def spikes(
        self, service: str | None = None, pattern_id: int | None = None, limit: int = 100
    ) -> list[api.Spike]:
        wanted = {"service": service, "pattern_id": pattern_id, "limit": limit}
        return self._call(list[api.Spike], "/spikes", **wanted)

    def patterns(
        self,
        service: str | None = None,
        environment: str | None = None,
        order: api.PatternOrder = "last_seen",
        limit: int = 100,
    ) -> list[api.Pattern]:
        wanted = {"service": service, "environment": environment, "order": order, "limit": limit}
        return self._call(list[api.Pattern], "/patterns", **wanted)

    def pattern(self, pattern_id: int) -> api.Pattern:
        """If it was merged, the pattern that it is now part of."""
        return self._call(api.Pattern, f"/patterns/{pattern_id:d}")

    def edit_pattern(
        self, pattern_id: int, name: str | None = None, note: str | None = None
    ) -> api.Pattern:
        """None leaves that part as it is. An empty name brings back the automatic one."""
        change = {"name": name, "note": note}
        return self._request("PATCH", api.Pattern, f"/patterns/{pattern_id:d}", change)
