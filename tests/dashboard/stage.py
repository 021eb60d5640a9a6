"""A real `tailwatch up` that requires tokens, and the traffic that gives it an incident."""

import random
import time
from contextlib import contextmanager
from dataclasses import dataclass

from tailwatch import Client
from tailwatch.conventions import NS_PER_MS, NS_PER_S, Metric
from tests.support import otlp
from tests.support.processes import wait_for
from tests.support.stack import started

TOKENS = {role: f"{role}-secret-for-tests" for role in ("ingest", "viewer", "operator")}
NORMAL_S, SLOW_S, RATE_PER_S = 120, 30, 10


@dataclass
class Stage:
    url: str
    otlp_url: str
    client: Client

    def incident(self, service, slow_replica="replica-1", route="/predict"):
        """Send two normal minutes, then half a minute in which one replica lacks CPU."""
        end_ns = time.time_ns()
        replicas = {"replica-0": False, slow_replica: True}
        for build in (_readings, _requests):
            parts = [build(service, name, slow, route, end_ns) for name, slow in replicas.items()]
            headers = {"authorization": f"Bearer {TOKENS['ingest']}"}
            otlp.post(self.otlp_url, otlp.merged(*parts), headers=headers).raise_for_status()

        def explained():
            found = (one for one in self.client.incidents("firing") if one.service == service)
            return next((one for one in found if one.explanation.causes), None)

        return wait_for(explained)


def _readings(service, replica, slow, _route, end_ns):
    waits = [0.01] * NORMAL_S + [0.7 if slow else 0.01] * SLOW_S
    gauge = otlp.gauge(Metric.REPLICA_RUN_QUEUE, *waits, time_ns=end_ns)
    return otlp.metrics(gauge, service=service, instance=replica)


def _requests(service, replica, slow, route, end_ns):
    jitter, spans = random.Random(replica), []
    for left in range((NORMAL_S + SLOW_S) * RATE_PER_S, 0, -1):
        model_ms = jitter.uniform(8, 12) * (8 if slow and left <= SLOW_S * RATE_PER_S else 1)
        start_ns = end_ns - left * NS_PER_S // RATE_PER_S - 100 * NS_PER_MS
        attributes = {"http.route": route}
        root = otlp.span(route, start_ns=start_ns, duration_ms=model_ms + 1, attributes=attributes)
        spans += [root, otlp.span("model", parent=root, kind="internal", duration_ms=model_ms)]
    return otlp.traces(*spans, service=service, instance=replica)


@contextmanager
def staged(folder, config=""):
    for role, secret in TOKENS.items():
        config += f'\n[[token]]\nname = "the-{role}"\nrole = "{role}"\nsecret = "{secret}"\n'
    with started(folder, config, token=TOKENS["operator"]) as stack:
        yield Stage(stack.url, stack.otlp_url, stack.client)
