"""Explanations of any window."""

from datetime import datetime

from tailwatch import api
from tailwatch.client.connection import Connection


class Explanations(Connection):
    def explain(
        self,
        service: str | None = None,
        start: datetime | None = None,
        end: datetime | None = None,
        environment: str | None = None,
    ) -> api.Explanation:
        """Why requests were slow. By default, of the worst service and part of the last hour."""
        query = {"service": service, "start": start, "end": end, "environment": environment}
        return self._call(api.Explanation, "/explanation", **query)
