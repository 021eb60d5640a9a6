"""The sample app under load, sending to a `tailwatch up` that pages a receiver."""

import os
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

from tailwatch_cli import traffic
from tests.support.processes import free_port, running, wait_for
from tests.support.receiver import Receiver, receiving
from tests.support.stack import Stack, started

RATE_PER_S = 20


@dataclass
class Scorer:
    url: str
    stack: Stack
    hook: Receiver
    sent: int = 0

    def load(self, seconds, slowdown=1):
        arrivals_s = [0, *traffic.poisson(RATE_PER_S, seconds, seed=self.sent)]
        traffic.measure(f"{self.url}/predict?slowdown={slowdown}", [b"{}"], arrivals_s)
        self.sent += len(arrivals_s)

    def load_until_notice(self, slowdown):
        known = len(self.hook.notices)
        wait_for(lambda: self.load(0.5, slowdown) or self.hook.notices[known:], 60, every_s=0)


@contextmanager
def scoring(folder):
    port = free_port()
    app = [sys.executable, "-m", "uvicorn", "sample_app:app", "--port", port, "--no-access-log"]
    with receiving() as hook, started(folder, f'[[webhook]]\nurl = "{hook.url}"') as stack:
        otel = {"OTEL_SERVICE_NAME": "scorer", "OTEL_EXPORTER_OTLP_ENDPOINT": stack.otlp_url}
        with running(*app, cwd=Path(__file__).parent, env=os.environ | otel):
            scorer = Scorer(f"http://127.0.0.1:{port}", stack, hook)
            wait_for(lambda: httpx.get(f"{scorer.url}/docs").is_success)
            yield scorer
