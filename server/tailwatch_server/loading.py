"""Loads a model, warms it up, and finds out whether its requests can share a batch."""

import time
from contextlib import suppress

import numpy as np

from tailwatch.errors import UserError
from tailwatch_server.protocol import ANY, BadRequest, ModelFailed, Signature, TensorSpec
from tailwatch_server.python_model import PythonModel
from tailwatch_server.replica import ReplicaSpec
from tailwatch_server.runtime import OnnxModel
from tailwatch_server.tensors import DATATYPES, Array

Model = OnnxModel | PythonModel

PROBE_ROWS = 4
# Of the largest output. Kernels for other batch sizes round otherwise, most of all in FP16.
BATCH_TOLERANCE = 0.05
OUTLIER_SCALE = 1000
# No larger batch is begun after this long: a slow model must not keep its replica away.
WARM_UP_S = 2


def load_model(spec: ReplicaSpec) -> tuple[Model, Signature]:
    model = _open(spec)
    rows = _accepted_rows(model)
    batchable = (
        bool(model.inputs)
        and all(each.shape[:1] == [ANY] for each in model.inputs)
        and (_rows_are_independent(model, rows) if model.batchable is None else model.batchable)
    )
    if batchable and rows:
        _warm_up(model, rows[0][0], spec.warm_up_rows)
    version = spec.version or model.version
    return model, Signature(model.inputs, model.outputs, version, batchable, model.platform)


def _open(spec: ReplicaSpec) -> Model:
    path, cuda = spec.path, spec.gpu is not None
    if path.is_file() and path.suffix != ".py":
        return OnnxModel(path, spec.threads, cuda)
    code = path if path.is_file() else path / "model.py"
    file = code.with_name("model.onnx")
    onnx = OnnxModel(file, spec.threads, cuda) if file.is_file() else None
    if code.is_file():
        return PythonModel(code, onnx)
    if onnx is None:
        raise UserError(
            f"There is no model at {path}. Name an ONNX file, or a folder with model.onnx or "
            "model.py."
        )
    return onnx


def _accepted_rows(model: Model) -> list[tuple[list[Array], list[Array]]]:
    """A few requests of one row that the model takes, each with its outputs."""
    if model.example is not None:
        example = model.example
        try:
            outputs = model.run(example)
            if len({array.shape[:1] for array in example}) > 1 or not example[0].ndim:
                return []
            if any(each.shape[:1] != [ANY] for each in model.inputs) or len(example[0]) == 1:
                return [(example, outputs)]
            rows = [[each[i : i + 1] for each in example] for i in range(len(example[0]))]
            return [(row, model.run(row)) for row in rows]
        except (BadRequest, ModelFailed) as error:
            raise UserError(f"The example in model.py does not run. {error}") from None
    random = np.random.default_rng(0)
    for free_size in (8, 64, 224):  # Convolutions refuse images that are too small.
        rows = [
            [_made_up(spec, free_size, random) for spec in model.inputs] for _ in range(PROBE_ROWS)
        ]
        with suppress(BadRequest, ModelFailed):
            return [(row, model.run(row)) for row in rows]
    return []


def _rows_are_independent(model: Model, rows: list[tuple[list[Array], list[Array]]]) -> bool:
    """A free first dimension need not be a batch: it may be time, or be averaged over.

    The rows also run beside an outlier. Dynamic quantisation takes its scale from the whole
    batch, so there one caller's large values would ruin the answers of the others.
    """
    if len(rows) < 2:
        return False
    inputs, alone = zip(*rows, strict=True)
    outlier = [each * OUTLIER_SCALE if each.dtype.kind == "f" else each for each in inputs[0]]
    for batch in ((*inputs, outlier), inputs):
        with suppress(BadRequest, ModelFailed, ValueError):
            outputs = model.run([np.concatenate(parts) for parts in zip(*batch, strict=True)])
            return all(
                output.shape[:1] == (len(batch),) and _same(output[: len(rows)], each)
                for output, each in zip(outputs, zip(*alone, strict=True), strict=True)
            )
    return False


def _warm_up(model: Model, row: list[Array], most_rows: int) -> None:
    """The first batch of a size pays for its memory and kernels, so no caller should send it."""
    give_up = time.monotonic() + WARM_UP_S
    size = 1
    with suppress(BadRequest, ModelFailed):
        while size < most_rows and time.monotonic() < give_up:
            size = min(2 * size, most_rows)
            model.run([array.repeat(size, axis=0) for array in row])


def _made_up(spec: TensorSpec, free_size: int, random: np.random.Generator) -> Array:
    shape = [(free_size if i else 1) if size == ANY else size for i, size in enumerate(spec.shape)]
    kind = DATATYPES[spec.datatype]
    # Integers are often indexes or masks, for which only 0 and 1 are sure to be valid.
    values = random.random(shape) if kind.scalar is float else random.integers(2, size=shape)
    array = np.asarray(values)
    return (array.astype(str) if kind.scalar is str else array).astype(kind.dtype)


def _same(together: Array, alone: tuple[Array, ...]) -> bool:
    if any(row.shape != (1, *together.shape[1:]) for row in alone):
        return False
    joined = np.concatenate(alone)
    if together.dtype.kind != "f":
        return np.array_equal(together, joined)
    scale = np.abs(joined[np.isfinite(joined)]).max(initial=0)
    return np.allclose(together, joined, atol=BATCH_TOLERANCE * scale, equal_nan=True)
