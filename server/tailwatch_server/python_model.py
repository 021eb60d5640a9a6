"""The class `Model` in a folder's model.py: steps around an ONNX model, or a model of its own."""

import importlib.util
import logging
import sys
import time
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from tailwatch.errors import UserError
from tailwatch_server.protocol import BadRequest, ModelFailed, TensorSpec
from tailwatch_server.runtime import OnnxModel, one_line
from tailwatch_server.tensors import DATATYPES, Array, as_bytes, convert

Tensors = Mapping[str, Any]

log = logging.getLogger("tailwatch")


class PythonModel:
    platform = "python"
    preprocess_ns = postprocess_ns = 0

    def __init__(self, file: Path, onnx: OnnxModel | None) -> None:
        self._file, self._onnx = file, onnx
        self._user = user = _instantiate(file)
        self._predict: Callable[[Tensors], Tensors] = getattr(user, "predict", self._run_onnx)
        own = hasattr(user, "predict")
        if not own and onnx is None:
            raise UserError(f"Give Model in {file} a method predict, or put model.onnx beside it.")
        self.inputs = self._declared("inputs", onnx.inputs if onnx else None)
        self.outputs = self._declared("outputs", onnx.outputs if onnx else None)
        self.version = str(getattr(user, "version", onnx.version if onnx else 1))
        self.batchable: bool | None = getattr(user, "batchable", None)
        self.example: list[Array] | None = None
        self._logged: set[type] = set()
        if hasattr(user, "example"):
            try:
                self.example = _in_order(user.example, self.inputs, "example")
            except ModelFailed as error:
                raise UserError(f"{error} Correct it in {file}.") from None

    def run(self, inputs: list[Array]) -> list[Array]:
        # Copies, because a step may write to them and a failed batch runs again in halves.
        tensors: Tensors = {
            spec.name: as_bytes(array) if spec.datatype == "BYTES" else array.copy()
            for spec, array in zip(self.inputs, inputs, strict=True)
        }
        user = self._user
        try:
            if hasattr(user, "preprocess"):
                began_ns = time.monotonic_ns()
                tensors = user.preprocess(tensors)
                self.preprocess_ns += time.monotonic_ns() - began_ns
            tensors = self._predict(tensors)
            if hasattr(user, "postprocess"):
                began_ns = time.monotonic_ns()
                tensors = user.postprocess(tensors)
                self.postprocess_ns += time.monotonic_ns() - began_ns
        except (BadRequest, ModelFailed, MemoryError):
            raise
        except ValueError as error:
            raise BadRequest(f"The model refused the input: {one_line(error)}.") from None
        except Exception as error:
            kind = type(error).__name__
            if type(error) not in self._logged:
                self._logged.add(type(error))
                # Not its message, which may quote the request.
                log.error(
                    "%s raised %s. Further errors of this type are not logged.\n%s",
                    self._file,
                    kind,
                    "".join(traceback.format_tb(error.__traceback__)).rstrip(),
                )
            raise ModelFailed(f"The model failed: {kind}: {one_line(error)}.") from None
        return _in_order(tensors, self.outputs, "result")

    def _run_onnx(self, tensors: Tensors) -> Tensors:
        assert self._onnx is not None
        outputs = self._onnx.run(_in_order(tensors, self._onnx.inputs, "input to model.onnx"))
        return {spec.name: array for spec, array in zip(self._onnx.outputs, outputs, strict=True)}

    def _declared(self, side: str, default: list[TensorSpec] | None) -> list[TensorSpec]:
        if default is not None and not hasattr(self._user, side):
            return default
        try:
            declared = msgspec.convert(
                getattr(self._user, side, None), dict[str, tuple[str, list[int]]]
            )
        except msgspec.ValidationError:
            declared = {}
        if not declared or any(datatype not in DATATYPES for datatype, _ in declared.values()):
            raise UserError(
                f'Model in {self._file} needs {side} such as {{"x": ("FP32", [-1, 4])}}, with '
                f"datatypes among {', '.join(DATATYPES)}."
            )
        return [TensorSpec(name, *rest) for name, rest in declared.items()]


def _instantiate(file: Path) -> Any:
    sys.path.insert(0, str(file.parent))  # For the modules beside it.
    spec = importlib.util.spec_from_file_location("model", file)
    assert spec and spec.loader
    module = sys.modules["model"] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
        return module.Model()
    except Exception as error:
        raise UserError(
            f"Cannot load {file}: {type(error).__name__}: {one_line(error)}. It must define a "
            "class Model that takes no arguments."
        ) from None


def _in_order(tensors: Any, specs: list[TensorSpec], what: str) -> list[Array]:
    arrays = []
    for spec in specs:
        if not isinstance(tensors, Mapping) or spec.name not in tensors:
            raise ModelFailed(f"The model's {what} must be a dict that has {spec.name!r}.")
        try:
            arrays.append(convert(tensors[spec.name], spec.datatype))
        except (ValueError, TypeError, RuntimeError) as error:
            raise ModelFailed(
                f"The model's {what} has bad values for {spec.name!r}: {one_line(error)}."
            ) from None
    return arrays
