"""The demo's model: a network that reads scikit-learn's handwritten digits.

Its hidden layers are wide and random, and only the last layer is fitted (an extreme learning
machine). That trains in seconds, yet has 8.5 million weights. One row costs about a millisecond,
most of it spent reading them, so a batch costs little more than a row.
"""

import json
import logging
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from sklearn.datasets import load_digits
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import train_test_split

NAME = "digits"
HIDDEN = (2048, 2048, 2048)
BRIGHTEST = 16
INT8_VERSION = "int8"

Matrix = NDArray[np.float32]


@dataclass(frozen=True)
class DemoModel:
    path: Path  # The model's folder, for `tailwatch serve`. Its model.onnx is version 1.
    accuracy: float  # On images that it was not trained on.
    bodies: list[bytes]  # An inference request for each of those images.
    labels: list[int]  # The right answer to each request.
    seen: Matrix  # The images that it was trained on.


def train(folder: Path, hidden: tuple[int, ...] = HIDDEN, seed: int = 0) -> DemoModel:
    """Train the model and write it to `folder` as digits/model.onnx."""
    images, digits = load_digits(return_X_y=True)
    seen, held_out, seen_digits, held_out_digits = train_test_split(
        images.astype(np.float32), digits, test_size=0.2, stratify=digits, random_state=seed
    )
    random = np.random.default_rng(seed)
    # He's scale keeps the size of the activations the same from layer to layer.
    layers = [
        random.standard_normal((rows, columns), np.float32) * np.float32((2 / rows) ** 0.5)
        for rows, columns in pairwise((images.shape[1], *hidden))
    ]
    layers[0] /= BRIGHTEST
    head = RidgeClassifier().fit(_features(seen, layers), seen_digits)

    path = folder / NAME
    path.mkdir(parents=True, exist_ok=True)
    onnx.save(_to_onnx(layers, head.coef_.T, head.intercept_), path / "model.onnx")
    accuracy = float(head.score(_features(held_out, layers), held_out_digits))
    return DemoModel(path, accuracy, list(map(_body, held_out)), held_out_digits.tolist(), seen)


def add_int8_version(model: DemoModel) -> Path:
    """Write the version `INT8_VERSION` into the model's folder. It takes a few seconds.

    Its scales are fixed beforehand, so no row's answer depends on the others in its batch.
    """
    from onnxruntime.quantization import QuantFormat, QuantType, quantize_static

    batches = iter([{"pixels": model.seen[:256]}])
    file = model.path / INT8_VERSION / "model.onnx"
    file.parent.mkdir(exist_ok=True)
    logging.disable(logging.WARNING)  # Advice to optimise the graph first, which has no use here.
    try:
        with TemporaryDirectory(prefix=".", dir=model.path) as scratch:
            quantize_static(
                model.path / "model.onnx",
                written := Path(scratch, file.name),
                SimpleNamespace(get_next=lambda: next(batches, None)),
                quant_format=QuantFormat.QOperator,
                op_types_to_quantize=["MatMul", "Relu"],
                activation_type=QuantType.QUInt8,
                per_channel=True,
                reduce_range=True,  # Without VNNI, products of full 8-bit weights saturate.
            )
            written.replace(file)  # A running server must never find half a file.
    finally:
        logging.disable(logging.NOTSET)
    return file


def _features(images: Matrix, layers: list[Matrix]) -> Matrix:
    for weights in layers:
        images = np.maximum(images @ weights, 0)
    return images


def _to_onnx(layers: list[Matrix], head: Matrix, bias: Matrix) -> onnx.ModelProto:
    constants = {"head": head, "bias": bias}
    nodes, last = [], "pixels"
    for index, weights in enumerate(layers):
        constants[f"weights{index}"] = weights
        nodes.append(helper.make_node("MatMul", [last, f"weights{index}"], [f"sum{index}"]))
        nodes.append(helper.make_node("Relu", [f"sum{index}"], [last := f"hidden{index}"]))
    nodes.append(helper.make_node("Gemm", [last, "head", "bias"], ["scores"]))
    nodes.append(helper.make_node("ArgMax", ["scores"], ["digit"], axis=1, keepdims=0))
    graph = helper.make_graph(
        nodes,
        NAME,
        [helper.make_tensor_value_info("pixels", TensorProto.FLOAT, ["rows", len(layers[0])])],
        [
            helper.make_tensor_value_info("digit", TensorProto.INT64, ["rows"]),
            helper.make_tensor_value_info("scores", TensorProto.FLOAT, ["rows", len(bias)]),
        ],
        [numpy_helper.from_array(v.astype(np.float32), name) for name, v in constants.items()],
    )
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])


def _body(image: Matrix) -> bytes:
    tensor = {
        "name": "pixels",
        "datatype": "FP32",
        "shape": [1, len(image)],
        "data": image.tolist(),
    }
    return json.dumps({"inputs": [tensor]}).encode()
