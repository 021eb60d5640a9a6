"""The lab's model on MLServer. This runs in MLServer's environment, without tailwatch."""

import asyncio
import json
import os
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
        (HOME / "worker.pid").write_text(str(os.getpid()))
        return True

    async def predict(self, payload):
        x = np.reshape(payload.inputs[0].data.root, (-1, workload.COLUMNS))
        model = self.model
        scores = model.postprocess(model.predict(model.preprocess({"x": x})))["scores"]
        outputs = [NumpyCodec.encode_output("scores", scores)]
        return InferenceResponse(model_name=self.name, outputs=outputs)


async def main():
    from on_mlserver import Scorer  # Under the name by which its worker can import it.

    settings = Settings(
        server_name=SETTING["name"],
        host="127.0.0.1",
        http_port=SETTING["port"],
        grpc_port=0,
        debug=False,
        metrics_endpoint=None,
        tracing_server=SETTING["otlp"],
    )
    await MLServer(settings).start([ModelSettings(name=SETTING["name"], implementation=Scorer)])


if __name__ == "__main__":
    asyncio.run(main())
