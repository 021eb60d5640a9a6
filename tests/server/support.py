"""Small ONNX models, and a real `tailwatch serve` on them."""

import json
import os
import socket
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPResponse
from tempfile import TemporaryDirectory

import httpx
import numpy as np
import onnx
import onnx.parser

from tailwatch.control import POLICY_PATH, STATE_PATH, ServerState
from tests.support.processes import TAILWATCH, free_port, running, wait_for

MODELS = {
    # An index out of range makes it raise.
    "lookup": """(float[N, 2] x, int64[N, K] index) => (float[N, 2] twice, float[N, K] found)
        <float[3] table = {10, 20, 30}> {
            twice = Add(x, x)
            found = Gather(table, index)
        }""",
    # The graph that skl2onnx writes for a logistic regression.
    "classifier": """(float[N, 2] X) => (string[N] label, seq(map(string, float[])) probability) {
            label, scores = ai.onnx.ml.LinearClassifier <
                classlabels_strings = ["cat", "dog"], coefficients = [1.0, 0.0, 0.0, 1.0],
                intercepts = [0.0, 0.0], post_transform = "SOFTMAX"> (X)
            probability = ai.onnx.ml.ZipMap <classlabels_strings = ["cat", "dog"]> (scores)
        }""",
    "fixed": "(float[2, 2] x) => (float[2, 2] y) { y = Neg(x) }",
    "mixes_rows": "(float[N, 2] x) => (float[N, 2] y) { y = Softmax <axis = 0> (x) }",
    "sums": "(float[N, 2] x) => (float y) { y = ReduceSum <keepdims = 0> (x) }",
    "words": "(string[N] x) => (string[N] y) { y = Identity(x) }",
    "halves": "(float16[N] x) => (float16[N] y) { y = Identity(x) }",
}

# Files in its folder decide what it does with a request whose x is not 0.
PUPPET = """
import os, pathlib, time
import numpy as np

class Model:
    inputs = {"x": ("FP32", [-1, 1])}
    outputs = {"pid": ("INT64", [-1, 1])}
    example = {"x": [[0.0]]}
    batchable = True

    def predict(self, inputs):
        here = pathlib.Path(__file__).parent
        if inputs["x"].any():
            (here / f"ran-{os.getpid()}").touch()
            while (here / "hold").exists() or (here / f"hold-{os.getpid()}").exists():
                time.sleep(0.01)
            if (here / "fail").exists():
                raise RuntimeError("told to")
            time.sleep(float(inputs["x"].max()) / 1000)
        return {"pid": np.full(inputs["x"].shape, os.getpid())}
"""


def write_puppet(folder):
    folder.mkdir(parents=True)
    (folder / "model.py").write_text(PUPPET)
    return folder


def puppet(x=1, **parameters):
    """The body of a request that takes the puppet `x` milliseconds."""
    return json.dumps({"inputs": [tensor("x", "FP32", [[x]])], "parameters": parameters}).encode()


def write_graph(path, graph):
    header = '<ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 1]>'
    onnx.save(onnx.parser.parse_model(f"{header} {path.stem} {graph}"), path)
    return path


def write_model(folder, name):
    return write_graph(folder / f"{name}.onnx", MODELS[name])


def tensor(name, datatype, data, shape=None):
    return {"name": name, "datatype": datatype, "shape": shape or np.shape(data), "data": data}


def lookup(x=(1, 2), index=(0,), **fields):
    """The body of a request with one row for the model `lookup`."""
    inputs = [tensor("x", "FP32", [x]), tensor("index", "INT64", [index])]
    return json.dumps({"inputs": inputs, **fields}).encode()


def outputs(reply):
    return {output["name"]: output["data"] for output in reply["outputs"]}


def read_reply(connection):
    response = HTTPResponse(connection)
    response.begin()
    return response.status, json.loads(response.read())


class Server:
    def __init__(self, process, port, name, http):
        self.process, self.port, self.http = process, port, http
        self.path = f"/v2/models/{name}/infer"
        self.url = f"http://127.0.0.1:{port}{self.path}"

    def infer(self, body, **headers):
        return self.http.post(self.path, content=body, headers=headers)

    def state(self):
        return ServerState(**self.http.get(STATE_PATH).raise_for_status().json())

    def wait_until_ready(self):
        def warm():
            local = [replica for replica in self.state().replicas if not replica.remote]
            return local and all(replica.ready for replica in local)

        wait_for(warm, timeout_s=60)

    def set_policy(self, **policy):
        update = {"revision": self.state().revision, "policy": policy}
        self.http.put(POLICY_PATH, json=update).raise_for_status()

    def patch(self, policy=None, **fields):
        change = {"revision": self.state().revision, "policy": policy or {}, **fields}
        return self.http.patch(STATE_PATH, json=change, timeout=120)

    def change(self, policy=None, **fields):
        reply = self.patch(policy, **fields)
        assert reply.status_code == 200, reply.text
        return ServerState(**reply.json())

    @contextmanager
    def under_load(self, body, callers=8):
        """Callers send without pause. Gives their replies' statuses and versions, counted."""
        seen, stop = Counter(), threading.Event()

        def call():
            with self.connect() as connection:
                while not stop.wait(0.002):
                    connection.sendall(self.request(body))
                    status, reply = read_reply(connection)
                    seen[status, reply.get("model_version", reply.get("error"))] += 1

        with ThreadPoolExecutor(callers) as pool:
            calls = [pool.submit(call) for _ in range(callers)]
            try:
                wait_for(seen.total)
                yield seen
            finally:
                stop.set()
        for each in calls:
            each.result()

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=20)

    def head(self, *headers):
        return "\r\n".join(
            [f"POST {self.path} HTTP/1.1", "Host: localhost", *headers, "\r\n"]
        ).encode()

    def request(self, body, *headers):
        return self.head(f"Content-Length: {len(body)}", *headers) + body

    def send(self, body):
        """Send a request on a connection of its own, and return that with the reply unread."""
        connection = self.connect()
        connection.sendall(self.request(body))
        return connection


@contextmanager
def serving(model, *flags, port=None, headers=None, name=None, env=None, **options):
    """It starts with no saved settings, unless the flags name a --state-dir."""
    port = port or free_port()
    command = TAILWATCH, "serve", *([model] if model else []), "--port", port, *flags
    with (
        TemporaryDirectory() as state,
        running(
            *command, env={**(env or os.environ), "XDG_STATE_HOME": state}, **options
        ) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=20) as http,
    ):
        server = Server(process, port, name or model.stem, http)
        server.wait_until_ready()
        yield server
