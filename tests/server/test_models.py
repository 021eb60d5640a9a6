"""Kinds of ONNX model, through the code that a replica runs."""

import json

import pytest

from tailwatch_server.batches import Runner
from tailwatch_server.checking import Checker
from tailwatch_server.replica import ReplicaSpec
from tailwatch_server.rest import check_body
from tests.server.support import outputs, tensor, write_model

CASES = {  # Whether it batches, an input, and the outputs.
    "classifier": (
        True,
        tensor("X", "FP32", [[0, 99], [99, 0]]),
        {"label": ["dog", "cat"], "probability": pytest.approx([0, 1, 1, 0], abs=1e-6)},
    ),
    "fixed": (False, tensor("x", "FP32", [1, 2, 3, 4], [2, 2]), {"y": [-1, -2, -3, -4]}),
    "mixes_rows": (False, tensor("x", "FP32", [[1, 2], [1, 2]]), {"y": [0.5] * 4}),
    "sums": (False, tensor("x", "FP32", [[1, 2], [3, 4]]), {"y": [10]}),
    "words": (True, tensor("x", "BYTES", ["[żółw]", ""]), {"y": ["[żółw]", ""]}),
    "halves": (True, tensor("x", "FP16", [0.5, 2]), {"y": [0.5, 2]}),
}


@pytest.mark.parametrize("name", CASES)
def test_model(name, tmp_path):
    batchable, given, expected = CASES[name]
    runner = Runner(ReplicaSpec(name, write_model(tmp_path, name)))
    checked, _ = check_body(Checker(runner.signature), json.dumps({"inputs": [given]}).encode())
    assert (checked.batch_key is not None) == batchable
    for reply in runner.run([checked.job] * (3 if batchable else 1)).replies:
        assert (reply.status, outputs(json.loads(reply.body))) == (200, expected)
