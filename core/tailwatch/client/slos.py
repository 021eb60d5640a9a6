"""Objectives and their budgets."""

from tailwatch import api
from tailwatch.client.connection import Connection


class Slos(Connection):
    def slos(
        self, service: str | None = None, environment: str | None = None
    ) -> list[api.SloStatus]:
        """Error budgets and burn rates, the most troubled first."""
        return self._call(list[api.SloStatus], "/slos", service=service, environment=environment)

    def slo_suggestions(
        self, service: str | None = None, environment: str | None = None
    ) -> list[api.SloSuggestion]:
        """Tighter SLOs, and first ones, where the record supports them."""
        query = {"service": service, "environment": environment}
        return self._call(list[api.SloSuggestion], "/slos/suggestions", **query)
