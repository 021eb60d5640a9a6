"""Real feature stores on loopback, with one interface."""

import signal
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import redis

from tests.support.processes import free_port, running, wait_for
from tests.support.programs import program

SECRET = "s3cret-word"


class RedisStore:
    def __init__(self, process, port):
        self.process, self.client = process, redis.Redis("127.0.0.1", port, password=SECRET)
        self.config = {"url": f"redis://:{SECRET}@127.0.0.1:{port}/0", "key_prefix": "user:"}

    def is_up(self):
        with suppress(redis.ConnectionError):
            return self.client.ping()

    def put(self, key, value):
        self.client.set(f"user:{key}", value)

    def reset(self):
        self.client.flushall()
        self.client.config_resetstat()

    def reads(self):
        return self.client.info("commandstats").get("cmdstat_getrange", {"calls": 0})["calls"]

    @contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)


@contextmanager
def redis_store(folder):
    server = program("redis-server", "valkey-server")
    port = free_port()
    flags = ["--bind", "127.0.0.1", "--port", port, "--requirepass", SECRET, "--save", ""]
    with running(server, *flags, "--logfile", "log", cwd=folder) as process:
        store = RedisStore(process, port)
        with store.client:
            wait_for(store.is_up)
            yield store


class HttpStore(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        url = f"http://127.0.0.1:{self.server_port}/features/{{key}}"
        self.config = {"url": url, "token": SECRET}
        self.awake = threading.Event()
        self.reset()

    def put(self, key, value):
        self.values[key] = value.encode()

    def reset(self):
        self.values, self.paths, self.status = {}, [], None
        self.awake.set()

    def reads(self):
        return len(self.paths)

    @contextmanager
    def frozen(self):
        self.awake.clear()
        try:
            yield
        finally:
            self.awake.set()

    def handle_error(self, *_):
        """The cache hangs up at its timeout."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        store = self.server
        store.paths.append(self.path)
        store.awake.wait()
        value = store.values.get(unquote(self.path.removeprefix("/features/")))
        known = self.headers["authorization"] == f"Bearer {SECRET}"
        self.send_response(store.status or (401 if not known else 404 if value is None else 200))
        self.end_headers()
        self.wfile.write(value or b"")

    def log_message(self, *_):
        pass


@contextmanager
def http_store(_folder=None):
    with HttpStore() as store:
        threading.Thread(target=store.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield store
        finally:
            store.shutdown()
