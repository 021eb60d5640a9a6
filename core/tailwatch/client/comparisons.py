"""Comparisons and deploy markers."""

from datetime import datetime

from tailwatch import api
from tailwatch.client.connection import Connection


class Comparisons(Connection):
    def compare(self, request: api.ComparisonRequest) -> api.Comparison:
        return self._call(api.Comparison, "/compare", body=request.model_dump(mode="json"))

    def deploys(
        self,
        service: str | None = None,
        start: datetime | None = None,
        end: datetime | None = None,
        environment: str | None = None,
        limit: int = 100,
    ) -> list[api.Deploy]:
        """The latest first."""
        wanted = {"service": service, "environment": environment, "start": start, "end": end}
        return self._call(list[api.Deploy], "/deploys", limit=limit, **wanted)

    def mark_deploy(self, deploy: api.NewDeploy) -> api.Deploy:
        return self._call(api.Deploy, "/deploys", body=deploy.model_dump(mode="json"))
