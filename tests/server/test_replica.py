"""A real replica process: its warm-up and its limits."""

import json
import os
import socket
import sys
from contextlib import contextmanager

import onnxruntime
import pytest

from tailwatch.children import start_child, stop_children
from tailwatch_server.checking import Checker
from tailwatch_server.replica import Broken, Done, Ready, ReplicaSpec, run_replica
from tailwatch_server.rest import check_body
from tailwatch_server.workers import frame, receive
from tests.server.echo import write_class
from tests.server.support import outputs, tensor, write_model

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="These limits are Linux's.")

WITNESS = """
    import json, os
    import numpy as np

    class Model:
        inputs = {"mib": ("INT64", [-1])}
        outputs = {"seen": ("BYTES", [-1])}
        batchable = True
        most_rows = 0

        def predict(self, inputs):
            np.empty(inputs["mib"].max() << 20, np.uint8)
            self.most_rows = max(self.most_rows, len(inputs["mib"]))
            variables = [os.environ[n] for n in ("OMP_NUM_THREADS", "CUDA_VISIBLE_DEVICES")]
            seen = [self.most_rows, sorted(os.sched_getaffinity(0)), *variables]
            return {"seen": [json.dumps(seen)] * len(inputs["mib"])}
"""


@contextmanager
def replica(spec):
    ours, theirs = socket.socketpair()
    with theirs:
        child = start_child("replica", run_replica, theirs, spec)
    try:
        with ours:
            yield ours, receive(ours, Ready | Broken | Done)
    finally:
        stop_children([child])


def test_a_replica_is_warm_and_within_its_limits(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    core = max(os.sched_getaffinity(0))
    limits = {"gpu": 1, "threads": 2, "cores": (core,), "memory_bytes": 2 << 30}
    spec = ReplicaSpec("m", write_class(tmp_path, WITNESS), warm_up_rows=20, **limits)
    with replica(spec) as (channel, messages):
        checker = Checker(next(messages).signature)
        bodies = [json.dumps({"inputs": [tensor("mib", "INT64", [mib])]}) for mib in (1, 3000)]
        channel.sendall(frame([check_body(checker, body.encode())[0].job for body in bodies]))
        modest, greedy = next(messages).replies
    assert json.loads(outputs(json.loads(modest.body))["seen"][0]) == [20, [core], "2", "6"]
    assert greedy.status == 500 and b"memory limit" in greedy.body


@pytest.mark.parametrize(
    ("limits", "cure"),
    [
        ({"cores": (0, 4000)}, "Cannot pin"),
        ({"memory_bytes": 1 << 20}, "Raise the limit"),
        ({"gpu": 0}, "pip install 'onnxruntime-gpu"),
    ],
)
def test_a_limit_that_cannot_hold_is_an_error(tmp_path, limits, cure):
    if "gpu" in limits and "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        pytest.skip("This ONNX Runtime has CUDA.")
    with replica(ReplicaSpec("m", write_model(tmp_path, "fixed"), **limits)) as (_, messages):
        assert cure in next(messages).message
