"""The servers under test: their settings, and how each is installed, started and ended."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import psutil

from tailwatch.children import start_child, stop_children
from tailwatch.errors import UserError

OURS = "tailwatch"
INFER = "/v2/models/digits/infer"
EVERY_PEER_GETS = ("onnxruntime", "msgspec", "uvloop", "httptools")
START_S = 90


@dataclass(frozen=True)
class Contender:
    package: str
    path: str
    # The settings that are tried, the likeliest first. Overload adds its own to the large row's.
    small: tuple[dict, ...]
    large: tuple[dict, ...]
    overload: tuple[dict, ...]


def batched(*sizes):
    return tuple({"batch": size, "wait_ms": 1} if size > 1 else {"batch": 1} for size in sizes)


def limited(*queues):
    return tuple({"queue": queue, "timeout_ms": 20} for queue in queues)


CONTENDERS = {
    OURS: Contender(
        "",
        INFER,
        ({"batch": 128}, {"batch": 512}),
        ({"batch": 128}, {"batch": 64}),
        ({"timeout_ms": 19}, {"timeout_ms": 17}),
    ),
    "mosec": Contender(
        "mosec==0.9.8",
        "/inference",
        batched(128, 32, 512),
        batched(32, 64, 128),
        limited(8, 16, 32),
    ),
    "litserve": Contender(
        "litserve==0.2.19", "/predict", batched(32, 1), batched(32, 1), limited(16, 64)
    ),
    "mlserver": Contender(
        "mlserver==1.7.1", INFER, batched(1, 32), batched(32, 1), ({"queue": 16}, {"queue": 64})
    ),
    "bentoml": Contender(
        "bentoml==1.4.40", "/predict", batched(1, 32), batched(1, 32), limited(4, 16)
    ),
}


@dataclass(frozen=True)
class Running:
    base: str
    url: str
    pid: int
    folder: str  # Made for this server alone, and its working folder.

    def processes(self):
        """Some workers outlive their parent, and BentoML's also leave its session."""
        found = []
        for process in psutil.process_iter():
            with suppress(OSError, psutil.Error):
                if process.status() != psutil.STATUS_ZOMBIE and (
                    os.getsid(process.pid) == self.pid
                    or process.environ().get("BENCH_FOLDER") == self.folder
                ):
                    found.append(process)
        return found

    def cpu_s(self):
        return sum(sum(process.cpu_times()[:2]) for process in self.processes())

    def settle(self):
        """Wait, for a few seconds at most, until none of its processes is still starting."""
        for _ in range(20):
            before_s = self.cpu_s()
            time.sleep(0.2)
            if self.cpu_s() - before_s < 0.05:
                return

    def kill(self):
        while left := self.processes():
            for process in left:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            psutil.wait_procs(left, 0.1)


@dataclass(frozen=True)
class Rig:
    environments: Path
    core: int  # Of every server, with all its processes.
    otlp: str

    def install(self, name):
        """Unless it is there from an earlier run."""
        home, packages = self.environments / name, (CONTENDERS[name].package, *EVERY_PEER_GETS)
        stamp = home / "installed.txt"
        if not stamp.exists() or stamp.read_text() != " ".join(packages):
            print(f"Installing {name} in {home}", file=sys.stderr)
            subprocess.run([sys.executable, "-m", "venv", "--clear", home], check=True)
            subprocess.run([home / "bin/pip", "install", "--quiet", *packages], check=True)
            stamp.write_text(" ".join(packages))

    @contextmanager
    def serving(self, name, model, setting, path=None):
        """Yield the server once it has given the right answer to a request."""
        port = _free_port()
        with tempfile.TemporaryDirectory() as folder, (Path(folder) / "log").open("w+") as log:
            if name == OURS:
                command = self._our_command(Path(folder), path or model.path, port, setting)
            else:
                app = Path(__file__).with_name("peers") / f"on_{name}.py"
                command = [self.environments / name / "bin/python", app]
            file = str(model.path / "model.onnx")
            variables = {
                **{k: v for k, v in os.environ.items() if not k.startswith("TAILWATCH_")},
                "BENCH_SETTING": json.dumps({**setting, "port": port, "model": file}),
                "BENCH_FOLDER": folder,
                "BENTOML_DO_NOT_TRACK": "true",
                "BENTOML_HOME": folder,
                "TMPDIR": folder,
            }
            process = subprocess.Popen(
                ["taskset", "--cpu-list", str(self.core), *command],
                cwd=folder,
                env=variables,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
            base = f"http://127.0.0.1:{port}"
            running = Running(base, base + CONTENDERS[name].path, process.pid, folder)
            try:
                if not _answers_rightly(running.url, model, process):
                    tail = Path(log.name).read_text()[-2000:]
                    raise UserError(f"{name} with {setting} gave no right answer:\n{tail}")
                running.settle()
                yield running
            finally:
                running.kill()
                process.wait()

    def _our_command(self, folder, path, port, setting):
        lines = [f"batching.max_size = {setting['batch']}", *setting.get("policy", ())]
        if "timeout_ms" in setting:
            lines.append(f"deadline_ms = {setting['timeout_ms']}")
        (folder / "tailwatch.toml").write_text("\n".join(["[serve.policy]", *lines]))
        flags = ["--name", "digits", "--port", port, "--replicas", setting.get("replicas", 1)]
        flags += ["--state-dir", folder / "state"]
        flags += ["--otlp", self.otlp] if setting.get("telemetry", True) else []
        return [Path(sys.executable).with_name("tailwatch"), "serve", path, *map(str, flags)]


def _answers_rightly(url, model, process):
    """The model is right on about 98% of these, so a server that garbles them is found."""
    until_s = time.monotonic() + START_S
    with httpx.Client(headers={"content-type": "application/json"}, trust_env=False) as client:
        digits = []
        while len(digits) < 10 and process.poll() is None and time.monotonic() < until_s:
            try:
                reply = client.post(url, content=model.bodies[len(digits)]).raise_for_status()
            except httpx.HTTPError:
                time.sleep(0.1)
                continue
            answer = reply.json()
            digits += (answer[0] if isinstance(answer, list) else answer)["outputs"][0]["data"]
    return sum(map(int.__eq__, digits, model.labels)) >= 8


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Discard(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response_only(200)
        self.send_header("content-length", "0")
        self.end_headers()


def _discard_all(port):
    server = ThreadingHTTPServer(("127.0.0.1", port), Discard)
    server.handle_error = lambda *_: None  # Senders are killed in the middle of an export.
    server.serve_forever()


@contextmanager
def sink():
    """Yield the URL of a collector that takes everything and keeps nothing."""
    port = _free_port()
    child = start_child("sink", _discard_all, port)
    try:
        yield f"http://127.0.0.1:{port}"
    finally:
        stop_children([child])
