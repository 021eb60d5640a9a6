"""Health checks and scrapes. They are quick and frequent, so they would hide real latency."""

import re

_PROBE = re.compile(
    r"""
    ^(GET\ |HEAD\ )?(/api|/actuator|/-)?(/v\d+)?
        /(_?health(z|y|[-_]?check|_generate)?|readyz?|livez?|readiness|liveness|ping|metrics)
        (/(live|ready|liveness|readiness))?/?$
    | ^(GET\ )?/v2/models/[^/]+(/versions/[^/]+)?/ready$
    | grpc\.health\.v1\.Health/
    | GRPCInferenceService/(ServerLive|ServerReady|ModelReady)$
    """,
    re.VERBOSE,
)


def is_probe(route: str) -> bool:
    """`route` is a route, a path or a span's name."""
    return len(route) <= 200 and _PROBE.search(route) is not None
