import asyncio

import numpy as np
import uvloop
from mlserver import MLModel, MLServer, ModelSettings, Settings
from mlserver.types import InferenceResponse, ResponseOutput
from shared import SETTING, load


class Digits(MLModel):
    async def load(self):
        self.model = load()
        return True

    async def predict(self, payload):
        replies = self.model(np.reshape(payload.inputs[0].data.root, (-1, 64)))
        outputs = [
            ResponseOutput(
                name=first["name"],
                datatype=first["datatype"],
                shape=[len(replies), len(first["data"])],
                data=[value for reply in replies for value in reply["outputs"][index]["data"]],
            )
            for index, first in enumerate(replies[0]["outputs"])
        ]
        return InferenceResponse(model_name=self.name, outputs=outputs)


async def main():
    settings = Settings(
        host="127.0.0.1",
        http_port=SETTING["port"],
        grpc_port=0,
        debug=False,
        parallel_workers=0,  # In process, which is the faster on one core.
        metrics_endpoint=None,
        gzip_enabled=False,
    )
    # It has no queue limit or timeout of its own; this is uvicorn's limit, on connections.
    settings._custom_rest_server_settings = {"limit_concurrency": SETTING.get("queue")}
    model = ModelSettings(
        name="digits",
        implementation=Digits,
        max_batch_size=SETTING["batch"],
        max_batch_time=SETTING.get("wait_ms", 0) / 1000,
    )
    await MLServer(settings).start([model])


if __name__ == "__main__":
    uvloop.install()
    asyncio.run(main())
