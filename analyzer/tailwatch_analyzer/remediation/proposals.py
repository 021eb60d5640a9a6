"""The changes to a model server's policy that answer a cause."""

from collections.abc import Iterator
from typing import Any

from tailwatch.api import ActionRequest, Cause, Fix, Incident
from tailwatch.control import ServerState
from tailwatch.conventions import Stage
from tailwatch.policy import Batching, Routing
from tailwatch_analyzer.wording import milliseconds


def propose(incident: Incident, server: ServerState) -> list[Fix]:
    if incident.status == "resolved" or not incident.explanation.causes:
        return []
    about = {"service": incident.service, "revision": server.revision, "incident_id": incident.id}
    return [
        Fix(title=title, reason=reason, action=ActionRequest.model_validate(about | {"change": to}))
        for title, reason, to in _answers(incident.explanation.causes[0], server)
    ]


def _answers(cause: Cause, server: ServerState) -> Iterator[tuple[str, str, dict[str, Any]]]:
    policy = server.policy
    queueing = cause.stage is Stage.QUEUE
    uneven = len(server.replicas) > 1 and (cause.instance is not None or queueing)
    if uneven and policy.routing is Routing.ROUND_ROBIN:
        yield (
            "Route by least outstanding requests",
            "Round-robin gives a slow replica its full share, and those requests queue behind it. "
            "Least outstanding sends each request to a replica that is free.",
            {"routing": Routing.LEAST_OUTSTANDING},
        )
    if queueing and policy.batching.max_wait_ms > 0:
        yield (
            "Stop waiting for batches to fill",
            f"Requests wait up to {milliseconds(policy.batching.max_wait_ms)} for others. "
            "Without that wait, batches still grow by themselves under load.",
            {"batching": {"max_wait_ms": 0}},
        )
    if queueing and policy.batching.max_size < (usual := Batching().max_size):
        yield (
            f"Allow batches of up to {usual}",
            f"Batches are limited to {policy.batching.max_size}. Larger ones clear a queue faster.",
            {"batching": {"max_size": usual}},
        )
