"""The JSON API as Python calls."""

import ssl
from collections.abc import Callable
from datetime import datetime
from functools import cache
from typing import Any, Self, TypeVar
from urllib.parse import quote

import httpx
from pydantic import TypeAdapter

from tailwatch import api
from tailwatch.control import ServerState
from tailwatch.errors import Conflict, NotFound, Unavailable, UserError
from tailwatch.explore import Heatmap, Trace

T = TypeVar("T")

ERRORS = {404: NotFound, 409: Conflict, 502: Unavailable, 503: Unavailable}

_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


class Client:
    """Calls a running `tailwatch up`. A refusal raises a `tailwatch.errors.UserError`."""

    def __init__(
        self,
        url: str = "http://127.0.0.1:8400",
        token: str | None = None,
        *,
        http: httpx.Client | None = None,
        ca_file: str | None = None,
    ) -> None:
        """`http` lets many clients, each with its own token, share one pool of connections.

        `ca_file` is the certificate to trust for `https`, where a private authority signed it.
        """
        self._url = url.rstrip("/")
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        verify = ssl.create_default_context(cafile=ca_file) if ca_file else True
        self._http = http or httpx.Client(timeout=30, verify=verify)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def status(self) -> api.Status:
        return self._call(api.Status, "/status")

    def services(self) -> list[api.Service]:
        """The most troubled first."""
        return self._call(list[api.Service], "/services")

    def latency(
        self,
        service: str,
        start: datetime | None = None,
        end: datetime | None = None,
        environment: str | None = None,
    ) -> api.LatencySeries:
        """Percentiles over time; by default, over the last 15 minutes."""
        return self._over_time(api.LatencySeries, "/latency", service, start, end, environment)

    def resources(
        self,
        service: str,
        start: datetime | None = None,
        end: datetime | None = None,
        environment: str | None = None,
    ) -> list[api.MetricSeries]:
        """CPU, memory, run-queue and GPU readings of the service's replicas and hosts."""
        return self._over_time(
            list[api.MetricSeries], "/resources", service, start, end, environment
        )

    def heatmap(
        self,
        service: str,
        start: datetime | None = None,
        end: datetime | None = None,
        environment: str | None = None,
    ) -> Heatmap:
        """Requests by time and duration."""
        return self._over_time(Heatmap, "/heatmap", service, start, end, environment)

    def trace(self, trace_id: str) -> Trace:
        return self._call(Trace, f"/traces/{quote(trace_id, safe='')}")

    def spikes(
        self, service: str | None = None, pattern_id: int | None = None, limit: int = 100
    ) -> list[api.Spike]:
        wanted = {"service": service, "pattern_id": pattern_id, "limit": limit}
        return self._call(list[api.Spike], "/spikes", **wanted)

    def patterns(self, limit: int = 100) -> list[api.Pattern]:
        return self._call(list[api.Pattern], "/patterns", limit=limit)

    def alerts(self, limit: int = 100) -> list[api.Alert]:
        return self._call(list[api.Alert], "/alerts", limit=limit)

    def incidents(self, status: str | None = None, limit: int = 100) -> list[api.Incident]:
        """The newest first. `status` is `firing` or `resolved`."""
        return self._call(list[api.Incident], "/incidents", status=status, limit=limit)

    def incident(self, incident_id: int) -> api.Incident:
        return self._call(api.Incident, f"/incidents/{incident_id:d}")

    def fixes(self, incident_id: int) -> list[api.Fix]:
        """Changes to the blamed service's model server that should help, best first."""
        return self._call(list[api.Fix], f"/incidents/{incident_id:d}/fixes")

    def accept(self, incident_id: int) -> api.Incident:
        """Take the incident's latency as the new normal. A broken SLO keeps it open."""
        return self._call(api.Incident, f"/incidents/{incident_id:d}/accept", body={})

    def deliveries(self, incident_id: int | None = None, limit: int = 100) -> list[api.Delivery]:
        return self._call(list[api.Delivery], "/deliveries", incident_id=incident_id, limit=limit)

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

    def _over_time(self, result: type[T], path: str, *window: object) -> T:
        names = "service", "start", "end", "environment"
        return self._call(result, path, **dict(zip(names, window, strict=True)))

    def _call(self, result: type[T], path: str, body: object = None, **query: Any) -> T:
        try:
            reply = self._http.request(
                "GET" if body is None else "POST",
                self._url + api.PREFIX + path,
                params={name: value for name, value in query.items() if value is not None},
                json=body,
                headers=self._headers,
            )
        except httpx.TransportError as error:
            raise Unavailable(
                f"No answer from {self._url}: {error}. Is `tailwatch up` running there?"
            ) from None
        if not reply.is_success:
            ours = reply.headers.get("content-type") == "application/json"
            message = reply.json().get("detail") if ours else None
            raise ERRORS.get(reply.status_code, UserError)(
                message or f"{self._url} answered {reply.status_code} {reply.reason_phrase}."
            )
        parsed: T = _adapter(result).validate_json(reply.content)
        return parsed
