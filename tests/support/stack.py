"""A real `tailwatch up` or `tailwatch demo`, on free ports."""

import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import Popen

import httpx
import psutil

from tailwatch import Client
from tests.support import otlp
from tests.support.processes import TAILWATCH, free_port, running, wait_for


@dataclass
class Stack:
    folder: Path
    port: int = field(default_factory=free_port)
    otlp_port: int = field(default_factory=free_port)
    grpc_port: int = field(default_factory=free_port)
    process: Popen | None = None
    client: Client | None = None

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def otlp_url(self):
        return f"http://127.0.0.1:{self.otlp_port}"

    @property
    def data(self):
        return self.folder / "tailwatch-data"

    @property
    def flags(self):
        otlp_ports = ["--otlp-http-port", self.otlp_port, "--otlp-grpc-port", self.grpc_port]
        return ["--port", self.port, *otlp_ports]

    def family(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def part(self, port):
        """The child process that listens on a port."""
        return next(
            child
            for child in self.family()
            if any(each.laddr.port == port for each in child.net_connections())
        )

    def send_requests(self, from_s, to_s, ms, rate=10, service="fraud"):
        """Evenly spaced requests. Times are in seconds from now, so most are negative."""
        now_ns = time.time_ns()
        ends_ns = range(now_ns + from_s * 10**9, now_ns + to_s * 10**9, 10**9 // rate)
        spans = [otlp.span(start_ns=end_ns - ms * 10**6, duration_ms=ms) for end_ns in ends_ns]
        otlp.post(self.otlp_url, otlp.traces(*spans, service=service)).raise_for_status()


@contextmanager
def started(folder, config="", command=(TAILWATCH, "up"), token=None, **options):
    """Runs in `folder`, with `config` as its tailwatch.toml. `options` go to Popen."""
    (folder / "tailwatch.toml").write_text(config)
    stack = Stack(folder)
    with (
        running(*command, *stack.flags, cwd=folder, **options) as stack.process,
        Client(stack.url, token) as stack.client,
    ):
        for url in (stack.url, stack.otlp_url):
            wait_for(lambda url=url: httpx.get(f"{url}/readyz").is_success, timeout_s=90)
        yield stack
