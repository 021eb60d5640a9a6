"""An ONNX model on ONNX Runtime."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

from tailwatch.errors import UserError
from tailwatch_server.protocol import ANY, BadRequest, ModelFailed, TensorSpec
from tailwatch_server.tensors import DATATYPES, Array, as_text

TENSOR_TYPES = {f"tensor({kind.onnx})": name for name, kind in DATATYPES.items()}
# Classifiers converted from scikit-learn give one {class: probability} for each row.
CLASS_MAPS = {"seq(map(int64,tensor(float)))", "seq(map(string,tensor(float)))"}
CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


class OnnxModel:
    """`run` takes and gives tensors in the order of `inputs` and `outputs`."""

    platform = "onnx_onnxv1"
    batchable: bool | None = None
    example: list[Array] | None = None
    preprocess_ns = postprocess_ns = 0

    def __init__(self, file: Path, threads: int, cuda: bool) -> None:
        self._session = _open(file, threads, cuda)
        self.inputs = [_spec(node, TENSOR_TYPES) for node in self._session.get_inputs()]
        output_types = TENSOR_TYPES | dict.fromkeys(CLASS_MAPS, "FP32")
        self.outputs = [_spec(node, output_types) for node in self._session.get_outputs()]
        version = self._session.get_modelmeta().version
        # A model that declares no version reads as 0 or as the largest 64-bit integer.
        self.version = str(version if 0 < version < np.iinfo(np.int64).max else 1)
        self._output_names = [spec.name for spec in self.outputs]

    def run(self, inputs: list[Array]) -> list[Array]:
        try:
            # ONNX Runtime would read bytes as their repr.
            feed = {
                spec.name: as_text(array) if spec.datatype == "BYTES" else array
                for spec, array in zip(self.inputs, inputs, strict=True)
            }
            outputs = self._session.run(self._output_names, feed)
        except (InvalidArgument, UnicodeDecodeError) as error:
            raise BadRequest(f"The model refused the input: {one_line(error)}.") from None
        except Exception as error:
            raise ModelFailed(f"The model failed: {one_line(error)}.") from None
        return [
            np.array([list(row.values()) for row in output], np.float32)
            if isinstance(output, list)
            else output
            for output in outputs
        ]


def one_line(error: Exception) -> str:
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", str(error))
    return " ".join(text.split()).rstrip(".")


def _open(file: Path, threads: int, cuda: bool) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # Errors go to the caller, not to the log as well.
    # A thread that spins between calls takes its core from the front and from other replicas.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    providers: list[Any] = [CPU]
    if cuda:
        if CUDA not in onnxruntime.get_available_providers():
            raise UserError(
                "This ONNX Runtime cannot use a GPU. Run: pip uninstall -y onnxruntime && "
                "pip install 'onnxruntime-gpu[cuda,cudnn]'"
            )
        onnxruntime.preload_dlls()
        # By default every new input shape times all convolution kernels: a latency spike.
        providers.insert(0, (CUDA, {"cudnn_conv_algo_search": "HEURISTIC"}))
    try:
        # With its fallback on, ONNX Runtime moves to the CPU when the GPU fails.
        session = onnxruntime.InferenceSession(file, options, providers, enable_fallback=0)
    except Exception as error:  # ONNX Runtime's errors share no base class.
        cure = "Check the GPU with nvidia-smi" if cuda else "Export the model to ONNX again"
        raise UserError(f"Cannot load {file}: {one_line(error)}. {cure}.") from None
    if cuda and CUDA not in session.get_providers():
        raise UserError(
            "ONNX Runtime could not start CUDA. Check the driver with nvidia-smi, and run: "
            "pip install 'onnxruntime-gpu[cuda,cudnn]'"
        )
    return session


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
