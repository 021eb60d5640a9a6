"""The lab's model on MLServer. This runs in MLServer's environment, without tailwatch."""

import asyncio
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import workload
from mlserver import MLModel, MLServer, ModelSettings, Settings
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse

SETTING = json.loads(os.environ["BENCH_SETTING"])
HOME = Path(SETTING["home"])


class Scorer(MLModel):
    async def load(self):
        self.model = workload.Model(HOME / "1")
        self.thread = ThreadPoolExecutor(1)  # Or requests would wait before their spans begin.
        return True

    async def predict(self, payload):
        x = np.reshape(payload.inputs[0].data.root, (-1, workload.COLUMNS))
        scores = await asyncio.wrap_future(self.thread.submit(self.score, x))
        outputs = [NumpyCodec.encode_output("scores", scores)]
        return InferenceResponse(model_name=self.name, outputs=outputs)

    def score(self, x):
        model = self.model
        return model.postprocess(model.predict(model.preprocess({"x": x})))["scores"]


async def main():
    settings = Settings(
        server_name=SETTING["name"],
        host="127.0.0.1",
        http_port=SETTING["port"],
        grpc_port=0,
        debug=False,
        parallel_workers=0,
        metrics_endpoint=None,
        tracing_server=SETTING["otlp"],
    )
    await MLServer(settings).start([ModelSettings(name=SETTING["name"], implementation=Scorer)])


if __name__ == "__main__":
    asyncio.run(main())
