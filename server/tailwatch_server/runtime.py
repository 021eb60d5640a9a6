"""An ONNX model on ONNX Runtime."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

from tailwatch.errors import UserError
from tailwatch_server.protocol import ANY, BadRequest, Signature, TensorSpec
from tailwatch_server.tensors import DATATYPES, Array

TENSOR_TYPES = {f"tensor({onnx})": name for name, (onnx, _, _) in DATATYPES.items()}
# Classifiers converted from scikit-learn give one {class: probability} for each row.
CLASS_MAPS = {"seq(map(int64,tensor(float)))", "seq(map(string,tensor(float)))"}

WARM_UP_ROWS = 4
# Loose enough for a quantised model, whose scales depend a little on the whole batch.
BATCH_TOLERANCE = 0.05


class ModelFailed(Exception):
    pass


class OnnxModel:
    """Loaded and warmed up. `run` takes and gives tensors in the order of `signature`."""

    def __init__(self, file: Path, threads: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4  # Errors go to the caller, not to the log as well.
        try:
            self._session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise UserError(
                f"Cannot load {file}: {_one_line(error)}. Export the model to ONNX again."
            ) from None
        self._inputs = [_spec(node, TENSOR_TYPES) for node in self._session.get_inputs()]
        output_types = TENSOR_TYPES | dict.fromkeys(CLASS_MAPS, "FP32")
        outputs = [_spec(node, output_types) for node in self._session.get_outputs()]
        version = self._session.get_modelmeta().version
        # A model that declares no version reads as 0 or as the largest 64-bit integer.
        declared = 0 < version < np.iinfo(np.int64).max
        self.signature = Signature(
            self._inputs, outputs, str(version if declared else 1), batchable=self._warm_up()
        )

    def run(self, inputs: list[Array]) -> list[Array]:
        feed = {spec.name: array for spec, array in zip(self._inputs, inputs, strict=True)}
        try:
            outputs = self._session.run(None, feed)
        except InvalidArgument as error:
            raise BadRequest(f"The model refused the input: {_one_line(error)}.") from None
        except Exception as error:
            raise ModelFailed(f"The model failed: {_one_line(error)}.") from None
        return [
            np.array([list(row.values()) for row in output], np.float32)
            if isinstance(output, list)
            else output
            for output in outputs
        ]

    def _warm_up(self) -> bool:
        """Run made-up rows alone and together, and say whether the answers are the same.

        A free first dimension need not be a batch: it may be time, or be averaged over.
        """
        random = np.random.default_rng(0)
        for free_size in (8, 64, 224):  # Convolutions refuse images that are too small.
            rows = [
                [_made_up(spec, free_size, random) for spec in self._inputs]
                for _ in range(WARM_UP_ROWS)
            ]
            try:
                alone = [self.run(row) for row in rows]
                if not self._inputs or any(spec.shape[:1] != [ANY] for spec in self._inputs):
                    return False
                together = self.run([np.concatenate(parts) for parts in zip(*rows, strict=True)])
            except (BadRequest, ModelFailed):
                continue
            return all(map(_same, together, zip(*alone, strict=True)))
        return False


def _spec(node: Any, datatypes: dict[str, str]) -> TensorSpec:
    if node.type not in datatypes:
        raise UserError(
            f"Cannot serve the model: {node.name!r} is a {node.type}, which the Open Inference "
            "Protocol cannot carry. Export it with plain tensors."
        )
    shape = [size if isinstance(size, int) else ANY for size in node.shape]
    return TensorSpec(
        node.name, datatypes[node.type], [ANY, ANY] if node.type in CLASS_MAPS else shape
    )


def _made_up(spec: TensorSpec, free_size: int, random: np.random.Generator) -> Array:
    shape = [(free_size if i else 1) if size == ANY else size for i, size in enumerate(spec.shape)]
    _, dtype, scalar = DATATYPES[spec.datatype]
    # Integers are often indexes or masks, for which only 0 and 1 are sure to be valid.
    values = np.asarray(random.random(shape) if scalar is float else random.integers(2, size=shape))
    return (values.astype(str) if scalar is str else values).astype(dtype)


def _same(together: Array, alone: tuple[Array, ...]) -> bool:
    if together.shape[:1] != (len(alone),):
        return False
    if any(row.shape != (1, *together.shape[1:]) for row in alone):
        return False
    joined = np.concatenate(alone)
    if together.dtype.kind != "f":
        return np.array_equal(together, joined)
    scale = np.abs(joined[np.isfinite(joined)]).max(initial=0)
    return np.allclose(together, joined, atol=BATCH_TOLERANCE * scale, equal_nan=True)


def _one_line(error: Exception) -> str:
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", str(error))
    return " ".join(text.split()).rstrip(".")
