"""Kinds of ONNX model, through the code that a replica runs."""

import json

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import quantize_dynamic

from tailwatch.errors import UserError
from tailwatch_server.batches import Runner
from tailwatch_server.checking import Checker
from tailwatch_server.replica import ReplicaSpec
from tailwatch_server.rest import check_body
from tests.server.echo import write_class, write_onnx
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


def run(runner, *requests):
    """One batch of requests that have a tensor each. Gives each one's outputs or error."""
    checker = Checker(runner.signature)
    jobs = [check_body(checker, json.dumps({"inputs": [r]}).encode())[0].job for r in requests]
    done = runner.run(jobs)
    bodies = [json.loads(reply.body) for reply in done.replies]
    return done, [body.get("error") or outputs(body) for body in bodies]


@pytest.mark.parametrize("row", [[1, 1e39], [[1, 1e39]], [[1], [2]], [[1, 2], []], [1, 2, 3]])
@pytest.mark.parametrize("good", [[1, 2], [[1, 2]]])
def test_values_that_do_not_fit_are_refused_among_like_requests(tmp_path, good, row):
    file = write_onnx(tmp_path / "m.onnx", "(float[N, 2] x) => (float[N, 2] y) { y = Neg(x) }")
    requests = [tensor("x", "FP32", data, [1, 2]) for data in (good, row, good)]
    done, got = run(Runner(ReplicaSpec("m", file)), *requests)
    assert [reply.status for reply in done.replies] == [200, 400, 200]
    assert got[0] == got[2] == {"y": [-1, -2]}


def product(path, **options):
    model = onnx.load(write_onnx(path, "(float[N, 8] x) => (float[N, 8] y) { y = MatMul(x, w) }"))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(8, dtype="f") * 2, "w"))
    onnx.save(model, path, **options)
    return path


def test_weights_in_a_file_of_their_own(tmp_path):
    options = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    product(tmp_path / "model.onnx", **options)
    runner = Runner(ReplicaSpec("m", tmp_path))
    assert run(runner, tensor("x", "FP32", [[1] * 8]))[1] == [{"y": [2] * 8}]
    (tmp_path / "weights").unlink()
    with pytest.raises(UserError, match="weights"):
        Runner(ReplicaSpec("m", tmp_path))


def test_rows_that_share_a_quantisation_scale_never_share_a_batch(tmp_path):
    quantize_dynamic(product(tmp_path / "plain.onnx"), tmp_path / "dynamic.onnx")
    assert Runner(ReplicaSpec("m", tmp_path / "plain.onnx")).signature.batchable
    assert not Runner(ReplicaSpec("m", tmp_path / "dynamic.onnx")).signature.batchable


STEPS = """
    import numpy as np

    class Model:
        inputs = {"text": ("BYTES", [-1])}
        outputs = {"total": ("INT64", [-1])}
        example = {"text": ["1", "2"]}

        def preprocess(self, inputs):
            return {"x": [[float(text) // (float(text) != 13)] * 8 for text in inputs["text"]]}

        def postprocess(self, outputs):
            return {"total": outputs["y"].sum(axis=1)}
"""


def test_python_steps_are_timed_and_fail_only_their_own_request(tmp_path):
    product(write_class(tmp_path, STEPS) / "model.onnx")
    runner = Runner(ReplicaSpec("m", tmp_path))
    assert runner.signature.batchable
    done, got = run(runner, *(tensor("text", "BYTES", [text]) for text in ("1", "a", "13", "3")))
    assert [reply.status for reply in done.replies] == [200, 400, 500, 200]
    assert (got[0], got[3]) == ({"total": [16]}, {"total": [48]})
    assert "ZeroDivisionError" in got[2]
    assert min(done.preprocess_ns, done.postprocess_ns) > 0
    assert done.preprocess_ns + done.postprocess_ns < done.computed_ns - done.decoded_ns


def test_a_model_that_writes_to_its_inputs_survives_a_failed_batch(tmp_path):
    source = """
        class Model:
            inputs = outputs = {"x": ("FP64", [-1])}

            def predict(self, inputs):
                inputs["x"] += 1
                assert inputs["x"].min() > 0
                return inputs
    """
    runner = Runner(ReplicaSpec("m", write_class(tmp_path, source)))
    _, got = run(runner, *(tensor("x", "FP64", [x]) for x in (1, -5, 2)))
    assert (got[0], got[2]) == ({"x": [2]}, {"x": [3]})


@pytest.mark.parametrize(
    ("source", "cure"),
    [
        ("", "define a class Model"),
        ("import not_installed", "not_installed"),
        ("class Model: pass", "method predict"),
        ("class Model: predict = print", "needs inputs such as"),
        (STEPS.replace("preprocess", "predict").replace('"1"', '"a"'), "example in model.py"),
    ],
)
def test_a_broken_class_is_told_the_cure(tmp_path, source, cure):
    with pytest.raises(UserError, match=cure):
        Runner(ReplicaSpec("m", write_class(tmp_path, source)))
