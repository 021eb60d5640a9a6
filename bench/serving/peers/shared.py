"""What the peers' apps share. They run in their own environments, without tailwatch."""

import json
import os

import msgspec
import numpy as np
import onnxruntime

# port, model, batch, wait_ms, and under overload queue and timeout_ms.
SETTING = json.loads(os.environ["BENCH_SETTING"])


class Tensor(msgspec.Struct):
    data: list[float]


class Request(msgspec.Struct):
    inputs: list[Tensor]


decode = msgspec.json.Decoder(Request).decode


def load():
    """A function from rows of pixels to one Open Inference Protocol reply for each."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(SETTING["model"], options, ["CPUExecutionProvider"])

    def predict(rows):
        digits, scores = session.run(None, {"pixels": np.array(rows, np.float32)})
        return [
            {
                "outputs": [
                    {"name": "digit", "datatype": "INT64", "shape": [1], "data": [digit]},
                    {"name": "scores", "datatype": "FP32", "shape": [1, 10], "data": row},
                ]
            }
            for digit, row in zip(digits.tolist(), scores.tolist(), strict=True)
        ]

    return predict
