"""Small ONNX models, and a real `tailwatch serve` on them."""

import json
import socket
from contextlib import contextmanager
from http.client import HTTPResponse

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


def write_model(folder, name):
    header = '<ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 1]>'
    path = folder / f"{name}.onnx"
    onnx.save(onnx.parser.parse_model(f"{header} {name} {MODELS[name]}"), path)
    return path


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
        wait_for(lambda: all(replica.ready for replica in self.state().replicas))

    def set_policy(self, **policy):
        update = {"revision": self.state().revision, "policy": policy}
        self.http.put(POLICY_PATH, json=update).raise_for_status()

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
def serving(model, *flags, port=None, headers=None, **options):
    port = port or free_port()
    with (
        running(TAILWATCH, "serve", model, "--port", port, *flags, **options) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=20) as http,
    ):
        server = Server(process, port, model.stem, http)
        server.wait_until_ready()
        yield server
